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
# # Regression and untidy data
#
# Real tables come with a response, with counts, gaps and outliers, or with some of the classes
# known. Each is a small change to the same call. The `assert` lines repeat what the text claims.

# %%
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mssr_stats as ms

rng = np.random.default_rng(0)

# %% [markdown]
# ## A mixture of regressions
#
# In `npreg` half of the rows follow a line and half a parabola, and we are not told which. A left
# side in the formula makes each component a regression.

# %%
npreg = ms.datasets.load("npreg")
curves = ms.select_mixture("yn ~ x + I(x^2)", npreg, range(1, 5))
curves.winners

# %% [markdown]
# SBC finds two. Each has a coefficient table, with errors from the observed information.

# %%
fit = curves.best()
assert fit.n_components == 2
fit.summary()

# %%
fit.plot()
# %% [markdown]
# The bootstrap does not rely on a large sample. Here its errors are much the same.

# %%
errors = fit.bootstrap(199)
errors.table.query("parameter == 'coefficient'")

# %% [markdown]
# ## Counts
#
# Old Faithful's 272 waiting times take 51 values. Their frequency table gives the same scores as
# the rows. For sampling weights add `weight_type="survey"`, so that they do not inflate N.

# %%
faithful = ms.datasets.load("faithful")
counts = faithful["waiting"].value_counts().reset_index()
tallied = ms.select_mixture("~ waiting", counts, range(1, 5), weights="count")
assert np.allclose(tallied.scores(), ms.select_mixture("~ waiting", faithful, range(1, 5)).scores())
tallied.scores()

# %% [markdown]
# A fit to one variable has quantiles, and a Q-Q plot to check them.

# %%
waiting = tallied.best()
waiting.plot("qq")
waiting.distribution().table

# %% [markdown]
# ## Gaps
#
# Suppose that the observer often left after a long eruption, so that most of the waiting times
# which follow one are lost. Dropping those rows biases every estimate. With `missing="em"` their
# durations still count.

# %%
lost = (faithful["eruptions"] > 4) & (rng.random(len(faithful)) < 0.8)
gappy = faithful.assign(waiting=faithful["waiting"].mask(lost))
with warnings.catch_warnings(action="ignore"):  # that many rows are dropped
    fits = {
        "all values": ms.MixtureModel(2, formula="~ .").fit(faithful),
        "rows dropped": ms.MixtureModel(2, formula="~ .").fit(gappy),
        "missing='em'": ms.MixtureModel(2, formula="~ .", missing="em").fit(gappy),
    }
means = pd.DataFrame({name: f.weights_ @ f.means_ for name, f in fits.items()}, faithful.columns)
bias = means.loc["waiting"] - faithful["waiting"].mean()
assert bias["rows dropped"] < -4 and abs(bias["missing='em'"]) < 1
means

# %% [markdown]
# The same fit fills the gaps, each with its mean given the rest of the row.

# %%
filled = fits["missing='em'"].impute()
filled.assign(true_waiting=faithful["waiting"])[lost].head()

# %% [markdown]
# ## Outliers
#
# We add 60 stray rows. Gaussians alone have to stretch over them; a uniform component takes them
# instead, and SBC prefers it.

# %%
stray = pd.DataFrame(rng.uniform([0.5, 30], [6.5, 110], (60, 2)), columns=faithful.columns)
noisy = pd.concat([faithful, stray], ignore_index=True)
without, robust = (
    ms.select_mixture("~ .", noisy, range(1, 6), noise=noise).best() for noise in (False, True)
)
assert robust.criteria_["SBC"] < without.criteria_["SBC"]
robust.plot()
robust.tidy()

# %% [markdown]
# ## Few rows
#
# Twelve flowers cannot support three full covariances in four variables. The conjugate prior makes
# that candidate estimable.

# %%
iris = ms.datasets.load("iris")
few = iris.iloc[::13]
grids = [ms.select_mixture("~ .", few, 3, "VVV", prior=prior).table for prior in (False, True)]
assert grids[0]["status"].item() != "ok" and grids[1]["status"].item() == "ok"
pd.concat(grids, keys=["no prior", "prior"])[["family", "n_components", "SBC", "status"]]

# %% [markdown]
# ## Components are not always clusters
#
# SBC describes Old Faithful by three Gaussians, two of which share the long eruptions. Merging by
# entropy joins them.

# %%
merged = ms.select_mixture("~ .", faithful, range(1, 5)).best().merge()
assert (len(merged.table), merged.n_clusters) == (3, 2)
merged.plot()
merged.table

# %% [markdown]
# ## Known classes
#
# With the label on the left, `select_discriminant` compares one Gaussian a class, under each
# family, with a mixture of its own for each class.

# %%
penguins = ms.datasets.load("penguins").dropna(subset="bill_len")
formula = "species ~ bill_len + bill_dep + flipper_len + body_mass"
classes = ms.select_discriminant(formula, penguins)
classes.summary()

# %% [markdown]
# The plot projects the four variables on the two directions that separate the classes best.
# Cross-validation tells how the classifier would fare on new birds.

# %%
classifier = classes.best()
classifier.plot()
held_out = classifier.cross_validate()
assert held_out.error < 0.03
held_out.confusion

# %% [markdown]
# Now we keep only three labels for each species. The other rows still show where the clusters lie,
# and the classifier that uses them makes fewer errors.

# %%
kept = penguins.groupby("species", observed=True).head(3).index
some = penguins.assign(species=penguins["species"].where(penguins.index.isin(kept)))
tables = {"nine rows": some.loc[kept], "semi-supervised": some}
accuracy = {
    name: ms.select_discriminant(formula, table, 1).best().score(penguins.drop(kept))
    for name, table in tables.items()
}
assert accuracy["semi-supervised"] > max(accuracy["nine rows"], 0.95)
pd.Series(accuracy, name="accuracy")

# %% [markdown]
# ## One page for a colleague
#
# Any of these results can join a report.

# %%
with tempfile.TemporaryDirectory() as folder:
    page = classes.report(Path(folder, "penguins.html"), include=[held_out, classifier.project()])
    print(f"{page.name}: {page.stat().st_size / 1000:.0f} kB")
