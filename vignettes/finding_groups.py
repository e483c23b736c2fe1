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
# # How many groups? Tumours, measured in thirty ways
#
# The Wisconsin breast cancer data (Wolberg, Street and Mangasarian) describe the cell nuclei of 569
# tumours. Most columns are skewed, and many nearly repeat each other. We hide the diagnosis and ask
# what groups there are. The `assert` lines repeat what the text claims.

# %%
import tempfile
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_breast_cancer

import mssr_stats as ms

cancer = load_breast_cancer(as_frame=True)
tumours = cancer.data.rename(columns=lambda name: name.replace(" ", "_"))
diagnosis = cancer.target.map({0: "malignant", 1: "benign"})

# %% [markdown]
# ## Components are not groups
#
# Take one skewed column of the benign tumours alone. SBC needs several Gaussians for its long tail,
# and the summary's first lines warn that they form one group. With a power transform among the
# candidates, one component is enough.

# %%
benign = tumours[diagnosis == "benign"]
gaussians = ms.select_mixture("~ area_error", benign, range(1, 5))
gaussians.summary()

# %%
shapes = ms.select_mixture("~ area_error", benign, range(1, 5), shapes=["gaussian", "power"])
assert gaussians.best().n_components > 1 and shapes.best().n_components == 1
shapes.best().plot("density")

# %% [markdown]
# ## The groups
#
# `cluster` tries such shapes by itself, and counts components as groups only where the rows thin
# out between them.

# %%
groups = ms.cluster("~ .", tumours)
assert groups.n_groups == 2
groups

# %%
groups.plot()

# %% [markdown]
# The profiles show each group's medians. The smaller group has larger and more concave nuclei.

# %%
groups.plot("profiles")

# %% [markdown]
# ## Do they mean anything?
#
# The groups were found without the diagnosis, and agree with it for about nine tumours in ten.

# %%
agreement = pd.crosstab(groups.labels, diagnosis)
assert agreement.max(axis=1).sum() > 0.88 * len(tumours)
agreement

# %% [markdown]
# ## Handing it on
#
# The report is one page for a colleague. The saved file holds no rows, and places new ones.

# %%
with tempfile.TemporaryDirectory() as folder:
    groups.report(Path(folder, "tumours.html"))
    saved = ms.load(groups.save(Path(folder, "tumours.mssr")))
saved.augment(tumours.head()).iloc[:, -4:]
