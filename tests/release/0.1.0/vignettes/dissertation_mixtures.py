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
# # The dissertation's mixture experiments
#
# Section 4.4 of Mercimek (2013) has two experiments: it clusters a simulated data set, and it
# models each pixel of a video. We repeat both. The first has a published design, so only the random
# draw differs. The videos of the second are not published, so simulations stand in for them.
#
# The `assert` lines repeat what the text claims, so that the two cannot drift apart.

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import mssr_stats as ms

# %% [markdown]
# ## Four overlapping groups (Table 4.2, Figure 4.6)
#
# The groups have 200, 150, 100 and 75 rows. Table 4.2 prints the last weight as 0.1905; it is
# 75 / 525 = 0.1429.

# %%
truth = ms.datasets.FOUR_GROUPS
data = ms.datasets.four_groups()
_, ax = plt.subplots(layout="constrained")
for group, rows in data.groupby("group", observed=True):
    ax.scatter(rows["x1"], rows["x2"], s=10, label=group)
ax.set(xlabel="x1", ylabel="x2")
ax.legend(title="true group")

# %% [markdown]
# ## EM from a k-means start (Figure 4.8)
#
# The dissertation starts EM from one k-means partition. `init` and `max_iter` show the same steps.
# Colours follow the order of the weights, so they can change between the panels.

# %%
start = KMeans(4, n_init=1, random_state=0).fit_predict(data[["x1", "x2"]])
_, axes = plt.subplots(1, 3, figsize=(11, 3.6), sharex=True, sharey=True, layout="constrained")
for ax, steps in zip(axes, (1, 6, 13), strict=True):
    early = ms.MixtureModel(4, "VVV", formula="~ x1 + x2", init=start, max_iter=steps)
    with warnings.catch_warnings(action="ignore"):  # we stop before convergence on purpose
        early.fit(data).plot(ax=ax)
    ax.set_title(f"iteration {steps}: log-likelihood {early.loglik_:.1f}")
    ax.get_legend().remove()

# %% [markdown]
# ## The scores (Figure 4.9, Table 4.3)
#
# The dissertation tries the nine families whose M-step has a closed form, with 1 to 9 components.
# (Its own rule, eq. 4.21 or `n_components="bozdogan"`, would stop at 6.) `icomp_scale="raw"` gives
# ICOMP as it is published.

# %%
sel = ms.select_mixture(
    "~ x1 + x2", data, range(1, 10), ms.mixture.CLOSED_FORM, "ICOMP_PEU", icomp_scale="raw"
)
print(sel.summary())
sel.plot()

# %% [markdown]
# Table 4.3 lists the family VVV. Its column "AIC" charges 3 for each parameter, so we set it beside
# AIC3. Each column is shown as the gap to its own smallest score.

# %%
names = ["AIC3", "SBC", "ICOMP_IFIM", "ICOMP_PEU"]
published = pd.DataFrame(
    [
        [3097.90, 3114.22, 3085.94, 3097.42],
        [3070.81, 3106.70, 3046.79, 3076.95],
        [2684.17, 2739.65, 2655.44, 2719.91],
        [2504.67, 2579.73, 2467.35, 2557.87],
        [2515.52, 2610.16, 2468.25, 2581.95],
        [2532.19, 2646.41, 2484.77, 2642.55],
        [2542.77, 2676.57, 2503.19, 2722.02],
        [2541.60, 2694.98, 2495.02, 2743.29],
        [2549.47, 2722.43, 2499.62, 2785.30],
    ],
    pd.RangeIndex(1, 10, name="n_components"),
    names,
)
ours = sel.table.query("family == 'VVV'").set_index("n_components")[names]
both = pd.concat({"published": published, "ours": ours}, axis=1)
print((both - both.min()).round(1).to_string())

assert (sel.best().family, sel.best().n_components) == ("VVV", 4)
assert (ours[["SBC", "ICOMP_PEU"]].idxmin() == 4).all()
assert ours.loc[1, "SBC"] - ours.loc[2, "SBC"] > 100

# %% [markdown]
# As published, SBC and ICOMP_PEU choose four components, and ICOMP_PEU's winner is the true model.
# One row differs by more than a new sample explains: the published fit with two components barely
# improves on one, which points to a poor local maximum from its single start.
#
# The first row can be checked to the decimal, because one Gaussian's scores depend only on the
# sample covariance. We give our sample the covariance that the published row implies.

# %%
covariance = np.array([[2.18617495, 0.10850543], [0.10850543, 0.56207371]])
x = data[["x1", "x2"]].to_numpy()
white = (x - x.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(x.T, bias=True))).T
single = ms.MixtureModel(1, icomp_scale="raw").fit(white @ np.linalg.cholesky(covariance).T)
first = pd.DataFrame({"published": published.loc[1], "ours": pd.Series(single.criteria_)[names]})
print(first.round(2))

assert np.allclose(first["ours"], first["published"], rtol=0, atol=0.05)

# %% [markdown]
# ## The fitted mixture (Table 4.4, Figures 4.10 and 4.11)
#
# Components come in order of falling weight, which here is the order of Table 4.2. The heaviest
# one's mean is the dissertation's "single best point", and its model of a pixel's background.

# %%
fit = sel.best()


def flat(weights, means, covariances):
    values = np.column_stack([weights, means, covariances.reshape(-1, 4)[:, [0, 1, 3]]])
    return pd.DataFrame(values, columns=["weight", "x1", "x2", "var x1", "cov", "var x2"])


estimates = {"true": flat(*truth), "fitted": flat(fit.weights_, fit.means_, fit.covariances_)}
print(pd.concat(estimates).swaplevel().sort_index(level=0, sort_remaining=False).round(3))
print(f"Adjusted Rand index: {adjusted_rand_score(data['group'], fit.labels_):.2f}")
print(f"Heaviest mean: {fit.means_[0].round(3)}; published [-0.689 0.996]; true {truth.means[0]}")
fit.plot()
fit.plot("surface")

assert np.allclose(fit.means_, truth.means, rtol=0, atol=0.25)

# %% [markdown]
# ## One pixel's history (Tables 4.5 and 4.6, Figure 4.14)
#
# The dissertation fits the 101 colours of one pixel and reports three components, with 94, 4 and 3
# frames. We draw such a history from Table 4.6, and round it as a camera would.

# %%
road = [[5.4133, 1.8032, 4.1461], [1.8032, 3.1607, 1.5579], [4.1461, 1.5579, 6.6305]]
car = [[253.68, 259.7496, 282.1789], [259.7496, 275.0093, 299.7513], [282.1789, 299.7513, 327.1791]]
glare = [[14.8878, 32.1104, 4.6677], [32.1104, 69.5576, 10.6695], [4.6677, 10.6695, 2.6674]]
means = np.array([[76.77, 74.66, 81.17], [161.75, 201.0, 225.75], [192.67, 238.33, 252.0]])
rng = np.random.default_rng(0)
parts = zip(means, (road, car, glare), (94, 4, 3), strict=True)
colours = np.vstack([rng.multivariate_normal(*part, check_valid="ignore") for part in parts])
history = pd.DataFrame(colours.round().clip(0, 255), columns=["red", "green", "blue"])

pixel = ms.select_mixture("~ .", history, range(1, 4), ms.mixture.CLOSED_FORM, "ICOMP_PEU")
print(pixel.summary())
pixel.plot()
print("Eigenvalues of the third published covariance:", np.linalg.eigvalsh(glare).round(3))
backgrounds = pd.DataFrame({name: pixel.best(name).means_[0] for name in names}, history.columns)
print(backgrounds.assign(published=means[0]).round(1))

assert np.allclose(backgrounds.T, means[0], rtol=0, atol=1)
assert pixel.table.query("family == 'VVV' and n_components == 3")["status"].item() != "ok"

# %% [markdown]
# Here we depart from the dissertation. Its third component holds three points in three dimensions,
# so its covariance is singular and its likelihood has no bound. Such a fit cannot win here, and VVV
# with three components keeps a `status` in place of its scores, so the criteria need not agree on
# three as they do in Table 4.5. The conclusion is untouched: under every criterion the
# heaviest component is the road, to within one grey level.
#
# ## Every pixel (Figures 4.15 to 4.19)
#
# The same selection at each pixel gives a background, and a map of the number of components. We
# film a simulated road with a shaking camera, and fit it without and with stabilisation.

# %%
scene = ms.datasets.road_scene(101, (60, 80), shake=1.0)
_, axes = plt.subplots(2, 3, figsize=(10, 5), layout="constrained")
errors = {}
for row, stabilize in zip(axes, (False, True), strict=True):
    found = ms.video.fit_background(
        scene.frames, criterion="ICOMP_PEU", rule="heaviest", stabilize=stabilize
    )
    label = "stabilised" if stabilize else "as filmed"
    errors[label] = np.abs(found.image - scene.background).mean()
    row[0].imshow(scene.frames[50])
    row[1].imshow(np.uint8(found.image.clip(0, 255)))
    counts = row[2].imshow(found.n_components, cmap=plt.get_cmap("viridis", 3), vmin=0.5, vmax=3.5)
    plt.colorbar(counts, ax=row[2], ticks=[1, 2, 3])
    for ax, title in zip(row, ("a frame", f"background, {label}", "components"), strict=True):
        ax.set(title=title, xticks=[], yticks=[])

traffic = scene.masks.mean(axis=0) > 0.05
busy, quiet = (found.n_components[where].mean() for where in (traffic, ~scene.masks.any(axis=0)))
for label, error in errors.items():
    print(f"Mean error of the background, {label}: {error:.1f} grey levels")
print(f"Mean number of components: {busy:.1f} where vehicles pass, {quiet:.1f} elsewhere")

assert errors["stabilised"] < errors["as filmed"] and busy > quiet

# %% [markdown]
# Both of the dissertation's findings return: the camera's motion must be removed first, and pixels
# that vehicles cross need more components.
#
# Its preference for ICOMP_PEU rests on the single sample of the first experiment. The vignette
# `comparing_criteria` tests it on many samples and on other designs.
