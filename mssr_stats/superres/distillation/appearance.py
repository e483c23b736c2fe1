"""What a cluster shows: where its frames share detail, and whether another shows the same."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from mssr_stats.superres.distillation.features import smooth
from mssr_stats.superres.distillation.settings import DistillSettings
from mssr_stats.superres.distillation.transformed import Spectra, align


@dataclass(frozen=True)
class Appearance:
    """The mean and variance of a cluster's detail, aligned to a fraction of a pixel."""

    levels: np.ndarray  # the cluster's frames before the band-pass
    mean: np.ndarray  # (n_channels, height, width)
    variance: np.ndarray
    shifts: np.ndarray  # (count, 2), from the mean to each frame
    settings: DistillSettings

    @classmethod
    def of(
        cls, levels: np.ndarray, frames: np.ndarray, shifts: np.ndarray, settings: DistillSettings
    ) -> "Appearance":
        """Measure the detail of frames whose shifts are known to half a pixel."""
        frames = smooth(frames, settings.antialias, "nearest")
        offsets = np.zeros((len(frames), 2))
        moved = align(frames, shifts)
        for _ in range(2):
            offsets += _offsets(moved, moved.mean(axis=0), _precision(moved.var(axis=0), settings))
            offsets = np.clip(offsets - offsets.mean(axis=0), -1, 1)
            moved = align(frames, shifts + offsets)
        variance = moved.var(axis=0, ddof=min(1, len(frames) - 1))
        return cls(levels, moved.mean(axis=0), variance, shifts + offsets, settings)

    @property
    def count(self) -> int:
        """The number of frames."""
        return len(self.levels)

    @cached_property
    def signal(self) -> np.ndarray:
        """The local energy of the mean's detail, less its sampling noise."""
        return np.maximum(self.local(self.mean**2 - self.variance / self.count), 0)

    @cached_property
    def recurrence(self) -> np.ndarray:
        """The share of the local detail common to all frames: 0 on clutter and on a blank wall."""
        signal = self.signal
        return signal / (signal + self.local(self.variance) + self.settings.floor)

    @property
    def faint(self) -> bool:
        """Whether what recurs is both weak and small, as the chance alignment of clutter is."""
        return bool(
            self.recurrence.max() < self.settings.clearly_recurring
            and np.mean(self.recurrence > self.settings.recurring) < 0.5
        )

    @cached_property
    def fills_frame(self) -> bool:
        """Whether what recurs is a whole scene, and not something in it."""
        region = self.region()
        spanned = region.any(axis=0).mean() * region.any(axis=1).mean()
        return bool(min(region.shape) > self.settings.smallest_scene and spanned > 0.8)

    def local(self, images: np.ndarray) -> np.ndarray:
        """Sum over the channels, and average over each pixel's neighbourhood."""
        return smooth(images.sum(axis=0), self.settings.neighbourhood)

    def refine(self, frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Return the sub-pixel shifts of further frames."""
        moved = align(smooth(frames, self.settings.antialias, "nearest"), shifts)
        return shifts + np.clip(
            _offsets(moved, self.mean, _precision(self.variance, self.settings)), -1, 1
        )

    def match(self, frames: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Return each frame's correlation with the mean, over the detail that recurs."""
        weight = self.recurrence**2
        moved = align(smooth(frames, self.settings.antialias, "nearest"), shifts)
        energy = np.sum(moved**2 * weight, axis=(1, 2, 3)) * np.sum(self.mean**2 * weight)
        return np.sum(moved * self.mean * weight, axis=(1, 2, 3)) / np.sqrt(
            energy + self.settings.floor**2
        )

    def region(self) -> np.ndarray:
        """Return the target's pixels: detail that recurs, without specks. There may be none."""
        recurrence = self.recurrence
        centre = np.unravel_index((recurrence * self.signal).argmax(), recurrence.shape)
        to_middle = np.array(recurrence.shape) // 2 - centre  # so that no edge cuts the target
        recurrence = np.roll(recurrence, to_middle, axis=(0, 1))
        sharp = self.local((self.mean - smooth(self.mean, 0.8)) ** 2)
        detailed = np.roll(sharp > self.settings.least_detail * sharp.max(), to_middle, axis=(0, 1))
        parts, count = ndimage.label((recurrence > self.settings.edge_recurring) & detailed)
        mass = np.bincount(
            parts.ravel(), (recurrence * (recurrence > self.settings.recurring)).ravel(), count + 1
        )
        mass[0] = 0
        return np.roll(
            ((mass > 0) & (mass >= self.settings.smallest_part * mass.max()))[parts],
            -to_middle,
            axis=(0, 1),
        )

    def certainty(self, region: np.ndarray) -> float:
        """Return the size of the mean's detail over its standard error, within `region`."""
        noise = self.local(self.variance) + self.settings.floor
        return float(
            np.sqrt(
                self.count
                * self.signal[region].sum()
                / max(noise[region].sum(), self.settings.floor)
            )
        )


def separation(first: Appearance, second: Appearance, gap: float) -> float:
    """Return how much two clusters' targets differ, at the place where they differ most.

    It is the local squared difference of the means, after the best shift and a slight turn or
    zoom, over what aliasing and the variance within the steadier cluster allow. Only what both
    have in view counts, so the band-pass, which errs near a frame's edge, comes after subtracting.

    Frames sorted by their clutter differ too, but no `gap` (Ashman's D) parts them. So the variance
    counts for less where there is one, and for more in a small cluster, which may be a coincidence.
    Two scenes that fill the frame must differ widely, or they are one that things pass through.
    """
    if second.recurrence.sum() > first.recurrence.sum():
        first, second = second, first
    precision, settings = _precision(first.variance, first.settings), first.settings
    spectra = Spectra.of(second.mean[None], steps=2)
    offset = spectra.shift_at(
        spectra.correlate(2 * first.mean * precision, -precision).argmax(axis=1)
    )
    for _ in range(2):
        offset += np.clip(
            _offsets(align(second.mean[None], offset), first.mean, precision), -0.5, 0.5
        )
    mean, variance = align(np.array([second.mean, second.variance]), offset)
    second = replace(
        second, mean=mean, variance=np.maximum(variance, 0), shifts=second.shifts + offset
    )

    agreement = first.local(first.mean * second.mean * precision)
    anchor = np.array(np.unravel_index(agreement.argmax(), agreement.shape))
    away = [
        (np.arange(size) - at + size // 2) % size - size // 2
        for at, size in zip(anchor, agreement.shape, strict=True)
    ]
    (one, in_one), (other, in_other) = (
        _unwrapped_mean(look, anchor, away) for look in (first, second)
    )
    shared = in_one * in_other
    difference = one - other
    difference -= smooth(difference * shared, settings.coarsest) / (
        smooth(shared, settings.coarsest) + 1e-6
    )
    difference = _without_warp(
        difference, (first.mean + second.mean) / 2, precision * shared, away, settings.warp
    )
    error = first.variance / first.count + second.variance / second.count
    excess = first.local((difference**2 - 2 * error) * shared**2)
    phases = [np.exp(2j * np.pi * look.shifts).mean(axis=0) for look in (first, second)]
    sampling = np.interp(
        np.sum(np.abs(phases[0] - phases[1]) ** 2), settings.phase_gaps, settings.sampling
    )
    doubt = (settings.few_frames / min(first.count, second.count)) ** 3
    doubt += 1 / np.clip((max(gap, 0) / settings.cut_gap) ** 4, *settings.gap_factors)
    ratios = [
        (excess / (doubt * first.local(look.variance) + sampling * look.signal + settings.floor))[
            look.recurrence > settings.clearly_recurring
        ]
        for look in (first, second)
    ]
    level = settings.scene_quantile if first.fills_frame and second.fills_frame else 1.0
    return float(np.quantile(np.concatenate([[0.0], *ratios]).clip(0), level))


def _unwrapped_mean(
    look: Appearance, anchor: np.ndarray, away: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean level at steps `away` from `anchor`, and the share of frames seeing each."""
    sd = np.hypot(look.settings.finest, look.settings.antialias)
    kernels = []
    for at, steps in zip((anchor + look.shifts).T, away, strict=True):
        size = len(steps)
        distance = np.arange(-2 * size, 2 * size) + ((at + 0.5) % size - 0.5)[:, None]
        taps = np.where(np.abs(distance) < 4, np.exp(-0.5 * (distance / sd) ** 2), 0) / (
            sd * np.sqrt(2 * np.pi)
        )
        kernels.append(
            taps.astype(np.float32).take(2 * size + steps[:, None] - np.arange(size), axis=1)
        )
    rows, columns = kernels
    total = (rows[:, None] @ look.levels @ columns.mT[:, None]).sum(axis=0)
    weight = rows.sum(axis=2).T @ columns.sum(axis=2)
    return total / (weight + 1e-6), weight / look.count


def _without_warp(
    difference: np.ndarray,
    image: np.ndarray,
    weight: np.ndarray,
    away: list[np.ndarray],
    warp: float,
) -> np.ndarray:
    """Remove from `difference` what a small similarity transform of `image` explains."""
    (down, across), y, x = _slopes(image), away[0][:, None], away[1]
    design = np.array(
        [down, across, warp * (y * down + x * across), warp * (x * down - y * across)]
    )
    weighted = (design * weight).reshape(4, -1)
    information = weighted @ design.reshape(4, -1).T + np.eye(4)
    return difference - np.tensordot(
        np.linalg.solve(information, weighted @ difference.ravel()), design, 1
    )


def _precision(variance: np.ndarray, settings: DistillSettings) -> np.ndarray:
    return 1 / (smooth(variance, 1.0) + settings.floor)


def _slopes(image: np.ndarray) -> np.ndarray:
    return np.array([(np.roll(image, -1, axis) - np.roll(image, 1, axis)) / 2 for axis in (1, 2)])


def _offsets(images: np.ndarray, mean: np.ndarray, precision: np.ndarray) -> np.ndarray:
    """Return one weighted Gauss-Newton step towards each image's shift from `mean`."""
    slopes = _slopes(mean).reshape(2, -1)
    weighted = slopes * precision.ravel()
    information = weighted @ slopes.T + np.eye(2)
    return np.linalg.solve(
        information, weighted @ (mean - images).reshape(len(images), mean.size).T
    ).T
