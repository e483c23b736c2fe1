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
# # From soil samples to a map with error bars
#
# The meuse data hold 155 topsoil samples from a flood plain in the Netherlands (Rikken and
# Van Rijn, 1993, as distributed with the R package sp). The river deposits zinc. We want to know
# how much there is between the samples, and how sure we can be.

# %%
import tempfile
from pathlib import Path

import pandas as pd

import mssr_stats as ms

meuse, grid = ms.datasets.load("meuse"), ms.datasets.load("meuse_grid")
meuse[["x", "y", "zinc", "dist"]].describe()

# %% [markdown]
# ## The variogram
#
# Zinc is skewed, so we look at its logarithm. The variogram is half the mean squared difference of
# two samples, against the distance between them. It levels off where they stop being alike.

# %%
ms.variogram("log(zinc) ~ 1", meuse, coords=("x", "y")).plot()

# %% [markdown]
# Much of that rise is the distance to the river, which we make a trend.
#
# ## The map
#
# We need not choose the logarithm ourselves. `ms.kriging` selects the scale with the variogram
# model, and averages the candidates that 155 samples cannot tell apart. Its results are in mg/kg.

# %%
kr = ms.kriging("zinc ~ sqrt(dist)", meuse, coords=("x", "y"))
kr.summary()

# %%
kr.selection.ranking().head()

# %% [markdown]
# The standard error is smallest beside the samples, and grows with the amount of zinc.

# %%
kr.plot(grid)

# %% [markdown]
# The distribution is skewed, so an interval comes from quantiles. The last column is the
# probability of more than 500 mg/kg.

# %%
kr.predict(grid, quantiles=[0.05, 0.95], thresholds=[500]).head()

# %% [markdown]
# ## Are the error bars honest?
#
# If they are, `mean z^2` is near 1 and the intervals cover about 95% of the samples left out.
# Leaving out whole blocks is the harder test, since it removes a sample's neighbours too.

# %%
checks = {"one at a time": kr.cross_validate(), "500 m blocks": kr.cross_validate(blocks=500)}
pd.concat({name: ms.geostat.validation_scores(table) for name, table in checks.items()})

# %%
kr.plot_validation()

# %% [markdown]
# ## How much land is above 500 mg/kg?
#
# A map of predictions is smoother than the ground, and gives no error for a total. Conditional
# draws are as rough as the ground, and each passes through the data. A cell is 0.16 hectares.

# %%
draws = kr.simulate(grid, n_draws=200)
hectares = 0.16 * (draws > 500).sum()
hectares.quantile([0.025, 0.5, 0.975])

# %% [markdown]
# ## Borrowing from cheaper measurements
#
# In the Swiss Jura (Goovaerts, 1997), suppose that cadmium was measured at 259 sites, and nickel
# and zinc at 100 more. Co-Kriging uses them. We know the hidden cadmium, so we can see the gain.

# %%
jura = ms.datasets.load("jura")
hidden = jura["validation"] == 1
options = {"model": "Exponential", "anisotropy": False}
alone = ms.kriging("Cd ~ 1", jura[~hidden], **options)
together = ms.kriging("cbind(Cd, Ni, Zn) ~ 1", jura.assign(Cd=jura["Cd"].mask(hidden)), **options)
errors = {
    name: (model.predict(jura[hidden])["mean"] - jura["Cd"]).abs().mean()
    for name, model in {"Kriging": alone, "co-Kriging": together}.items()
}
pd.Series(errors, name="mean absolute error")

# %% [markdown]
# ## Days as well as places
#
# German stations report dust every day (European Environment Agency). A station's own yesterday
# predicts it well, but a map has no station, so the summary also leaves out whole stations.

# %%
dust = ms.kriging("PM10 ~ 1", ms.datasets.load("pm10"), time="date", anisotropy=False)
dust.summary()

# %% [markdown]
# In the variogram, days that lie three or more apart differ more than the curves say. The fortnight
# held one episode of smog over the whole country. It lifts all those points at once, but the
# likelihood counts it as the single event that it is.

# %%
dust.plot(dust.predict_grid(10_000, times="2005-02-08"))

# %% [markdown]
# ## Handing it over
#
# The report is one HTML file, with the map, the model, the validation and the candidates.

# %%
with tempfile.TemporaryDirectory() as folder:
    page = kr.report(Path(folder, "zinc.html"), at=grid)
    print(f"{page.name}: {page.stat().st_size // 1000} kB")
