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
# # Detection limits, counts and ratings
#
# Few real columns are exact Gaussians. This notebook takes three tables that are not, shows what
# goes wrong when they are fitted as if they were, and fits them as what they are. The `assert`
# lines repeat what the text claims.

# %%
import numpy as np

import mssr_stats as ms

# %% [markdown]
# ## A detection limit
#
# In 21 of 155 soil samples by the Meuse, cadmium was too low to measure, and is given as 0.2.
# `resolution=0` takes every number at face value, as mclust does. The winner then has a component
# on that one value, with a standard deviation of nothing and a likelihood without bound.

# %%
meuse = ms.datasets.load("meuse")
metals = "~ log(cadmium) + log(zinc)"
naive = ms.select_mixture(metals, meuse, range(1, 5), resolution=0).best()
assert naive.tidy()["sd_log(cadmium)"].min() < 1e-6

# %% [markdown]
# By default the floor is found, and those samples count as "at most this". No component is a spike,
# and the least polluted one reaches below the limit.

# %%
soil = ms.select_mixture(metals, meuse, range(1, 5)).best()
assert soil.tidy()["sd_log(cadmium)"].min() > 0.2
assert "censored numbers with a floor" in str(soil.summary())
soil.plot("classification")
soil.summary()

# %% [markdown]
# ## Counts
#
# 915 doctoral students in biochemistry published `art` articles, and their mentors `ment` (Long,
# 1990). People differ, so such counts vary more than Poisson counts do. A Poisson mixture can
# only explain that by more and more components. `count()` lets each column be negative binomial
# where that pays, and then a few components fit far better.

# %%
students = ms.datasets.load("biochemists")
poisson = "~ count(art, 'poisson') + count(ment, 'poisson')"
many = ms.select_mixture(poisson, students, range(1, 7)).best()
few = ms.select_mixture("~ count(art) + count(ment)", students, range(1, 7)).best()
assert (many.n_components, few.n_components) == (6, 3)
assert few.criteria_["SBC"] < many.criteria_["SBC"] - 100
few.profiles()

# %% [markdown]
# ## Ratings
#
# Before the election of 2000, voters said how well three traits described Gore and Bush, on four
# levels. We number them so that 4 is "extremely well". Whole numbers on so short a scale are taken
# as rounded, with open ends, and `missing="em"` keeps the voters who skipped a question.

# %%
election = ms.datasets.load("election")
traits = ["MORALG", "CARESG", "LEADG", "MORALB", "CARESB", "LEADB"]
answers = election[traits].apply(lambda column: 4 - column.cat.codes.where(column.notna()))
rounded = ms.select_mixture("~ .", answers, range(1, 5), "EEI", missing="em")
voters = rounded.best()
voters.plot("profiles")
voters.profiles().round(2).head(6)

# %% [markdown]
# `estimate` is a component's mean answer. `latent_mean` is its mean opinion before it had to be
# one of four answers, and can lie beyond the scale.
#
# The family EEI, the usual one in latent profile analysis, has no correlation within a component.
# So it needs components to describe the plain fact that a voter who praises a candidate once does
# so again. One correlated Gaussian is a fairer rival than one uncorrelated, and here it beats all
# of them: these profiles may be mere slices of a continuum, not separate kinds of voter.

# %%
one = ms.MixtureModel(1, "EEE", missing="em").fit(answers)
assert one.criteria_["SBC"] < voters.criteria_["SBC"]

# %% [markdown]
# As slices they are still useful, and a covariate can say who is in which. The mixing weights now
# follow the voter's party, from 1 (strong Democrat) to 7 (strong Republican).

# %%
camps = ms.MixtureModel(3, "EEI", formula="~ .", mixing="~ PARTY", missing="em")
camps.fit(answers.assign(PARTY=election["PARTY"]))
odds = camps.information().table.query("term == 'PARTY'")
assert np.all(odds["p_value"] < 0.001)
camps.plot("mixing")
