"""What each stage of `segment` earns: the fall in F when it alone is switched off.

To save time, each clip's model is fitted to the whole clip but scored on 20 of its frames.
`python -m benchmarks.stages [--selection] CLIP ...` runs some clips, or only their first rows.
"""

import sys
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pandas as pd

import mssr_stats as ms
from benchmarks.segmentation import LABELLED, labelled, lingering
from mssr_stats.video.background.methods import CRITERION
from mssr_stats.video.background.model import BackgroundModel
from mssr_stats.video.background.occupancy import find_occupancy
from mssr_stats.video.scene.levels import Levels, spread
from mssr_stats.video.scene.windows import find_views, read_windows
from mssr_stats.video.segmentation.masks import object_probability

OCCUPANCY = "model.occupancy"
PIXELS = {f"{OCCUPANCY}.candidates.max_components": 1}
STATES = {f"{OCCUPANCY}.candidates.max_states": 1}
STAGES = {
    "All selection (one Gaussian throughout)": PIXELS | STATES,
    "Selection of each pixel's candidates": PIXELS,
    "Selection of the scene's states": STATES,
    "Components that move widely cost more": {f"{OCCUPANCY}.candidates.fidgets": 0},
    "So do colours that travel": {f"{OCCUPANCY}.candidates.travel": 0},
    "Continuity between neighbours": {f"{OCCUPANCY}.candidates.continuity": 0},
    "Patches on the median are overruled": {f"{OCCUPANCY}.patch": np.inf},
    "Slow or relit changes are clean": {f"{OCCUPANCY}.drift": -np.inf, f"{OCCUPANCY}.slack": 0},
    "So are those that keep the texture": {f"{OCCUPANCY}.same_texture": 1},
    "Returning changes are clean": {f"{OCCUPANCY}.returns": np.inf},
    "The smooth field of light": {f"{OCCUPANCY}.light.field_rounds": 0},
    "Patches in another state": {"patches": 0},
    "Play in aligned frames": {"play": False},
    "Shadows": {"shadows": None},
    "Enclosed regions are not shadows": {"shadows.enclosed": 1},
    "Plain objects are not shadows": {"shadows.plain_objects": False},
    "Pooling's sweeps": {"pooling.sweeps": 0},
    "Trimming rims": {"rim": 0},
    "Filling holes": {"pooling.fill_holes": False},
}


def changed(settings, changes):
    """Return nested settings with the values at some dotted names replaced."""
    for name, value in changes.items():
        first, _, rest = name.partition(".")
        value = changed(getattr(settings, first), {rest: value}) if rest else value
        settings = replace(settings, **{first: value})
    return settings


def blinking():
    """Return a simulated road with a lamp that is lit in two frames of five."""
    scene = ms.datasets.road_scene(60, (90, 120), shake=0)
    scene.frames[np.arange(60) % 5 < 2, 8:24, 40:70] = 250, 170, 40
    return scene.frames, scene.masks * np.uint8(255)


def parked():
    """Return a simulated road on which a vehicle stands for most of the time."""
    scene = ms.datasets.road_scene(60, (90, 120), standing=0.7, shake=0)
    return scene.frames, scene.masks * np.uint8(255)


def cloud():
    """Return a simulated road that a cloud darkens for a while, below a wall that stays lit."""
    scene = ms.datasets.road_scene(60, (90, 120), shake=0)
    light = np.interp(range(60), [0, 18, 26, 42, 50, 59], [1, 1, 0.45, 0.45, 1, 1])
    scene.frames[:, 30:] = scene.frames[:, 30:] * light[:, None, None, None]
    return scene.frames, scene.masks * np.uint8(255)


def shade():
    """Return a simulated road of which one half darkens at once."""
    scene = ms.datasets.road_scene(60, (90, 120), shake=0)
    scene.frames[20:, :, :60] = scene.frames[20:, :, :60] * 0.45
    return scene.frames, scene.masks * np.uint8(255)


def plain():
    """Return a simulated grey road with a darker, plain grey object."""
    rng, truth = np.random.default_rng(0), np.zeros((40, 90, 120), np.uint8)
    for t, mask in enumerate(truth):
        mask[35:55, 2 * t + 5 : 2 * t + 25] = 255
    frames = np.where(truth, 70, 110)[..., None] + rng.normal(0, 2, (*truth.shape, 3))
    return frames.round().astype(np.uint8), truth


def leaves():
    """Return simulated fluttering leaves, before which a smooth object stops near the end."""
    rng, truth = np.random.default_rng(0), np.zeros((40, 90, 120), np.uint8)
    ground = cv2.GaussianBlur(rng.uniform(0, 255, (90, 120)), (0, 0), 0.8)[..., None] * [
        0.6,
        1,
        0.5,
    ]
    places = np.dstack(np.meshgrid(range(120), range(90)))
    shifts = [cv2.GaussianBlur(rng.normal(0, 5, places.shape), (0, 0), 1.5) for _ in truth]
    moved = [np.float32(places + shift) for shift in shifts]
    frames = np.stack([cv2.remap(ground, at, None, 1, None, cv2.BORDER_REFLECT) for at in moved])
    truth[30:, 25:65, 35:85] = 255
    frames[truth > 0] = 240, 120, 20
    return (frames + rng.normal(0, 2, frames.shape)).round().astype(np.uint8), truth


def standing():
    """Return HallAndMonitor at half size, with a pause in which the people fidget."""
    frames, truth = lingering(*(each[:100] for each in labelled("HallAndMonitor")))
    halved = [
        cv2.resize(each, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for each in frames
    ]
    return np.stack(halved), truth[:, ::2, ::2]


def scorer(frames, truth):
    """Return a function from settings to F, which repeats only the stages that they change."""
    clip = ms.video.open_clip(frames)
    levels = Levels.of(clip)
    window = next(read_windows(clip, levels, None, 1))
    views = find_views(window, None)
    known = np.flatnonzero((truth != 85).any(axis=(1, 2)))
    scored = known[spread(len(known), 20)]

    @cache
    def small(at, factor):
        return views[at].stack(window, views[at].known, factor)

    @cache
    def occupancy(at, settings):
        copy = small(at, settings.factor(views[at].canvas.shape))
        return find_occupancy(copy, levels.rounding, CRITERION, settings, 1)

    @cache
    def model(at, settings):
        found = occupancy(at, settings.occupancy)
        samples = views[at].stack(window, views[at].known[found.chosen])
        return BackgroundModel.fit(samples, found, levels.rounding, settings, 1)

    def mask(t, settings):
        at, view = next(pair for pair in enumerate(views) if t in pair[1].shown)
        still = occupancy(at, settings.model.occupancy).still[np.abs(view.known - t).argmin()]
        frame, moved = view.canvas.align(window[t], t), view.canvas.matrices is not None
        chance = object_probability(model(at, settings.model), frame, still, moved, 1.0, settings)
        return view.canvas.restore(chance, t, truth.shape[1:]) > 0.5

    return lambda settings: (
        ms.video.score_masks([mask(t, settings) for t in scored], truth[scored]).F
    )


def main(names=()):
    cv2.setNumThreads(1)
    usual, columns = ms.video.SegmentSettings(), {}
    scenes = standing, blinking, parked, cloud, shade, plain, leaves
    simulated = {scene.__name__: scene for scene in scenes}
    stages = dict(list(STAGES.items())[:3]) if "--selection" in names else STAGES
    for name in [name for name in names if name != "--selection"] or [*LABELLED, *simulated]:
        f_of = scorer(*(simulated[name]() if name in simulated else labelled(name)))
        whole = f_of(usual)
        falls = {stage: whole - f_of(changed(usual, change)) for stage, change in stages.items()}
        columns[name] = {"F with every stage": whole, **falls}
        print(name, *(f"{value:.3f}" for value in columns[name].values()), flush=True)
    print(pd.DataFrame(columns).round(3).to_string())


if __name__ == "__main__":
    main(sys.argv[1:])
