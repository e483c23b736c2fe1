"""The mixtures that propose a background: one at each pixel, and one for the states of the scene.

A pixel's selected components are its candidates. The background is the one that is still while it
is seen, that continues its neighbours and whose colour does not travel, however seldom it is seen.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

from mssr_stats.mixture.search.small_tables import select_many
from mssr_stats.runtime import thread_map
from mssr_stats.video.background.continuity import choose_components
from mssr_stats.video.scene.images import OPPONENT_AXES, brightness, pooled, quantile

_FEWEST_FOR_A_MIXTURE = 8  # with fewer frames, each sample is a candidate by itself
_PIXELS_AT_ONCE = 2500
_BINS = 33  # along each axis of a histogram of colours


@dataclass(frozen=True)
class CandidateSettings:
    """The constants of `background_samples` and `scene_states`."""

    max_components: int = 4  # of a pixel; 1 leaves nothing to choose
    least_sd: float = 2.0  # of a component, in levels
    still: float = 1.5  # multiple of the noise up to which all stir is equally still
    moving: float = 3.0  # and from which it shows that something moves
    neighbourhood: int = 17  # pixels across the square whose median stir counts
    fidgets: float = 0.2  # cost of a component, for each unit of the log stir widely around it
    travel: float = 0.3  # and for each unit of the log odds that its colour is an object's
    odds: float = 1.5  # the most that those count, since dark ground looks like dark clothes
    rarity: float = 0.1  # cost of a component, for each unit by which its log weight falls
    continuity: float = 2.0  # cost of neighbours that are never seen together, or have an outline
    contrast: float = 8.0  # levels: a step of colour that counts half in that cost
    max_states: int = 6  # of the whole scene, each with a picture of its own
    state_sd: float = 1.5  # least sd of a state, in levels at the average pixel
    state_frames: int = 4  # the fewest frames that make a state


def background_samples(
    frames: np.ndarray,
    stir: np.ndarray,
    noise: float,
    rounding: float,
    criterion: str,
    settings: CandidateSettings,
    n_jobs: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Select each pixel's mixture, and choose its background component.

    `frames` (n, h, w, channels) are under one light, and `stir` is in multiples of `noise`.

    Returns:
        The samples (n, h, w) that belong to that component, and their stir, which is lowered where
        they lie close to their components.
    """
    seen, distinct = ~np.isnan(frames[..., 0]), 2.5 * settings.contrast
    # Where all samples are nearly one colour, it does not matter which are chosen.
    varied = brightness(np.fmax.reduce(frames, axis=0) - np.fmin.reduce(frames, axis=0)) > distinct
    members = np.zeros(seen.shape, np.int8)
    if len(frames) < _FEWEST_FOR_A_MIXTURE:
        members[:, varied] = np.arange(len(frames))[:, None]
    elif varied.any():
        sd, most = max(settings.least_sd, rounding), settings.max_components
        members[:, varied] = _memberships(
            frames[:, varied], sd, ("EII", "VII"), most, criterion, n_jobs
        )
    members[~seen] = -1
    size = max(members.max(), 0) + 1
    colours = _by_component(frames, members, size, 0.5)
    # Ground that shows only in glimpses is never still from one frame to the next, but it is
    # always the same when it does show.
    counts = np.stack([np.count_nonzero(members == k, axis=0) for k in range(size)], axis=2)
    own = members + size * np.arange(varied.size).reshape(varied.shape)
    scatter = brightness(np.abs(frames - colours.reshape(-1, frames.shape[3]).take(own, axis=0)))
    scatter[~seen | (counts.take(own) < 4)] = 255
    width = settings.neighbourhood
    dark = np.sqrt(128 / np.fmin(brightness(frames), 128).clip(32))  # what is dark changes less
    # The median ignores the thin band of change at the edge of a plain object. The mean does not,
    # and so tells the ground from someone who stands and fidgets.
    near, scatter = (_medians(dark * each, width) for each in (stir, 2 * scatter / noise))
    wide = 1 + pooled(dark * np.maximum(stir - settings.still, 0), 3 * width)
    measures = np.stack([np.minimum(near, scatter).clip(settings.still), near, wide], axis=3)
    unrest, near, wide = np.moveaxis(_by_component(measures, members, size, 0.2), 3, 0)
    # A component pays only for being clearly less still than the pixel's stillest.
    costs = np.log(np.fmax(unrest / (settings.still * np.fmin.reduce(unrest, 2)[..., None]), 1))
    costs += settings.fidgets * np.log(wide.clip(max=settings.moving + 1))
    costs += settings.rarity * np.log(len(frames) / counts.clip(1))
    costs[counts == 0] = np.inf

    rough = np.take_along_axis(colours, costs.argmin(axis=2)[..., None, None], 2)[:, :, 0]
    passing = (brightness(np.abs(frames - rough)) > distinct) & (near.take(own) > settings.moving)
    if passing.any():
        odds = _travelling(colours, frames, passing, rough)
        costs += settings.travel * odds.clip(0, settings.odds)
    chosen = choose_components(members, colours, costs, settings.contrast, settings.continuity)
    return members == chosen, np.minimum(stir, scatter)


def _by_component(values: np.ndarray, members: np.ndarray, size: int, share: float) -> np.ndarray:
    """Return a quantile (h, w, components, channels) of each component's values; NaN for none."""
    result = np.full((*members.shape[1:], size, values.shape[3]), np.nan, np.float32)
    for k in range(size):
        used = (members == k).any(axis=0)
        result[used, k] = quantile(values[:, None, used], share, members[:, None, used] == k)[0]
    return result


def _travelling(
    colours: np.ndarray, frames: np.ndarray, passing: np.ndarray, plate: np.ndarray
) -> np.ndarray:
    """Return the log odds that each of some colours is an object's, and not the ground's.

    What stands still now has moved at some time, and left its colours in the `passing` samples
    along its path. A pixel gives three of them at most. The ground's colours are a rough `plate`'s.
    """
    d = frames.shape[-1]

    def places(values: np.ndarray) -> np.ndarray:
        bins = values / 8 if d == 1 else values @ OPPONENT_AXES.T / [14, 6, 6] + [0, 16, 16]
        return np.moveaxis(np.nan_to_num(bins).clip(0, _BINS - 1), -1, 0)

    def density(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        cells = np.ravel_multi_index(tuple(np.rint(places(values)).astype(int)), (_BINS,) * d)
        counts = np.bincount(cells, weights, _BINS**d).reshape((_BINS,) * d)
        return gaussian_filter(counts / counts.sum(), 0.7) + 0.03 / _BINS ** min(d, 2)

    weights = np.broadcast_to(3 / np.maximum(passing.sum(axis=0), 3), passing.shape)[passing]
    odds = density(frames[passing], weights) / density(plate[~np.isnan(plate[..., 0])], None)
    return map_coordinates(np.log(odds), places(colours), order=1)


def scene_states(pictures: np.ndarray, criterion: str, settings: CandidateSettings) -> np.ndarray:
    """Return each picture's component in the mixture of their leading principal components."""
    values = pictures[:, ::2, ::2].reshape(len(pictures), -1).astype(float)
    values = np.nan_to_num(values - quantile(values[:, None], 0.5))
    values -= values.mean(axis=0)
    variances, vectors = np.linalg.eigh(values @ values.T / values.shape[1])
    scores = (vectors * np.sqrt(variances.clip(0)))[:, -3:]
    members = _memberships(scores, settings.state_sd, ("EII",), settings.max_states, criterion)
    sizes = np.bincount(members)
    kept = np.argsort(-sizes, stable=True)[: max(np.sum(sizes >= settings.state_frames), 1)]
    centres = np.array([scores[members == k].mean(axis=0) for k in kept])
    nearest = np.linalg.norm(scores[:, None] - centres, axis=2).argmin(axis=1)
    return np.unique(nearest, return_inverse=True)[1]


def _medians(maps: np.ndarray, width: int) -> np.ndarray:
    """Return the median of the square around each pixel of maps that are not negative."""
    codes = (32 * np.log1p(maps.clip(0))).clip(0, 255).astype(np.uint8)
    return np.expm1(np.stack([cv2.medianBlur(each, width) for each in codes]) / np.float32(32))


def _memberships(
    samples: np.ndarray,
    sd: float,
    families: tuple[str, ...],
    most: int,
    criterion: str,
    n_jobs: int = 1,
) -> np.ndarray:
    """Select a spherical mixture for each history in `samples` (n, ..., channels).

    Returns each sample's likeliest component, shape (n, ...). No sd falls below `sd`.
    """
    count, d = len(samples), samples.shape[-1]

    def of_part(values: np.ndarray) -> np.ndarray:
        seen, values = ~np.isnan(values[..., 0]), np.rint(np.nan_to_num(values) / sd)
        fit = select_many(values, seen, np.ones(d), families, most, criterion)
        variances = fit.covariances[:, None, :, 0, 0]
        squares = sum((values[..., c, None] - fit.means[:, None, :, c]) ** 2 for c in range(d))
        costs = squares / variances + d * np.log(variances)
        return (costs - 2 * np.log(fit.weights + 1e-300)[:, None]).argmin(axis=2).astype(np.int8)

    histories = samples.reshape(count, -1, d).swapaxes(0, 1)
    parts = np.array_split(histories, 1 + len(histories) // _PIXELS_AT_ONCE)
    return np.concatenate(thread_map(of_part, parts, n_jobs)).T.reshape(samples.shape[:-1])
