# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A latent class study, from the items to the paper's tables
#
# 319 students said whether they had ever lied to avoid an exam, lied about a late paper, bought a
# paper or an exam, or copied in an exam (Dayton, 1998). Is there a class of habitual cheaters, and
# do they have lower grades? The `assert` lines repeat what the text claims.

# %%
import tempfile
from pathlib import Path

import mssr_stats as ms
from mssr_stats.tables import write_table

students = ms.datasets.load("cheating")
students.head()

# %% [markdown]
# ## How many classes?
#
# Columns with two values are categories, so this is a latent class analysis. Four items can
# identify no more than three classes. A paper would use 999 replicates for the bootstrap test.

# %%
sel = ms.select_mixture("~ LIEEXAM + LIEPAPER + FRAUD + COPYEXAM", students, range(1, 4))
classes = sel.enumeration(n_replicates=39)
classes.round(2)

# %% [markdown]
# SBC and its adjusted form both choose two. The test rejects one class for two, and does not reject
# two for three.

# %%
assert classes["SBC"].idxmin() == classes["SABIC"].idxmin() == 1
assert classes["bootstrap_p"][1] < 0.05 < classes["bootstrap_p"][2]
fit = sel.best()
fit.plot("profiles")

# %% [markdown]
# A sixth of the students are far likelier to say yes (coded 2) to every item. But four items cannot
# tell for sure who they are: of those assigned to that class, over a fifth belong to the other.

# %%
assigned = fit.average_probabilities()
assert 0.2 < assigned.loc[1, 0] < 0.25
assigned

# %% [markdown]
# ## Do cheaters have lower grades?
#
# `GPA` is in five bands. Means by the assigned class are pulled together by the wrong labels.
# `distal` undoes that, and the gap grows by about a half.

# %%
by_label = students["GPA"].groupby(fit.predict(students)).mean()
grades = fit.distal("GPA", students)
assert grades.pairwise["difference"][0] > 1.3 * (by_label[0] - by_label[1]) > 0
grades

# %% [markdown]
# The same question the other way round: each band of grades roughly halves the odds of being a
# cheater.

# %%
odds = fit.membership("~ GPA", students)
assert 0.4 < odds.table["odds_ratio"][1] < 0.55
odds

# %% [markdown]
# ## The tables and the report

# %%
with tempfile.TemporaryDirectory() as folder:
    shown = ["n_components", "loglik", "SBC", "SABIC", "entropy", "bootstrap_p"]
    write_table(classes[shown], Path(folder, "classes.tex"))
    print(Path(folder, "classes.tex").read_text())
    sel.report(Path(folder, "study.html"), include=[classes, assigned, grades, odds])

# %% [markdown]
# # Classes of trajectories
#
# 59 people with epilepsy counted their seizures in four successive periods of a trial (Thall and
# Vail, 1990). `| subject` keeps a person's rows in one class, and the offset makes each count
# relative to that person's count before the trial.

# %%
epilepsy = ms.datasets.load("epilepsy")
sel = ms.select_mixture("count(y) ~ period + offset(log(base)) | subject", epilepsy, range(1, 5))
sel.scores("SBC").round(1)

# %% [markdown]
# Counts of seizures vary far more than a Poisson allows, and the negative binomial wins at every
# size. Its three classes are people whose seizures stayed as they were (a quarter of the eight
# weeks' count in each two weeks), fell to under half of that, or doubled.

# %%
fit = sel.best()
assert (fit.family, fit.n_components) == ("negative_binomial", 3)
fit.plot()

# %% [markdown]
# Did the drug move people between those classes? With 59 people the intervals are wide.

# %%
fit.membership("~ trt", epilepsy)
