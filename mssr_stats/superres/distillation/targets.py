"""Super-resolve one cluster's target, trusting each pixel according to its variance."""

from __future__ import annotations

from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy import ndimage

from ...frames.clip import Clip
from ...frames.motion import Motion, shift_matrix
from ...frames.regions import Box, box_slices
from ...frames.registration import register
from ..posterior import Posterior
from ..reconstruction import reconstruct
from ..tiles import relative
from .clusters import Cluster, window

VARIANCES = ("residual", "contextual", "single")
MOST_FRAMES = 100
FEWEST_FRAMES = 12  # however large the target
MOST_VALUES = 2_000_000  # coarse pixels of all frames together; a large target gets fewer frames
SURROUND = 4  # pixels read round the box, whose light reaches it through the blur
TURNING = 24  # pixels: a target this wide is registered by more than a shift
POOLING = 0.5  # pixels over which squared residuals are pooled
REFITS = 2


@dataclass(eq=False)
class Target:
    """A recurring target, super-resolved, in the input's units.

    Attributes
    ----------
    image : the posterior mean of `box`, `scale` times as large.
    sd : each pixel's posterior standard deviation, computed when first asked for.
    box : (x0, y0, x1, y1) in the reference frame, ends excluded.
    frames : the positions in the input of the frames that were used, rising.
    reference : the position of the frame whose view `image` shows.
    before : `box` of that frame, as it was.
    noise : the noise's standard deviation that each pixel of `before` was given.
    cluster : the `Cluster`, with its mean and contextual variance images.
    posterior : the `Posterior`, for intervals, draws and ArviZ. Its frames are cuts round the target.
    """

    box: Box
    frames: list[int] = field(repr=False)
    reference: int
    before: np.ndarray = field(repr=False)
    noise: np.ndarray = field(repr=False)
    cluster: Cluster = field(repr=False)
    posterior: Posterior = field(repr=False)

    @property
    def image(self) -> np.ndarray:
        return self.posterior.image

    @property
    def sd(self) -> np.ndarray:
        return self.posterior.sd

    @property
    def certainty(self) -> float:
        """The size of the target's detail over its standard error."""
        return self.cluster.certainty

    def bicubic(self) -> np.ndarray:
        """Return `before` enlarged by bicubic interpolation, for comparison."""
        return cv2.resize(
            self.before.astype(float), self.image.shape[1::-1], interpolation=cv2.INTER_CUBIC
        )


def sharpen(
    clip: Clip,
    cluster: Cluster,
    box: Box,
    scale: int,
    psf: float | None,
    variances: str,
    prior: str,
    random_state: int,
    n_jobs: int,
) -> Target:
    """Reconstruct `box` of the cluster's reference frame from the cluster's best frames."""
    around = (box[0] - SURROUND, box[1] - SURROUND, box[2] + SURROUND, box[3] + SURROUND)
    inner = relative(box, around)
    rows = cluster.best_rows(
        int(np.clip(MOST_VALUES // (inner[2] * inner[3]), FEWEST_FRAMES, MOST_FRAMES))
    )
    positions, shifts = cluster.frames[rows], cluster.shifts[rows]
    rising = np.argsort(positions)
    cuts = dict(
        zip(
            rising,
            (
                window(frame, around, shift, clip.ignore)
                for frame, shift in zip(clip[positions[rising]], shifts[rising], strict=True)
            ),
            strict=True,
        )
    )
    frames, seen = (
        np.array(parts) for parts in zip(*(cuts[row] for row in range(len(rows))), strict=True)
    )

    def cut(image: np.ndarray) -> np.ndarray:
        return window(image, around, np.zeros(2), None)[0]

    def fit(earlier: Posterior | None, spread: np.ndarray | None) -> Posterior:
        return reconstruct(
            frames,
            scale,
            psf=psf,
            motion=earlier.motion
            if earlier
            else _motion(frames, seen, cut(cluster.region), shifts, n_jobs),
            mask=seen,
            box=inner,
            variances=spread,
            initial=earlier.image if earlier else None,
            refine=True,
            prior=prior,
            robust=False,
            random_state=random_state,
            n_jobs=n_jobs,
            progress=False,
        )

    spread = None
    if variances == "contextual":
        spread = cut(cluster.variance)
        spread = spread + (0.01 * spread.mean() or 1.0)
    posterior = fit(None, spread)
    for _ in range(REFITS if variances == "residual" else 0):
        spread = residual_variances(posterior)
        posterior = fit(posterior, spread)
    relative_noise = (
        np.ones(seen.shape[1:])
        if spread is None
        else np.sqrt(np.broadcast_to(spread, seen.shape)[0])
    )
    part = box_slices(inner)
    used = sorted(positions[posterior.frames].tolist())
    return Target(
        box,
        used,
        cluster.reference,
        frames[0][part],
        posterior.noise * relative_noise[part],
        cluster,
        posterior,
    )


def residual_variances(posterior: Posterior) -> np.ndarray:
    """Return each frame's pixels' variances: the mean squared residual at that place of the target."""
    squares = posterior.residuals.astype(float) ** 2
    squares = squares.mean(axis=3) if squares.ndim == 4 else squares
    count, height, width = squares.shape
    places = np.array([posterior.motion.positions(t, (0, 0, width, height)) for t in range(count)])
    x, y = (
        np.clip(np.rint(2 * places[..., axis]), 0, 2 * size - 1).astype(int)
        for axis, size in enumerate((width, height))
    )
    cells, used = y * 2 * width + x, np.isfinite(squares)
    total, number = (
        ndimage.gaussian_filter(
            np.bincount(cells[used], values, 4 * height * width).reshape(2 * height, -1),
            2 * POOLING,
        )
        for values in (squares[used], np.ones(used.sum()))
    )
    overall = squares[used].mean() or 1.0
    return ((total + PRIOR * overall) / (number + PRIOR)).ravel()[cells]


PRIOR = 0.02


def _motion(
    frames: np.ndarray, seen: np.ndarray, region: np.ndarray, shifts: np.ndarray, n_jobs: int
) -> Motion:
    """Return the mixture's sub-pixel shifts, and for a large target whatever registration adds."""
    matrices = np.array([shift_matrix(*(np.rint(shift) - shift)) for shift in shifts])
    core = ndimage.binary_erosion(region, iterations=2) & seen[0]
    if core.sum() < TURNING**2:
        return Motion(matrices, "translation")
    return register(
        frames, mask=np.concatenate([core[None], seen[1:]]), initial=matrices, n_jobs=n_jobs
    )
