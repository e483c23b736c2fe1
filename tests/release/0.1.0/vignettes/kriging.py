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

import numpy as np
import pandas as pd

import mssr_stats as ms

meuse, grid = ms.datasets.load("meuse"), ms.datasets.load("meuse_grid")
meuse[["x", "y", "zinc", "dist"]].describe()

# %% [markdown]
# ## The variogram
#
# Zinc is skewed, so we model its logarithm. The variogram is half the mean squared difference of
# two samples, against the distance between them. It levels off where they stop being alike.

# %%
ms.variogram("log(zinc) ~ 1", meuse, coords=("x", "y")).plot()

# %% [markdown]
# Much of that rise is the distance to the river. With `sqrt(dist)` as a trend, the residuals vary
# a third as much. We fit eleven models to them, with and without anisotropy.

# %%
formula = "log(zinc) ~ sqrt(dist)"
vg = ms.variogram(formula, meuse, coords=("x", "y"))
choice = vg.select()
choice.summary()

# %% [markdown]
# The margins are small: 155 samples cannot tell these shapes apart, and the shapes predict much
# alike. The pure nugget, which says that the residuals are unrelated, is far behind.

# %%
choice.plot()

# %%
vg.plot(choice)

# %% [markdown]
# ## The map
#
# `ms.kriging(formula, meuse)` would make the same selection by itself. The standard error is
# smallest beside the samples.

# %%
kr = ms.kriging(formula, meuse, coords=("x", "y"), model=choice)
kr.plot(grid)

# %% [markdown]
# In mg/kg, the exponential of the prediction is the median. The mean is higher.

# %%
zinc = kr.predict(grid, original_scale=True)
zinc.head()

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
draws = np.exp(kr.simulate(grid, n_draws=200))
hectares = 0.16 * (draws > 500).sum()
hectares.quantile([0.025, 0.5, 0.975])

# %% [markdown]
# ## Handing it over
#
# The report is one HTML file, with the map, the model, the validation and the candidates.

# %%
with tempfile.TemporaryDirectory() as folder:
    page = kr.report(Path(folder, "zinc.html"), at=grid)
    print(f"{page.name}: {page.stat().st_size // 1000} kB")
