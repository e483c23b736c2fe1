"""The mixtures that propose a background: one at each pixel, and one for the states of the scene.

A pixel's selected components are its candidates. The background is the one that is still while it
is seen and that continues its neighbours, however seldom that is.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from mssr_stats.mixture.search.small_tables import select_many
from mssr_stats.runtime import thread_map
from mssr_stats.video.background.continuity import choose_components
from mssr_stats.video.scene.images import brightness, quantile

_FEWEST_FOR_A_MIXTURE = 8  # with fewer frames, each sample is a candidate by itself
_PIXELS_AT_ONCE = 2500


@dataclass(frozen=True)
class CandidateSettings:
    """The constants of `background_samples` and `scene_states`."""

    max_components: int = 4  # of a pixel; 1 leaves nothing to choose
    least_sd: float = 2.0  # of a component, in levels
    still: float = 1.5  # multiple of the noise up to which all stir is equally still
    neighbourhood: int = 17  # pixels across the square whose median stir counts
    darkness: float = 0.5  # power of its brightness by which a dark sample's stir is divided
    stillness: float = 1.0  # cost of a component, for each unit of its log stir
    rarity: float = 0.1  # cost of a component, for each unit by which its log weight falls
    seam: float = 2.0  # cost of two neighbouring components that are never seen together
    outline: float = 2.0  # cost of two that have an object's outline between them
    contrast: float = 8.0  # levels: a step of colour that counts half in those two costs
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
    seen = ~np.isnan(frames[..., 0])
    if len(frames) < _FEWEST_FOR_A_MIXTURE:
        members = np.broadcast_to(np.arange(len(frames))[:, None, None], seen.shape)
    else:
        sd = max(settings.least_sd, rounding)
        # Where all samples are nearly one colour, it does not matter which are chosen.
        spans = np.fmax.reduce(frames, axis=0) - np.fmin.reduce(frames, axis=0)
        varied = brightness(spans) > 2.5 * settings.contrast
        members = np.zeros(seen.shape, np.int8)
        if varied.any():
            members[:, varied] = _memberships(
                frames[:, varied], sd, ("EII", "VII"), settings.max_components, criterion, n_jobs
            )
    members = np.where(seen, members, -1)
    owned = [members == k for k in range(max(members.max(), 0) + 1)]
    colours = [quantile(frames, 0.5, own, n_jobs) for own in owned]
    # Ground that shows only in glimpses is never still from one frame to the next, but it is
    # always the same when it does show.
    strays = np.full(stir.shape, 255, np.float32)
    for own, colour in zip(owned, colours, strict=True):
        np.copyto(strays, brightness(np.abs(frames - colour)), where=own & (own.sum(axis=0) >= 4))
    # The median ignores the thin band of change at the edge of a plain object.
    dark = np.nan_to_num(brightness(frames) / 128, nan=1).clip(0.25, 1) ** -settings.darkness
    around = [_medians(dark * each, settings.neighbourhood) for each in (stir, 2 * strays / noise)]
    costs = []
    for own in owned:
        unrest = np.log(np.fmax(quantile(np.minimum(*around), 0.2, own, n_jobs), settings.still))
        rarity = -np.log(np.maximum(own.mean(axis=0), 1e-9))
        cost = settings.stillness * unrest + settings.rarity * rarity
        costs.append(np.where(own.any(axis=0), cost, np.inf))
    weights = settings.contrast, settings.seam, settings.outline
    chosen = choose_components(members, np.stack(colours, 2), np.stack(costs, 2), *weights)
    return members == chosen, np.minimum(stir, around[1])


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
