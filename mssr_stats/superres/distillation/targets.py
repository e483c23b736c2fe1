"""Super-resolve one cluster's target, trusting each pixel according to its variance."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import cv2
import numpy as np
from scipy import ndimage

from mssr_stats.frames.align.motion import Motion, shift_matrix
from mssr_stats.frames.align.registration import register
from mssr_stats.frames.io.clip import Clip
from mssr_stats.frames.io.regions import Box, box_slices
from mssr_stats.runtime import require_memory
from mssr_stats.superres.bayes.posterior import Posterior
from mssr_stats.superres.distillation.clusters import Cluster, window
from mssr_stats.superres.distillation.clutter import residual_noise
from mssr_stats.superres.imaging.operator import bicubic
from mssr_stats.superres.imaging.tiles import relative
from mssr_stats.superres.reconstruction import reconstruct

VARIANCES = ("residual", "contextual", "single")
BYTES = 200  # for each value, while the variances are renewed


@dataclass(eq=False)
class Target:
    """A recurring target, super-resolved, in the input's units.

    Attributes:
        image: The posterior mean of `box`, `scale` times as large.
        sd: Each pixel's standard deviation, computed when first asked for: the posterior's, with.
            the error of averaging away the clutter that was taken off the frames.
        box: (x0, y0, x1, y1) in the reference frame, ends excluded.
        frames: The positions in the input of the frames that were used, rising.
        reference: The position of the frame whose view `image` shows.
        before: `box` of that frame, as it was.
        noise: The noise's standard deviation that each pixel of `before` was given.
        cluster: The `Cluster`, with its mean and contextual variance images.
        posterior: The `Posterior`, for intervals, draws and ArviZ. It sees only cuts of the frames.
    """

    box: Box
    frames: list[int] = field(repr=False)
    reference: int
    before: np.ndarray = field(repr=False)
    noise: np.ndarray = field(repr=False)
    cluster: Cluster = field(repr=False)
    posterior: Posterior = field(repr=False)
    _unresolved: np.ndarray = field(repr=False)  # the standard error of the clutter's mean

    @property
    def image(self) -> np.ndarray:
        return self.posterior.image

    @cached_property
    def sd(self) -> np.ndarray:
        return np.hypot(self.posterior.sd, cv2.resize(self._unresolved, self.image.shape[1::-1]))

    @property
    def certainty(self) -> float:
        """The size of the target's detail over its standard error."""
        return self.cluster.certainty

    def bicubic(self) -> np.ndarray:
        """Return `before` enlarged by bicubic interpolation, for comparison."""
        return bicubic(self.before, self.posterior.scale)


def sharpen(clip: Clip, variances: str, options: dict[str, Any], cluster: Cluster) -> Target:
    """Reconstruct a cluster's box, as its reference frame shows it, from its frames.

    `options` are the caller's `scale`, `psf`, `prior`, `random_state` and `n_jobs`.
    """
    scale, psf, n_jobs = options["scale"], options["psf"], options["n_jobs"]
    settings, rim = cluster.settings, cluster.settings.surround
    box = cluster.box or (0, 0, clip.shape[2], clip.shape[1])
    around = (box[0] - rim, box[1] - rim, box[2] + rim, box[3] + rim)
    inner = relative(box, around)
    affordable = settings.most_values // (inner[2] * inner[3])
    rows = cluster.usable_rows(
        int(np.clip(affordable, settings.fewest_frames, settings.most_frames))
    )
    width, height = box[2] - box[0], box[3] - box[1]
    require_memory(
        width * height * (len(rows) * BYTES + 80 * scale**2) * (3 if clip.shape[3:] else 1),
        f"Distilling a target of {width} x {height} pixels at scale {scale}",
        "Choose a region (roi) or a lower scale.",
    )
    frames, seen = _cut_out(clip, cluster, rows, around)
    region, contextual = (
        window(image, around, np.zeros(2), None)[0] for image in (cluster.region, cluster.variance)
    )
    fit: Any = partial(
        reconstruct,
        **options,
        mask=seen,
        box=inner,
        refine=cluster.moves,
        robust=False if variances == "single" else "all",
        cautious=False,
        progress=False,
    )

    spread, removed = np.ones(seen.shape), np.zeros(frames.shape)
    if variances == "contextual":
        spread *= contextual + (0.01 * contextual.mean() or 1.0)
    if cluster.moves:
        motion = _motion(frames, seen, region, cluster.shifts[rows], settings.turning, n_jobs)
    else:  # the fit would explain every change in the scene by tiny shifts of a wild image
        motion = Motion(np.tile(np.eye(3), (len(rows), 1, 1)), "translation")
    posterior = fit(
        frames,
        psf=settings.first_psf if psf is None else psf,
        motion=motion,
        variances=spread,
        rounds=settings.rounds[0],
    )
    for refit, rounds in enumerate(settings.rounds[1:]):
        if variances == "residual":
            spread, removed = residual_noise(
                posterior.residuals, removed, posterior.motion, settings
            )
        blur = psf if refit == 1 else posterior.psf  # None is estimated once the noise is known
        posterior = fit(
            frames - removed,
            psf=blur,
            motion=posterior.motion,
            variances=spread,
            initial=posterior.image,
            rounds=rounds,
        )

    part = box_slices(inner)
    used = sorted(cluster.frames[rows][posterior.frames].tolist())
    noise = posterior.noise * np.sqrt(spread[0][part])
    unresolved = np.sqrt(np.mean(removed**2, axis=0)[part] / len(used))
    return Target(
        box, used, cluster.reference, frames[0][part], noise, cluster, posterior, unresolved
    )


def _cut_out(
    clip: Clip, cluster: Cluster, rows: np.ndarray, box: Box
) -> tuple[np.ndarray, np.ndarray]:
    """Return the box of some frames, aligned to the nearest pixel, and where it was in view."""
    size = (len(rows), box[3] - box[1], box[2] - box[0])
    frames, seen = np.empty(size + clip.shape[3:], clip.dtype), np.empty(size, bool)
    rising = np.argsort(rows)  # a video is read forwards
    for place, frame in zip(rising, clip[cluster.frames[rows[rising]]], strict=True):
        frames[place], seen[place] = window(frame, box, cluster.shifts[rows[place]], clip.ignore)
    return frames, seen


def _motion(
    frames: np.ndarray,
    seen: np.ndarray,
    region: np.ndarray,
    shifts: np.ndarray,
    turning: int,
    n_jobs: int,
) -> Motion:
    """Return the mixture's sub-pixel shifts, or for a large target an affine registration."""
    matrices = np.array([shift_matrix(*(np.rint(shift) - shift)) for shift in shifts])
    core = ndimage.binary_erosion(region, iterations=2) & seen[0]
    if core.sum() < turning**2:
        return Motion(matrices, "translation")
    masks = np.concatenate([core[None], seen[1:]])
    return register(frames, "affine", mask=masks, initial=matrices, n_jobs=n_jobs)
