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
# # Backgrounds and moving objects
#
# Each pixel of a video has a history: its colour in every frame. Mercimek (2013, chapter 4) fits
# Gaussian mixtures to every history and lets an information criterion choose among them. We do that
# on a simulated road whose truth is known. The camera shakes, and one van is parked for 60% of the
# clip. For your own video, pass its path in place of `scene.frames`.
#
# The `assert` lines repeat what the text claims.

# %%
import matplotlib.pyplot as plt
import numpy as np

import mssr_stats as ms


def show(pictures):
    _, axes = plt.subplots(1, len(pictures), figsize=(12, 2.7), layout="constrained")
    for ax, (title, picture) in zip(axes, pictures.items(), strict=True):
        ax.imshow(picture.clip(0, 255).astype(np.uint8) if picture.ndim == 3 else picture, "gray")
        ax.set(title=title, xticks=[], yticks=[])


scene = ms.datasets.road_scene(60, standing=0.6, shake=2)
show({f"Frame {t}": scene.frames[t] for t in (2, 20, 40, 57)})

# %% [markdown]
# ## A model for every pixel
#
# `fit_background` aligns the frames, since that lowers their spread here, and then fits nine
# covariance families by one to three components at each of the 19,200 pixels. The maps show the
# choice, like the dissertation's Figure 4.15: one component on calm ground, and more in the lanes
# and along sharp edges, which still flicker after alignment.

# %%
background = ms.video.fit_background(scene.frames)
background.plot()
background.summary()

# %% [markdown]
# ## One pixel
#
# A pixel under the parked van has the same `Selection` as any table of data, with every criterion's
# winner. Its history is a DataFrame.

# %%
row, col = np.argwhere(scene.masks.mean(axis=0) > 0.6).mean(axis=0).astype(int)
history = background.history(row, col)
_, ax = plt.subplots(figsize=(8, 3), layout="constrained")
history.plot(ax=ax, color=list(history), ylabel="value", title=f"Row {row}, column {col}")

selection = background.pixel(row, col)
assert selection.best().n_components == background.n_components[row, col] > 1
selection.winners

# %% [markdown]
# ## Which component is the background?
#
# The dissertation takes the heaviest component. At this pixel that is the van, and the median makes
# the same mistake. No single history can settle the matter, but the neighbours can: the van's
# outline is an edge while the van is there, and the road shows no edge while it is away. The
# default rule uses that evidence, how still each component is, and which colours travel.

# %%
images = {
    "Mean, not aligned": ms.video.fit_background(scene.frames, "mean").image,
    "Median": ms.video.fit_background(scene.frames, "median", stabilize=True).image,
    "Heaviest component": ms.video.fit_background(scene.frames, rule="heaviest").image,
    "Neighbours' evidence": background.image,
}
errors = {name: ms.video.score_background(i, scene.background).AGE for name, i in images.items()}
show({f"{name}: error {errors[name]:.1f}": image for name, image in images.items()})
assert errors["Neighbours' evidence"] < 0.5 * min(errors["Median"], errors["Heaviest component"])

# %% [markdown]
# ## Masks
#
# `segment` scores every frame against the background's mixtures. The masks are in each frame's own
# coordinates, so they shake with it. The van is found while it stands, and leaves no ghost.

# %%
chance = ms.video.segment(scene.frames, probabilities=True)
masks = chance > 0.5
by_median = ms.video.segment(scene.frames, "median")
show(
    {
        "Frame 2": scene.frames[2],
        "Truth": scene.masks[2],
        "Probability of an object": chance[2],
        "Median subtraction": by_median[2],
    }
)
scores = ms.video.score_masks(masks, scene.masks)
assert scores.F > 0.95
scores

# %% [markdown]
# ## All the methods
#
# `compare_methods` runs the baselines through the same interface. F balances the masks' precision
# and recall, and AGE is the background's mean error in grey levels. We use a steady camera here, to
# compare the models alone.

# %%
steady = ms.datasets.road_scene(60, standing=0.6, shake=0)
table = ms.video.compare_methods(steady.frames, steady.masks, steady.background)
assert table.F.idxmax() == table.AGE.idxmin() == "mixture"
table.round(2)

# %% [markdown]
# The mixture method sees the whole clip before it answers, while most of the baselines answer frame
# by frame. From a shell, the same jobs are
#
# ```
# mssr background road.mp4 --out road.png --report road.html
# mssr segment road.mp4 --out masks.mp4
# ```
