"""Run the reconstruction methods on one burst, and score them side by side."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mssr_stats.frames.align.motion import Motion
from mssr_stats.frames.align.registration import Registration
from mssr_stats.frames.align.spline import within
from mssr_stats.frames.io.clip import Clip, ClipOptions, Frames, open_clip
from mssr_stats.frames.io.images import white_level
from mssr_stats.frames.io.regions import Box, box_slices, clip_box
from mssr_stats.report import Picture, Result, Section, Summary, Table, new_figure
from mssr_stats.runtime import progress as progress_bar
from mssr_stats.superres.classical.methods import METHODS
from mssr_stats.superres.imaging.operator import ImagingOperator, bicubic
from mssr_stats.superres.panels import show_picture
from mssr_stats.superres.quality import psnr, ssim
from mssr_stats.superres.reconstruction import reconstruct
from mssr_stats.superres.result import Reconstruction

ALL_METHODS = (*METHODS, "bayes")
BORDER = 8  # fine pixels along each edge that are not scored, unless the image is small
HELD_EVERY = 4  # one frame in this many is held out
TITLE = "Super-resolution methods compared"


@dataclass(eq=False, repr=False)
class Comparison(Result):
    """The methods' scores and images.

    Attributes:
        table: A row for each method, bicubic first. With a truth its columns are `psnr` (dB) and.
            `ssim`, and otherwise `held_out_rmse` and `held_out_mae`, in the input's units.
            `seconds` leaves out the registration and the estimate of the blur, which all methods
            share.
        images: Each row's image, by name.
        results: Each method's `Reconstruction`, by name.
    """

    table: pd.DataFrame
    images: dict[str, np.ndarray]
    results: dict[str, Reconstruction]
    truth: np.ndarray | None
    description: str
    inputs: Sequence[str] = ()

    def summary(self) -> Summary:
        """Return the table, with how it was scored."""
        return Summary(TITLE, self.description, Table(self.table))

    def plot(self, box: Sequence[int] | None = None) -> Any:
        """Show the images side by side, as in the dissertation's Figure 5.41; return the figure.

        `box`, (x0, y0, x1, y1) in the images' own pixels, shows a part of each.
        """
        score = self.table.columns[0]
        pattern = "{:.2f} dB" if score == "psnr" else "error {:.3g}"
        panels = {} if self.truth is None else {"truth": self.truth}
        for name, image in self.images.items():
            panels[f"{name}\n{pattern.format(self.table.at[name, score])}"] = image
        shape = self.images["bicubic"].shape
        part = box_slices(
            clip_box((0, 0, shape[1], shape[0]) if box is None else box, shape, "box")
        )
        first = next(iter(panels.values()))[part]
        levels = np.quantile(first, [0.001, 0.999])
        rows = -(-len(panels) // 5)
        columns = -(-len(panels) // rows)
        figure = new_figure(
            2.6 * columns, rows * (2.6 * np.clip(first.shape[0] / first.shape[1], 0.3, 2) + 0.5)
        )
        for place, (title, image) in enumerate(panels.items(), 1):
            ax = figure.add_subplot(rows, columns, place)
            show_picture(ax, image[part], levels, title)
        return figure

    def sections(self) -> list[Section]:
        """Return the sections of the report."""
        return [
            Section("Methods compared", self.description, Table(self.table), Picture(self.plot()))
        ]


def compare_methods(
    frames: Frames,
    scale: int = 2,
    truth: ArrayLike | None = None,
    methods: Iterable[str] = ALL_METHODS,
    psf: float | None = None,
    motion: Motion | ArrayLike | str | None = None,
    reference: int = 0,
    *,
    box: Sequence[int] | None = None,
    random_state: int = 0,
    n_jobs: int = -1,
    progress: bool = True,
    **options: Unpack[ClipOptions],
) -> Comparison:
    """Reconstruct a burst by each method, and score the images against bicubic enlargement.

    With `truth`, the sharp reference frame (or its `box`) in the frames' units, the scores are PSNR
    and SSIM. Without it every fourth frame is held out, and the score is the error with which an
    image made from the others predicts those. The other arguments are those of `reconstruct`.

    Examples:
        >>> from mssr_stats.datasets import picture, simulate_burst
        >>> burst = simulate_burst(picture("camera")[96:224, 192:320])
        >>> names = ["interpolation", "pocs"]
        >>> found = compare_methods(burst.frames, 2, burst.truth, names, psf=0.4)
        >>> found.table.sort_values("psnr").index.tolist()
        ['bicubic', 'interpolation', 'pocs']
    """
    names = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    if not names or any(name not in ALL_METHODS for name in names):
        raise ValueError(f"methods must be some of {', '.join(ALL_METHODS)}; got {names}.")
    clip = open_clip(frames, min_frames=2 if truth is None else 1, **options)
    height, width = clip.shape[1:3]
    area = clip_box((0, 0, width, height) if box is None else box, (height, width), "box")
    sharp = None if truth is None else _check_truth(truth, clip, area, scale)
    clip = clip.holding(clip.read())

    common: dict[str, Any] = {
        "reference": reference,
        "box": area,
        "random_state": random_state,
        "n_jobs": n_jobs,
        "progress": False,
    }
    shared = reconstruct(clip, scale, "back_projection", psf, motion, iterations=0, **common)
    found = shared.motion
    images = {"bicubic": bicubic(clip[found.reference], scale)[box_slices(area, scale)]}
    test = _Truth(sharp, white_level(clip.read())) if sharp is not None else _HeldOut(clip, shared)
    rows, results = {"bicubic": test.scores(images["bicubic"], None) | {"seconds": 0.0}}, {}

    for name in progress_bar(names, "Comparing" if progress else None, unit="method"):
        common["refine"] = name == "bayes" and (motion is None or isinstance(motion, str))
        blur = shared.psf if METHODS.get(name, True) else None
        began = time.perf_counter()
        results[name] = scored = reconstruct(clip, scale, name, blur, found, **common)
        seconds, images[name] = time.perf_counter() - began, scored.image
        if isinstance(test, _HeldOut):
            scored = reconstruct(clip, scale, name, blur, test.training, **common)
        rows[name] = test.scores(scored.image, blur) | {"seconds": seconds}
    description = (
        f"{len(shared.frames)} frames at scale {scale}, with {found.model} motion and a blur of "
        f"{shared.psf:.2f} pixels. {test.description}"
    )
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    return Comparison(table, images, results, sharp, description, [clip.name])


def _check_truth(truth: ArrayLike, clip: Clip, box: Box, scale: int) -> np.ndarray:
    image = np.asarray(truth, float)
    if image.shape == (clip.shape[1] * scale, clip.shape[2] * scale, *clip.shape[3:]):
        image = image[box_slices(box, scale)]
    shape = ((box[3] - box[1]) * scale, (box[2] - box[0]) * scale, *clip.shape[3:])
    if image.shape != shape or not np.isfinite(image).all():
        raise ValueError(
            f"At scale {scale}, truth must be a finite image of shape {shape}; got {image.shape}."
        )
    return image


def _border(shape: tuple[int, ...]) -> int:
    return min(BORDER, min(shape[:2]) // 8)


class _Truth:
    """Scores an image against the true one."""

    def __init__(self, truth: np.ndarray, white: float) -> None:
        edge = _border(truth.shape)
        self.inner = np.s_[edge : truth.shape[0] - edge, edge : truth.shape[1] - edge]
        self.truth, self.white = truth[self.inner], white
        self.description = (
            f"Larger scores are better. White is {white:g}, and a border of {edge} pixels is "
            "not scored."
        )

    def scores(self, image: np.ndarray, psf: float | None) -> dict[str, float]:
        return {
            score.__name__: score(image[self.inner], self.truth, self.white)
            for score in (psnr, ssim)
        }


class _HeldOut:
    """Scores an image by how well it predicts frames that `training` leaves out."""

    def __init__(self, clip: Clip, shared: Reconstruction) -> None:
        motion: Registration = shared.motion
        others = [frame for frame in shared.frames if frame != shared.reference]
        if not others:
            raise ValueError(
                "No frame registers with the reference and differs from it, so none can be "
                "held out. Give a truth."
            )
        held = others[(min(len(others), HELD_EVERY) - 1) // 2 :: HELD_EVERY]
        # A held frame's repeats stay out too, since `shared.frames` lists none of them.
        self.training = replace(
            motion, registered=np.isin(np.arange(len(clip)), np.setdiff1d(shared.frames, held))
        )
        x0, y0, x1, y1 = shared.box
        self.shape, self.scale = (y1 - y0, x1 - x0), shared.scale
        edge = _border(shared.image.shape) / shared.scale
        positions, values = [], []
        for frame in held:
            places = motion.positions(frame, (0, 0, clip.shape[2], clip.shape[1])) - np.array(
                (x0, y0), np.float32
            )
            counted = within(places, self.shape, edge) & (
                True if clip.ignore is None else ~clip.ignore
            )
            positions.append(places[counted])
            values.append(np.atleast_3d(clip[frame])[counted])
        self.positions, self.values = np.concatenate(positions)[None, None], np.concatenate(values)
        self.description = (
            f"Smaller scores are better: they are the errors in predicting {len(held)} of the "
            "frames from the others. The sensor's noise is part of every score, so small "
            "gaps matter."
        )

    def scores(self, image: np.ndarray, psf: float | None) -> dict[str, float]:
        """`psf` is None for an image that still has the camera's blur."""
        camera = ImagingOperator(self.positions, self.shape, self.scale, psf or 0.0)
        errors = camera.forward_channels(image)[0, 0] - self.values
        return {
            "held_out_rmse": float(np.sqrt(np.mean(errors**2))),
            "held_out_mae": float(np.mean(np.abs(errors))),
        }
