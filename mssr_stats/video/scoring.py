"""Masks and backgrounds scored against ground truth, and the methods compared."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from mssr_stats import runtime
from mssr_stats.frames.io.clip import Clip, ClipOptions, Frames, open_clip
from mssr_stats.frames.io.images import read_image, to_grey, white_level
from mssr_stats.frames.io.regions import box_slices
from mssr_stats.video.background.fitting import fit_background
from mssr_stats.video.background.methods import METHODS, check_method
from mssr_stats.video.scene.images import as_mask
from mssr_stats.video.segmentation.segmenter import iter_segment

_SHADOW, _OBJECT = 50, 255
_ERROR_LEVELS = 20


def score_masks(masks: Frames, truth: Frames, ignore: np.ndarray | None = None) -> pd.Series:
    """Score masks against the true ones, with the counts pooled over all frames.

    precision = TP / (TP + FP), recall = TP / (TP + FN), F = 2 TP / (2 TP + FP + FN)

    Each may be an array, a folder of images or a video. `masks` may hold probabilities. `truth` is
    boolean, 0 and 1, or coded as in CDnet: 255 is an object, 0 to 50 (shadow) is background, and
    other values are not scored. Nor are the pixels of `ignore` (H, W). A ratio of no pixels is NaN.

    >>> truth = np.array([[[255, 255, 255, 170, 50, 0]]])
    >>> score_masks(np.array([[[1, 1, 0, 1, 1, 0]]]), truth)[["F", "TP", "FP", "FN"]].round(2)
    F     0.67
    TP    2.00
    FP    1.00
    FN    1.00
    dtype: float64
    """
    found, known = open_clip(masks), open_clip(truth)
    _require_same_size("masks", found.shape[:3], known.shape[:3])
    return _score_stream(found, known, ignore)


def score_background(
    image: np.ndarray, truth: np.ndarray | str | os.PathLike, ignore: np.ndarray | None = None
) -> pd.Series:
    """Score a background against the true one, in grey from 0 to 255, as the SBI benchmark does.

    AGE is the mean absolute error, pEPs the percentage of pixels whose error exceeds 20, and PSNR
    is in decibels. The pixels of `ignore` (H, W) are not scored.

    >>> score_background(np.array([[100, 130]]), np.array([[100, 100]]))[["AGE", "pEPs"]].tolist()
    [15.0, 50.0]
    """
    pair = np.asarray(image), _picture(truth)
    _require_same_size("background", pair[0].shape[:2], pair[1].shape[:2])
    found, known = (to_grey(picture * (255 / white_level(picture))) for picture in pair)
    error = np.abs(found - known) if ignore is None else np.abs(found - known)[~ignore]
    with np.errstate(divide="ignore"):
        psnr = 10 * np.log10(255**2 / np.mean(error**2))
    scores = {"AGE": error.mean(), "pEPs": 100 * np.mean(error > _ERROR_LEVELS), "PSNR": psnr}
    return pd.Series(scores, dtype=float)


def compare_methods(
    frames: Frames,
    masks: Frames | None = None,
    background: np.ndarray | str | os.PathLike | None = None,
    methods: Iterable[str] = METHODS,
    *,
    stabilize: bool | None = None,
    n_jobs: int = -1,
    progress: bool = True,
    **options: Unpack[ClipOptions],
) -> pd.DataFrame:
    """Run each method on a clip, and return its scores against the truth, a row a method.

    The true `masks` give the columns F, precision, recall and ms_per_frame, and the true
    `background` gives AGE, pEPs and PSNR; see `score_masks` and `score_background`. Both are for
    the whole of `frames`, and are cut by the same `options`.

    >>> import mssr_stats as ms
    >>> scene = ms.datasets.road_scene(12, shake=0)
    >>> compare_methods(scene.frames, scene.masks, methods=["median"]).columns.tolist()
    ['F', 'precision', 'recall', 'ms_per_frame']
    """
    if masks is None and background is None:
        raise ValueError("There is nothing to compare with. Give the true masks or background.")
    names = [methods] if isinstance(methods, str) else list(methods)
    for method in names:
        check_method(method, stabilize, None)
    whole = open_clip(frames)
    clip = open_clip(whole, min_frames=2, **options)
    true_masks = true_image = None
    if masks is not None:
        true_masks = open_clip(masks)
        _require_same_size("frames", whole.shape[:3], true_masks.shape[:3])
        chosen = whole.numbers.searchsorted(clip.numbers)
        true_masks = open_clip(true_masks[chosen], roi=options.get("roi"))
    if background is not None:
        true_image = _picture(background)
        _require_same_size("frames", whole.frame_shape[:2], true_image.shape[:2])
        x0, y0, x1, y1 = np.subtract(clip.roi, whole.roi[:2] * 2)
        true_image = true_image[box_slices((x0, y0, x1, y1))]

    rows = []
    for method in runtime.progress(names, "Comparing" if progress else None, unit="method"):
        row: dict[str, float] = {}
        if true_masks is not None:
            began = time.perf_counter()
            found = iter_segment(clip, method, stabilize=stabilize, n_jobs=n_jobs, progress=False)
            row.update(_score_stream(found, true_masks, clip.ignore)[["F", "precision", "recall"]])
            row["ms_per_frame"] = 1e3 * (time.perf_counter() - began) / len(clip)
        if true_image is not None:
            fit = fit_background(clip, method, stabilize=stabilize, n_jobs=n_jobs, progress=False)
            row.update(score_background(fit.image, true_image, clip.ignore))
        rows.append(row)
    return pd.DataFrame(rows, pd.Index(names, name="method"))


def _score_stream(masks: Iterable[np.ndarray], truth: Clip, ignore: np.ndarray | None) -> pd.Series:
    counts = np.zeros(4)
    for mask, labels in zip(masks, truth, strict=True):
        found, labels = as_mask(mask), np.atleast_3d(labels)[..., 0]
        present = labels >= _OBJECT if labels.max() > 1 else labels > 0.5
        scored = present | (labels <= _SHADOW)
        if ignore is not None:
            scored &= ~ignore
        counts += np.bincount((2 * present + found)[scored], minlength=4)
    tn, fp, fn, tp = counts
    with np.errstate(invalid="ignore"):
        scores = [2 * tp / (2 * tp + fp + fn), tp / (tp + fp), tp / (tp + fn), tp, fp, fn, tn]
    return pd.Series(scores, ["F", "precision", "recall", "TP", "FP", "FN", "TN"])


def _picture(image: np.ndarray | str | os.PathLike) -> np.ndarray:
    return read_image(Path(image)) if isinstance(image, str | os.PathLike) else np.asarray(image)


def _require_same_size(name: str, shape: tuple[int, ...], true_shape: tuple[int, ...]) -> None:
    if shape != true_shape:
        raise ValueError(
            f"The size of the {name} is {shape}, but that of the truth is {true_shape}. "
            "Give the truth for the same frames and region."
        )
