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
# # Is ICOMP_PEU the best criterion?
#
# Mercimek (2013, section 4.4) fits one simulated data set and concludes that AIC and ICOMP_IFIM
# choose too many components, and that SBC is good but no better than ICOMP_PEU. One sample from
# one design cannot settle that. A criterion study can: it draws many samples from a mixture that
# we know, and counts how often each criterion finds it.
#
# The `assert` lines repeat what the text claims, so that the two cannot drift apart.

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mssr_stats as ms

designs = ms.datasets.mixture_designs()
grid = {"n_components": range(1, 7), "families": ms.mixture.CLOSED_FORM}  # the dissertation's nine

# %% [markdown]
# ## The dissertation's own design
#
# A truth is its weights, means and covariances. We draw 20 samples of the dissertation's 525 rows,
# and 20 of 150.

# %%
study = ms.criterion_study(designs["four groups"], [150, 525], n_replicates=20, **grid)
print(study.summary())
study.plot()

# %% [markdown]
# Here the claim holds. ICOMP_PEU is nearly always right, and AIC and ICOMP_IFIM err towards too
# many components. SBC is close behind ICOMP_PEU at 525 rows. At 150 it mostly finds four
# components, but settles for a simpler family.
#
# All criteria see the same samples, so `compare` can give the error of each paired difference.

# %%
study.plot("frequencies")
advantage = study.compare("ICOMP_PEU")
print(advantage.round(2))

table = study.table
assert table.loc[(slice(None), "ICOMP_PEU"), "right_model"].min() >= 0.8
assert table.eval("too_many > too_few").loc[:, ["AIC", "ICOMP_IFIM"]].all()
assert advantage.loc[(150, "SBC"), "advantage"] > 0.4
assert 0 <= advantage.loc[(525, "SBC"), "advantage"] <= 0.2
assert table.loc[(150, "SBC"), "right_n_components"] >= 0.75

# %% [markdown]
# ## Five more designs
#
# Two of them also need the unconstrained family VVV, and three have simpler covariances. The
# picture shows the first two variables of a sample from each.

# %%
rng = np.random.default_rng(0)
figure, axes = plt.subplots(2, 3, figsize=(9, 5.6), layout="constrained")
for ax, (name, truth) in zip(axes.flat, designs.items(), strict=True):
    for weight, mean, covariance in zip(*truth, strict=True):
        ax.scatter(*rng.multivariate_normal(mean, covariance, round(525 * weight)).T[:2], s=5)
    ax.set_title(name)

# %%
studies = {"four groups": study}
for name in list(designs)[1:]:
    studies[name] = ms.criterion_study(designs[name], [150, 525], n_replicates=20, **grid)

results = pd.concat(
    {(name, each.family): each.table for name, each in studies.items()}, names=["design", "truth"]
)
right_model, right_k, divergence = (
    results[column].unstack("criterion").loc[list(designs)]
    for column in ("right_model", "right_n_components", "divergence")
)
for caption, shares in {"Right K and family": right_model, "Right K": right_k}.items():
    print(f"{caption}, in percent (Monte Carlo error at most 11)")
    print((100 * shares).round().astype(int).to_string(), end="\n\n")

# %% [markdown]
# The claim does not carry over.
#
# - With two or more groups, ICOMP_PEU hardly ever finds a constrained family (round and parallel
#   groups), where SBC nearly always does.
# - With the iris species at 150 rows it mostly chooses too few components.
# - With one group and 525 rows it sometimes invents a second. SBC hardly ever does.
#
# What does hold is that at 525 rows ICOMP_PEU finds the number of groups, wherever there are
# several. So does SBC.

# %%
constrained = right_model.loc[["round groups", "parallel groups"]]
assert constrained["ICOMP_PEU"].max() <= 0.1 and constrained["SBC"].min() >= 0.85
assert studies["iris species"].table.loc[(150, "ICOMP_PEU"), "too_few"] > 0.5
invented = studies["one group"].table.loc[525, "too_many"]
assert invented["ICOMP_PEU"] > invented["SBC"] and invented["SBC"] <= 0.05
several = right_k.query("design != 'one group' and n == 525")
assert several[["SBC", "ICOMP_PEU"]].min(axis=None) >= 0.9

# %% [markdown]
# `leaders` lists the best criterion, and those within two standard errors of it. It gives the
# verdict for each design and size, on finding the true model and on predicting new rows.

# %%
verdict = pd.DataFrame(
    {
        aim: pd.concat({name: each.leaders(measure) for name, each in studies.items()})
        for aim, measure in {"true model": "model", "prediction": "divergence"}.items()
    }
)
for name in ("ICOMP_PEU", "SBC"):
    leads = verdict.map(lambda leaders, name=name: name in leaders)
    for aim, column in leads.items():
        behind = "; ".join(f"{design} at {n}" for design, n in column.index[~column]) or "none"
        print(f"{name}, {aim}: a leader in {column.sum()} of {len(column)}. Behind on: {behind}.")

# %% [markdown]
# ## Why ICOMP prefers VVV
#
# The number of parameters m enters the complexity (eq. 4.20) as m log(T / m), where T is a sum of
# traces. When T / m is small, that term falls as m grows. On three round groups, SBC charges VVV
# more than the true EII, and ICOMP_PEU charges it less.

# %%
rows = np.vstack([rng.normal(mean, 1, (175, 2)) for mean in designs["round groups"].means])
scores = ms.select_mixture("~ .", rows, 3, ["EII", "EEE", "VVV"]).table.set_index("family")
penalties = scores[["SBC", "ICOMP_IFIM", "ICOMP_PEU"]].add(2 * scores["loglik"], axis=0)
print(penalties.round(1).join(scores["n_params"]))

assert (penalties.loc["VVV"] > penalties.loc["EII"]).tolist() == [True, False, False]

# %% [markdown]
# ## The published ICOMP depends on the units
#
# So far the complexity was measured on standardised variables, which is the default. The published
# form, `icomp_scale="raw"`, fails on the dissertation's own design once metres become centimetres.

# %%
weights, means, covariances = designs["four groups"]
centimetres = (weights, 100 * means, 100**2 * covariances)
found = {}
for scale in ("standardized", "raw"):
    scaled = ms.criterion_study(centimetres, 525, n_replicates=10, icomp_scale=scale, **grid)
    found[scale] = scaled.table.loc[(525, "ICOMP_PEU"), "right_model"]
    print(f"{scale}: ICOMP_PEU is right in {found[scale]:.0%} of the samples")

assert found["standardized"] >= 0.9 and found["raw"] <= 0.1

# %% [markdown]
# ## Real data have no known truth
#
# There we can ask how firm each criterion's choice is. On Old Faithful we add cross-validation as
# a seventh criterion, and look at how each one spreads its weight over the candidates.

# %%
sel = ms.select_mixture("~ eruptions + waiting", ms.datasets.load("faithful"), range(1, 7), cv=5)
sel.plot_weights()
stability = ms.criterion_stability(sel)
print(stability.summary())
stability.plot()

kept = stability.table
assert kept["same_model"].idxmax() == "ICOMP_PEU" and kept.loc["SBC", "same_model"] < 0.5
assert sel.weights()["SBC"].max() > 0.7

# %% [markdown]
# ICOMP_PEU keeps its winner most often. SBC gives its own winner most of the weight, yet keeps it
# in under half of the resamples: a weight takes the scores as exact, and the bootstrap does not.
#
# A stable choice need not be a right one, as ICOMP_PEU's steady VVV on round groups showed. To see
# whether a criterion could find a model like SBC's winner at this sample size, make it the truth.

# %%
check = ms.criterion_study(sel.best("SBC"), n_replicates=20, **grid)
print(check.summary())

seen = check.table.loc[272, "right_n_components"]
assert seen["SBC"] >= 0.7 and seen[["ICL", "ICOMP_PEU"]].max() <= 0.1

# %% [markdown]
# If there were three such components, SBC would usually find them, and ICL and ICOMP_PEU would not.
# Their firm vote for two is therefore no evidence against a third. All of this fits on one page.

# %%
with tempfile.TemporaryDirectory() as folder:
    page = sel.report(Path(folder, "faithful.html"), include=[stability, check])
    print(f"One page with all three: {page.stat().st_size // 1000} kB")

# %% [markdown]
# ## Conclusion
#
# ICOMP_PEU is the best criterion on the dissertation's design, and a good judge of the number of
# groups in large samples. It is not the best in general: it is a poor judge of the family, and in
# small samples of several variables it can merge groups. That is why `best()` uses SBC unless told
# otherwise, and why every report shows all the criteria.
#
# Twenty replicates show only large differences. `python -m benchmarks criteria` repeats these
# designs with 150.
