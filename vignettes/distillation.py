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
# # Distilling the targets that recur
#
# Super-resolution needs frames of one scene, already near each other. Surveillance footage has
# several targets, in changing surroundings, anywhere in the frame. Cristani et al. (2004) first
# cluster the frames with a mixture that is blind to shifts, and then super-resolve each cluster,
# trusting each pixel by its variance. We repeat their letter experiment, and then let the data
# say how many targets there are.

# %%
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mssr_stats as ms


def show(images, titles):
    _, axes = plt.subplots(
        1, len(images), figsize=(11, 11 / len(images) + 0.5), layout="constrained"
    )
    for ax, image, title in zip(axes, images, titles, strict=True):
        ax.imshow(image, cmap="gray", vmin=0, vmax=1)
        ax.set(title=title, xticks=[], yticks=[])


# %% [markdown]
# ## The paper's experiment
#
# A letter shakes in front of a terrain that slides by. The camera gives 30 frames of 8 x 8 pixels.

# %%
letters = ms.datasets.simulate_letters("r", ground="texture")
show([letters.truth(0), *letters.frames[:6]], ["truth", *(f"frame {t}" for t in range(6))])

# %% [markdown]
# One call finds the shifts, the blur and the noise, and enlarges the target four times.

# %%
found = ms.superres.distill(letters.frames, scale=4)
figure = found.plot()
found

# %% [markdown]
# ## Which pixels to trust
#
# The terrain is noise to the letter, and it is not equally strong everywhere: ink hides it. The
# paper weights each pixel by its cluster's *contextual* variance. That is high on the terrain, but
# also at the letter's edges, where a shift of half a pixel changes the value. Those edges hold the
# detail that we want. The default takes the variance of the reconstruction's *residuals*, from
# which the effect of the shifts is gone. It is best on the terrain. On clean ground, where one
# noise level is the truth, it loses little, while the contextual variance blurs the letter.

# %%
images, errors = {}, {}
for ground in ("clean", "texture"):
    made = ms.datasets.simulate_letters("r", ground=ground)
    for variances in ("single", "contextual", "residual"):
        target = ms.superres.distill(made.frames, 4, 1, psf=made.psf, variances=variances).targets[
            0
        ]
        images[ground, "bicubic"], images[ground, variances] = target.bicubic(), target.image
        for name in ("bicubic", variances):
            errors[ground, name] = made.rms_error(
                images[ground, name], target.reference, target.box
            )

show(list(images.values()), ["\n".join(key) for key in images])
rms = pd.Series(errors).unstack(sort=False)
assert rms.loc["texture"].idxmin() == "residual"
assert rms.at["clean", "residual"] < 0.8 * rms.at["clean", "contextual"]
rms.round(3)

# %% [markdown]
# ## How many targets?
#
# Now three letters share 60 larger frames, in random order.

# %%
mixed = ms.datasets.simulate_letters(
    "Rg5", n_frames=60, ground="texture", shape=(20, 24), letter_size=9, max_shift=5
)
show(mixed.frames[:7], [f"frame {t}" for t in range(7)])
found = ms.superres.distill(mixed.frames, scale=4)
found.selection.table.round(1)

# %% [markdown]
# `held_out` scores each frame under templates made without it; smaller is better. The likelihood
# alone would go on rising, since frames can always be sorted further by their terrain. So every
# score includes a `charge` for clusters that show the same target, as they do when their
# `separation` falls to about 1.
#
# The labels agree with the letters:

# %%
assert len(found.targets) == 3
pd.crosstab(
    np.array(list(mixed.letters))[mixed.labels],
    found.labels,
    rownames=["letter"],
    colnames=["cluster"],
)

# %% [markdown]
# Each cluster has a mean and a variance image. Its target is where the frames have their detail in
# common. Low variance alone would not do, because a blank wall has the lowest of all.

# %%
figure = found.selection.best().plot()

# %%
figure = found.plot()
found.table

# %% [markdown]
# ## A page for a colleague
#
# The report holds all of the above. From a shell, `mssr distill clip.mp4 --out results` writes it
# together with the images and tables.

# %%
with tempfile.TemporaryDirectory() as folder:
    page = found.report(Path(folder, "letters.html"))
    print(f"{page.name}: {page.stat().st_size // 1000} kB")
