"""The posterior over the sharp image: its mean, spread, intervals and draws."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from statistics import NormalDist
from typing import Any

import numpy as np

from mssr_stats.frames import motion as models
from mssr_stats.frames import spline
from mssr_stats.frames.regions import box_slices
from mssr_stats.frames.registration import Registration, positions_under
from mssr_stats.runtime import job_stream, progress, require_memory, thread_map
from mssr_stats.superres.burst import Burst, Cut
from mssr_stats.superres.evidence import ChannelFit
from mssr_stats.superres.result import Reconstruction
from mssr_stats.superres.tiles import blend, relative

SD_DRAWS = 64
_BATCH = 16  # draws held at once for a tile


class Posterior(Reconstruction):
    """A Gaussian posterior over the sharp image, whose mean is `image`.

    It is conditional on the motion, the blur, the noise, the prior and the pixels' weights, which
    are estimated and then held fixed.

    Attributes
    ----------
    noise : float
        The noise's standard deviation in the input's units, or with `variances`, the factor on
        their square roots. Over several tiles, the median.
    strength : float
        The prior's strength, which has no units.
    length : float or None
        A stationary prior's correlation length, in fine pixels.
    """

    def __init__(
        self,
        burst: Burst,
        cuts: list[Cut],
        fits: list[list[ChannelFit]],
        n_jobs: int,
        label: str | None,
    ) -> None:
        self._cuts, self._fits, self._units = cuts, fits, burst.units
        self._tiles, self._n_jobs, self._label = [cut.tile for cut in cuts], n_jobs, label
        first, leaders = fits[0][0], [own[0] for own in fits]
        self._settings = first.settings
        mean = blend(self._tiles, (np.stack([fit.image for fit in own]) for own in fits), burst.box)
        super().__init__(
            burst, "bayes", burst.units.restore(mean), first.data.scale, first.data.psf, {}
        )

        noise = np.median([np.sqrt(np.mean([fit.noise**2 for fit in own])) for own in fits])
        self.noise = float(noise * burst.units.noise_unit / np.sqrt(burst.variance_unit))
        self.prior = first.settings.prior
        self.strength = float(np.median([fit.strength for fit in leaders]))
        lengths = [fit.length for fit in leaders if fit.length]
        self.length = float(np.median(lengths)) if lengths else None
        if first.settings.refine:
            self.motion = self._refined_motion()

    @cached_property
    def sd(self) -> np.ndarray:
        """Each pixel's posterior standard deviation, from 64 draws made when first asked for."""
        return self.standard_deviation()

    def standard_deviation(self, n_draws: int = SD_DRAWS) -> np.ndarray:
        """Estimate `sd` from `n_draws` draws, with a relative error of 1 / sqrt(2 n_draws)."""
        _check_count(n_draws)
        parts = self._over_tiles(partial(_spread, n_draws), self._settings.seed)
        return self._units.restore_sd(blend(self._tiles, parts, self.box))

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper ends of each pixel's central credible interval."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
        half = NormalDist().inv_cdf((1 + level) / 2) * self.sd
        return self.image - half, self.image + half

    def sample(self, n_draws: int = 1, random_state: int = 0) -> np.ndarray:
        """Return independent draws of the whole image, shape (n_draws, H, W) or (n_draws, H, W, 3)."""
        _check_count(n_draws)
        require_memory(24 * n_draws * self.image.size, f"{n_draws:,} draws of the image", _FEWER)
        parts = self._over_tiles(partial(_deviations, n_draws), random_state)
        deviations = blend(self._tiles, parts, self.box, power=0.5)
        return self.image + self._units.restore(deviations, centred=True)

    @cached_property
    def weights(self) -> np.ndarray:
        """How far each pixel of each frame was trusted, from 0 (not used) to 1: shape (T, H, W)."""
        return self._on_frames((own[0].trust[None] for own in self._fits), 0.0)[0]

    @cached_property
    def residuals(self) -> np.ndarray:
        """The frames less their prediction from the mean image, with NaN where they were not used."""
        parts = (np.stack([fit.residuals() for fit in own]) for own in self._fits)
        return self._units.restore(self._on_frames(parts, np.nan), centred=True)

    def to_arviz(self, n_draws: int = 100, box: Any = None, random_state: int = 0) -> Any:
        """Return draws, replicated frames and the observed frames for ArviZ."""
        raise NotImplementedError

    def _over_tiles(self, function: Any, seed: int) -> Iterable[np.ndarray]:
        jobs = [(own, (seed, index), self._n_jobs) for index, own in enumerate(self._fits)]
        return progress(
            job_stream(function, jobs, self._n_jobs), self._label and "Drawing", len(jobs)
        )

    def _owned(self, cut: Cut, fit: ChannelFit) -> np.ndarray:
        """Say which of a tile's observations fall in its core, and so belong to no other tile."""
        x0, y0, x1, y1 = relative(cut.tile.core, cut.tile.grid)
        inside = spline.within(fit.data.positions - np.float32((x0, y0)), (y1 - y0, x1 - x0))
        return inside & (fit.data.weights > 0)

    def _on_frames(self, parts: Iterable[np.ndarray], fill: float) -> np.ndarray:
        """Put each tile's arrays (k, T, h, w) back on the whole frames: shape (k, T, H, W)."""
        whole = np.empty(0)
        for cut, own, part in zip(self._cuts, self._fits, parts, strict=True):
            if not whole.size:
                whole = np.full((len(part), len(self.motion), *self._frame_shape), fill, np.float32)
            owned = self._owned(cut, own[0])
            for k, (t, window) in enumerate(zip(cut.frames, cut.windows, strict=True)):
                np.copyto(whole[:, t, *box_slices(window)], part[:, k], where=owned[k])
        return whole

    def _refined_motion(self) -> Registration:
        """Gather the tiles' refined positions into one motion."""
        motion = self.motion
        matrices = motion.matrices.copy()
        local = None if motion.local is None else motion.local.copy()
        pairs: dict[int, list[np.ndarray]] = {t: [] for t in self.frames if t != self.reference}
        for cut, (fit, *_) in zip(self._cuts, self._fits, strict=True):
            owned = self._owned(cut, fit)
            detail = (
                float(np.mean(np.square(np.gradient(fit.image[::2, ::2])))) / fit.noise**2 + 1e-9
            )
            for k, (t, window) in enumerate(zip(cut.frames, cut.windows, strict=True)):
                if t == self.reference:
                    continue
                moved = fit.data.positions[k] + cut.tile.grid[:2]
                if local is not None:
                    beyond = moved - positions_under(matrices[t], window)
                    np.copyto(local[t][box_slices(window)], beyond, where=owned[k, ..., None])
                    continue
                pixels = spline.pixel_grid(moved.shape) + window[:2]
                rows = np.dstack([pixels, moved, detail * fit.trust[k]])[owned[k]]
                pairs[t].append(rows[:: 1 + owned[k].size // 400])
        for t, own in pairs.items():
            if own and len(rows := np.concatenate(own)) >= 12:
                matrices[t] = models.fit_points(motion.model, rows[:, :2], rows[:, 2:4], rows[:, 4])
        return replace(motion, matrices=matrices, local=local)

    def _facts(self) -> dict[str, Any]:
        facts = {"Noise": self.noise, "Prior": self.prior, "Prior strength": self.strength}
        if self.length is not None:
            facts["Prior length (fine pixels)"] = self.length
        determined = sum(own[0].determined for own in self._fits)
        pixels = sum(
            np.count_nonzero(own[0].data.weights[own[0].data.reference]) for own in self._fits
        )
        facts["Values determined, per coarse pixel"] = determined / max(pixels, 1)
        return super()._facts() | facts

    def _remarks(self) -> list[str]:
        doubted, seen = np.zeros((2, len(self.motion)))
        for cut, (fit, *_) in zip(self._cuts, self._fits, strict=True):
            owned = self._owned(cut, fit)
            seen[cut.frames] += owned.sum(axis=(1, 2))
            doubted[cut.frames] += (owned & (fit.trust < 0.25)).sum(axis=(1, 2))
        remarks = super()._remarks()
        if (share := doubted.sum() / max(seen.sum(), 1)) >= 0.005:
            remarks.append(
                f"{share:.1%} of the pixels disagree with the rest and have lost most of their weight."
            )
        if (poor := np.flatnonzero(doubted > seen / 2)).size:
            remarks.append(f"Frames that mostly disagree: {self._numbers(poor)}.")
        remarks.append(
            "The posterior is conditional on the motion, the blur, the noise, the prior and the weights."
        )
        return remarks


_FEWER = "Ask for fewer draws, or reconstruct a smaller box."
_Job = tuple[list[ChannelFit], tuple[int, int], int]


def _check_count(n_draws: int) -> None:
    if not isinstance(n_draws, int | np.integer) or n_draws < 1:
        raise ValueError(f"n_draws must be a whole number of at least 1; got {n_draws!r}.")


def _batches(n_draws: int, job: _Job) -> Iterable[np.ndarray]:
    """Yield a tile's draws less its mean, in arrays of shape (channels, draws, H, W)."""
    fits, seed, n_jobs = job
    systems = [fit.system() for fit in fits]

    def draw(number: int) -> np.ndarray:
        rng = np.random.default_rng((*seed, number))
        return np.stack([system.deviation(rng) for system in systems])

    for first in range(0, n_draws, _BATCH):
        yield np.stack(thread_map(draw, range(first, min(first + _BATCH, n_draws)), n_jobs), axis=1)


def _deviations(n_draws: int, job: _Job) -> np.ndarray:
    return np.concatenate(list(_batches(n_draws, job)), axis=1)


def _spread(n_draws: int, job: _Job) -> np.ndarray:
    return np.sqrt(sum((batch**2).sum(axis=1) for batch in _batches(n_draws, job)) / n_draws)
