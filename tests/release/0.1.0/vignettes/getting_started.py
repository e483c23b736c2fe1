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
# # Getting started
#
# How many kinds of eruption does Old Faithful have? The data give the length of 272 eruptions and
# the wait before the next, both in minutes (Azzalini and Bowman, 1990, as distributed with R). We
# go from a formula to a report, and then do the same with a table of our own.

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import mssr_stats as ms

workspace = tempfile.TemporaryDirectory()
folder = Path(workspace.name)
faithful = ms.datasets.load("faithful")
faithful.head()

# %% [markdown]
# ## Fit, score, select
#
# One call fits Gaussian mixtures of 14 covariance families with 1 to 9 components, and scores each
# by six criteria. Smaller is better for all of them. A family's three letters say whether the
# components' volume, shape and orientation are Equal, Vary, or are the Identity.
#
# The first call after an installation compiles the kernels, and says so.

# %%
sel = ms.select_mixture("~ eruptions + waiting", faithful)
print(sel.summary())
sel.plot()

# %% [markdown]
# The criteria differ, as they often do. SBC (mclust's BIC with the sign reversed) is the default,
# and chooses three components with one covariance. ICL and ICOMP_PEU choose two, and AIC more than
# three. Every result is a pandas table:

# %%
chosen = sel.winners["n_components"]
assert chosen[["SBC", "ICL", "ICOMP_PEU"]].tolist() == [3, 2, 2] and chosen["AIC"] > 3
sel.scores("SBC").round(1)

# %% [markdown]
# ## The winner
#
# `best()` returns a fitted model. `sel.best("ICL")` is another criterion's, and `sel["VVV", 2]` is
# any candidate.

# %%
fit = sel.best()
print(fit.summary())

_, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, name in zip(axes, ("SBC", "ICL"), strict=True):
    sel.best(name).plot(ax=ax)
    ax.set_title(name)

# %% [markdown]
# Both see short and long eruptions. SBC spends a third component on the shape of the long ones,
# which makes for a better density but hardly for a third kind. A bootstrap shows how firm each
# choice is.

# %%
stability = ms.criterion_stability(sel)
print(stability.summary())

# %% [markdown]
# ## A report to send
#
# The page is one file with the tables, the plots, and the call that reproduces it. In a shell,
# `mssr select faithful --report faithful.html` writes the same without the bootstrap.

# %%
page = sel.report(folder / "faithful.html", include=[stability])
print(page.name, f"{page.stat().st_size // 1000} kB")

# %% [markdown]
# ## A table of your own
#
# Any DataFrame will do, and `read_table` reads CSV, TSV and xlsx files as people save them. To
# stand in for yours, we save the Palmer penguins (Gorman, Williams and Fraser, 2014) with
# semicolons, decimal commas and spaces in the names.

# %%
names = {"bill_len": "bill length", "flipper_len": "flipper length", "body_mass": "mass"}
saved = ms.datasets.load("penguins").rename(columns=names)
saved.to_csv(folder / "birds.csv", sep=";", decimal=",", index=False)

birds = ms.read_table(folder / "birds.csv")
birds.head()

# %% [markdown]
# Formulas are written as in R: backquotes go round a name with a space, and a term may be a
# transform. `~ .` would take every numeric column. The summary counts the rows dropped for gaps.

# %%
choice = ms.select_mixture("~ `bill length` + `flipper length` + log(mass)", birds, range(1, 7))
print(choice.summary())

# %% [markdown]
# This time we want groups, not a density. ICL is made for that: it is SBC plus a charge for
# components that overlap.

# %%
model = choice.best("ICL")
model.plot()
model.tidy()

# %% [markdown]
# `augment` adds each row's component and its uncertainty to the table. The model never saw the
# species, yet its three components nearly are the species.

# %%
labelled = model.augment(birds)
crossed = pd.crosstab(labelled["species"], labelled[".component"])
print(crossed)
assert crossed.shape == (3, 3) and crossed.max().sum() > 0.9 * len(birds)

model.plot("uncertainty", variables=["bill length", "flipper length"])
labelled.nlargest(3, ".uncertainty")[["species", *names.values(), ".component", ".uncertainty"]]

# %% [markdown]
# ## New rows
#
# Give the raw columns: the model applies the formula's transforms, and keeps your index. A row with
# a gap stays in the result, as missing. A low log density marks a row that is unlike every
# component, however sure its probabilities look.

# %%
new = pd.DataFrame(
    [[38, 188, 3600], [48, 218, 5200], [45, None, 4000], [70, 180, 6000]],
    index=["small", "large", "unmeasured", "odd"],
    columns=list(names.values()),
)
predicted = pd.concat(
    [model.predict(new), model.predict_proba(new), model.score_samples(new)], axis=1
)
print(predicted.round(2))
assert predicted["log_density"].idxmin() == "odd"

# %% [markdown]
# ## One variable
#
# With one variable the families are E and V, equal or varying variance. Every plot returns its
# matplotlib figure.

# %%
waiting = ms.select_mixture("~ waiting", faithful).best()
waiting.plot("density").savefig(folder / "waiting.png")
workspace.cleanup()
waiting.tidy()

# %% [markdown]
# The vignette `comparing_criteria` helps to decide which criterion to trust.
