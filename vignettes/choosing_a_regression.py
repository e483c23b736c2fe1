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
# # Which predictors matter, and how sure can we be?
#
# Ehrlich (1973) asked whether punishment deters crime. His data, as corrected by Vandaele (1978),
# give the crime rate `y` of 47 US states in 1960 and 15 possible causes. With so few rows and so
# many predictors, the choice of model is most of the answer.

# %%
import tempfile
from pathlib import Path

import numpy as np

import mssr_stats as ms

crime = ms.datasets.load("uscrime")
logged = np.log(crime.drop(columns="So")).assign(So=crime["So"])  # So marks the southern states

# %% [markdown]
# ## First the scale
#
# Should the variables be logged? The likelihoods of `y` and of `log(y)` are densities of different
# things, so their plain scores cannot be compared. `compare` puts them on one scale.

# %%
formulas = [
    "y ~ Ed + Po1 + Ineq + Prob + M",
    "log(y) ~ Ed + Po1 + Ineq + Prob + M",
    "log(y) ~ log(Ed) + log(Po1) + log(Ineq) + log(Prob) + log(M)",
]
ms.compare(formulas, crime).ranking()

# %% [markdown]
# ## All 32,768 subsets
#
# We go on with logarithms, as Ehrlich did.

# %%
sel = ms.select_regression("y ~ .", logged)
print(sel.summary())
sel.plot()

# %% [markdown]
# The criteria disagree, and the leading subsets are close. The winner is a result of statsmodels,
# but its p-values take the model as given.

# %%
print(sel.winner_summary())
sel.plot_subsets()

# %% [markdown]
# ## What holds across the models
#
# Education (`Ed`) and inequality (`Ineq`) are in nearly every good model. Police spending in 1960
# (`Po1`) and in 1959 (`Po2`) share their weight: they correlate at 0.99, so a model needs one of
# them, and the data cannot say which.

# %%
sel.plot_inclusion()
sel.average().table

# %% [markdown]
# The chance of imprisonment, `Prob`, has a negative averaged slope. Its interval is wider than the
# winner's, because it includes the doubt about the other terms. The bootstrap asks the same
# question in another way: it repeats the whole search on resampled states.

# %%
stability = sel.bootstrap(100)
stability.plot()

# %% [markdown]
# ## A yes-or-no response
#
# A response with two values gets a logistic model. These are 189 births at Baystate Medical Center
# (Hosmer and Lemeshow, 1989). We care about smoking, so it stays in every model, and the search
# chooses what to adjust for. `race` enters with both of its coefficients or not at all.

# %%
births = ms.datasets.load("birthwt")
low = ms.select_regression(
    "low ~ smoke + age + lwt + race + I(ptl > 0) + ht + ui", births, criterion="AIC", force="smoke"
)
np.exp(low.average().table.loc["smoke", ["estimate", "low", "high"]])  # the odds ratio

# %% [markdown]
# One page holds all of this for a colleague.

# %%
with tempfile.TemporaryDirectory() as folder:
    sel.report(Path(folder) / "crime.html", include=[stability])
