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
# # Counting traffic
#
# How many vehicles pass, which way, and how fast? We follow them on a simulated road, where the
# answers are known. The camera shakes, and the lanes overlap, so that one vehicle hides another.
# For your own video, pass its path in place of `scene.frames`.
#
# The `assert` lines repeat what the text claims.

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import mssr_stats as ms

scene = ms.datasets.road_scene(40, (72, 120), crossing=True, speed=(2, 5))
found = ms.video.track(scene.frames, fps=25)
assert len(found) == 2
found

# %% [markdown]
# ## Look before you count
#
# The overlay shows each object's box and number. In the middle frame the mask has one region, but
# both vehicles keep their numbers.

# %%
line = (80, 20, 80, 70)
with tempfile.TemporaryDirectory() as folder:
    found.overlay(Path(folder, "tracks.mkv"), line)
    drawn = ms.video.read(Path(folder, "tracks.mkv"))

_, axes = plt.subplots(1, 3, figsize=(11, 2.6), layout="constrained")
for ax, number in zip(axes, (12, 20, 28), strict=True):
    ax.imshow(drawn[number])
    ax.set(title=f"Frame {number}", xticks=[], yticks=[])

# %% [markdown]
# ## The table
#
# `table` has a row for each frame and object, so pandas does the rest. A plot of place against
# time shows each speed as a slope. The rows marked `overlapping` are estimates.

# %%
_, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
for number, path in found.table.groupby("track"):
    ax.plot(path.time, path.x, label=f"track {number}")
shared = found.table.query("state == 'overlapping'")
ax.plot(shared.time, shared.x, "k.", label="overlapping")
ax.set(xlabel="time (s)", ylabel="x (pixels)")
ax.legend()
found.table.head()

# %% [markdown]
# ## Speeds and counts
#
# Speeds are measured against the ground, so the camera's shake does not enter. They are within a
# tenth of a pixel a frame of the simulation's own.

# %%
measured = found.table.groupby("track").dx.median().sort_values()
true = []
for label in (1, 2):
    place = (scene.matrices @ np.linalg.inv(scene.object_matrices(label, 20)) @ [60, 45, 1])[:, 0]
    true.append((place[25] - place[15]) / 10)
assert np.abs(measured - np.sort(true)).max() < 0.1
measured.to_frame("measured").assign(true=np.sort(true)).round(2)

# %%
assert found.count(line).tolist() == [1, 1]
found.plot(line)
found.crossings(line)

# %% [markdown]
# ## The same road, live
#
# `track` sees the whole recording. A camera's frames must be answered as they come, by a model that
# knows only the past. It starts from nothing, so its first mask is empty. On this easy road it
# then catches up at once; real scenes take longer.

# %%
feed = (frame for frame in scene.frames)  # or 0 for a camera, or a stream's URL
masks = np.array(list(ms.video.iter_segment(feed, live=True, stabilize=True)))
scores = [ms.video.score_masks(masks[[t]], scene.masks[[t]]).F for t in range(40)]
assert np.nanmean(scores[20:32]) > 0.85
_, ax = plt.subplots(figsize=(7, 2.6), layout="constrained")
ax.plot(scores)
ax.set(xlabel="frame", ylabel="F of the live mask", ylim=(0, 1))

# %% [markdown]
# From a shell:
#
# ```
# mssr track road.mp4 --out tracks.csv --line 80 20 80 70 --overlay tracks.mp4
# mssr segment 0 --live --out masks/
# ```
