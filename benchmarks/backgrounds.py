"""Backgrounds: their error beside the median's and MOG2's, and the speed of the selection.

`python -m benchmarks.backgrounds SECTION ...` runs some of hall, standing, speed and shortcut.
"""

import sys
import time
import warnings

import cv2
import numpy as np
import pandas as pd
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import mssr_stats as ms
from benchmarks.common import CLIPS, run_r, show, timed
from mssr_stats.mixture.families import CLOSED_FORM
from mssr_stats.mixture.search.small_tables import select_many

PEER_PIXELS = 150

MCLUST = f"""
library(mclust)
x <- as.matrix(pixels)
families <- c({", ".join(map(repr, CLOSED_FORM))})
fit <- function(i) try(mclustBIC(x[100 * (i - 1) + 1:100, ], 1:3, families, verbose = FALSE), TRUE)
invisible(fit(1))
system.time(for (i in 1:{PEER_PIXELS}) fit(i))[["user.self"]] / {PEER_PIXELS}
"""


def mog2_background(frames):
    """Return MOG2's background after two passes."""
    model = cv2.createBackgroundSubtractorMOG2()
    for frame in [*frames, *frames]:
        model.apply(frame)
    return model.getBackgroundImage()


def hall():
    frames = ms.video.read(CLIPS / "HallAndMonitor" / "input")
    truth = CLIPS / "HallAndMonitor" / "background.png"
    images = {
        "median": np.median(frames, axis=0),
        "MOG2": mog2_background(frames),
        "mixture": ms.video.fit_background(frames).image,
        'mixture, rule="heaviest"': ms.video.fit_background(frames, rule="heaviest").image,
        "mixture, SBC": ms.video.fit_background(frames, criterion="SBC").image,
    }
    scores = {name: ms.video.score_background(image, truth) for name, image in images.items()}
    best = np.minimum(scores["median"], scores["MOG2"])
    for name, score in scores.items():
        figure = f"AGE {score.AGE:.3f}, pEPs {score.pEPs:.3f}%"
        if name == "mixture":
            met = score.AGE <= best.AGE and score.pEPs <= best.pEPs
            show(f"HallAndMonitor, {name}", figure, "no more than the median or MOG2", met)
        else:
            show(f"HallAndMonitor, {name}", figure)


def standing():
    """An object stands for 60% of a simulated clip, and of a real one into which it is pasted."""
    scene = ms.datasets.road_scene(60, n_objects=1, standing=0.6, shake=0)
    clips = {"simulated road": (scene.frames, scene.background, scene.masks.mean(axis=0) > 0.5)}
    frames = np.array(ms.video.read(CLIPS / "highway" / "input", step=3))
    truth, place = np.median(frames, axis=0), np.zeros(frames.shape[1:3], bool)
    thing = cv2.resize(ms.datasets.picture("astronaut"), (50, 60), interpolation=cv2.INTER_AREA)
    for t, frame in enumerate(frames):
        left = 60 + 12 * max(t - 60, 0)
        frame[130:190, left : left + 50] = thing[:, : max(320 - left, 0)]
    place[130:190, 60:110] = True
    clips["highway"] = frames, truth, place
    for name, (frames, truth, place) in clips.items():
        images = ms.video.fit_background(frames).image, np.median(frames, axis=0)
        for where, ignore in (("whole image", None), ("where it stands", ~place)):
            ours, median = (ms.video.score_background(i, truth, ignore).AGE for i in images)
            figure = f"{ours / median:.3f} (AGE {ours:.2f} against {median:.2f})"
            measure = f"Standing object, {name}, {where}: error over the median's"
            if name == "highway" and ignore is None:
                show(f"{measure} (the truth is the median, so it has no error elsewhere)", figure)
            else:
                show(measure, figure, "at most 0.2", ours <= 0.2 * median)


def scikit_learn_seconds(pixels):
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        for pixel in pixels:
            for family in ("spherical", "diag", "tied", "full"):
                for k in (1, 2, 3):
                    GaussianMixture(k, covariance_type=family, random_state=0).fit(pixel).bic(pixel)
    return (time.process_time() - began) / len(pixels)


def speed():
    frames = np.array(ms.video.read(CLIPS / "fall" / "input", stop=100, roi=(40, 80, 680, 480)))
    histories = frames.reshape(100, -1, 3).transpose(1, 0, 2)
    pixels = np.random.default_rng(0).choice(histories, PEER_PIXELS, replace=False).astype(float)
    peers = {
        "mclust": run_r(MCLUST, pixels=pd.DataFrame(pixels.reshape(-1, 3))),
        "scikit-learn (4 families)": scikit_learn_seconds(pixels),
    }
    ms.video.fit_background(frames[:, :32, :32])
    seconds, _ = timed(lambda: ms.video.fit_background(frames, progress=False))
    each = seconds / len(histories)
    show("Full selection, 100 frames of 400 x 640, wall time", f"{seconds:.1f} s", "about 6 s")
    for name, peer in peers.items():
        figure = f"{peer / each:.0f} times ({1e6 * each:.0f} us against {1e3 * peer:.1f} ms)"
        show(f"Speed a pixel over looping {name}", figure, "500 times", peer >= 500 * each)


def shortcut():
    """Compare the choices with those of a search that skips nothing."""
    for name in ("highway", "traffic", "fall", "HallAndMonitor"):
        frames = np.asarray(ms.video.read(CLIPS / name / "input", stop=100))
        histories = frames.reshape(100, -1, 3).transpose(1, 0, 2)
        pixels = np.random.default_rng(0).choice(histories, 10_000, replace=False)
        quick, full = (select_many(pixels, None, [0.5] * 3, shortcut=s) for s in (True, False))
        same = np.mean((quick.family == full.family) & (quick.n_components == full.n_components))
        show(f"Agreement with the exhaustive choice, {name}", f"{same:.2%}", "99%", same >= 0.99)


def main(names=()):
    if not CLIPS.is_dir():
        raise SystemExit(f"There are no clips at {CLIPS}. Name their folder in MSSR_CLIPS.")
    sections = {section.__name__: section for section in (hall, standing, speed, shortcut)}
    for name in names or sections:
        sections[name]()


if __name__ == "__main__":
    main(sys.argv[1:])
