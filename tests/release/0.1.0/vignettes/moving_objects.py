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
# # Sharper pictures of things that move
#
# Super-resolution combines frames that show the same thing at slightly different places. In a
# street the cars and the road move differently, so no single alignment serves both. Chapter 5 of
# Mercimek (2013) therefore finds each object first and aligns it on its own. We follow those steps
# on a simulated road, where the truth is known.

# %%
import tempfile
from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mssr_stats as ms

scene = ms.datasets.road_scene(30, (90, 150), crossing=True)
frames = scene.frames

figure, axes = plt.subplots(1, 3, figsize=(11, 2.6), layout="constrained")
for ax, number in zip(axes, (9, 15, 21), strict=True):
    ax.imshow(frames[number])
    ax.set(title=f"frame {number}", xticks=[], yticks=[])

# %% [markdown]
# ## The camera shakes
#
# `stabilize` finds the motion on which most textured blocks agree, so the cars do not disturb it.

# %%
steady = ms.video.stabilize(frames)
steady.plot()
steady.summary()

# %% [markdown]
# ## One call does the rest
#
# `enhance` stabilises, segments, follows and reconstructs. We ask for the hardest frame, in which
# one car hides part of the other.

# %%
out = ms.video.enhance(frames, scale=2, reference=15)
out.summary()

# %%
out.plot()

# %% [markdown]
# The mask has one region, but it holds two motions, so there are two objects. `sources` shows
# which reconstruction each pixel comes from. The standard deviation is largest on edges, and on the
# rim of each car, which only the reference frame shows against this piece of road.

# %%
figure, axes = plt.subplots(1, 3, figsize=(11, 2.6), layout="constrained")
axes[0].imshow(out.mask, cmap="gray")
axes[1].imshow(out.sources, cmap="viridis", interpolation="nearest")
figure.colorbar(axes[2].imshow(out.objects[0].sd.mean(axis=2), cmap="magma", vmin=0))
for ax, title in zip(axes, ("mask", "sources", "sd of object 1"), strict=True):
    ax.set(title=title, xticks=[], yticks=[])

# %% [markdown]
# ## Against the truth
#
# With one motion for the whole frame the road gets sharp, but the cars gain little: in the other
# frames they are in the wrong place, and those pixels lose their weight.

# %%
truth, on_cars = scene.truth(15), scene.truth_labels(15) > 0
rivals = {
    "bicubic": cv2.resize(frames[15], None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC),
    "one global motion": ms.superres.reconstruct(
        frames[10:21], scale=2, motion="rigid", reference=5, psf=out.psf
    ).image,
    "enhance": out.image,
}


def psnr(image, where):
    return 10 * np.log10(255**2 / np.mean((image - truth)[where] ** 2))


scores = {name: [psnr(x, on_cars), psnr(x, ~on_cars)] for name, x in rivals.items()}
pd.DataFrame(scores, index=["cars (dB)", "background (dB)"]).T.round(1)

# %% [markdown]
# ## A whole video, and a report
#
# `enhance_video` slides a window along the clip and writes each frame as it is ready. It returns
# the objects of every frame. `mssr enhance clip.mp4 --out sharp.mp4` does the same.

# %%
with tempfile.TemporaryDirectory() as folder:
    out.report(Path(folder, "report.html"), sd=False)
    table = ms.video.enhance_video(frames, Path(folder, "sharp.mp4"), start=4, stop=10, psf=out.psf)
table
