"""Which samples of each pixel show the background.

A pixel's selected components are the candidates. The background is the one that is still while it
is seen and that continues its neighbours, however seldom that is. The evidence is regional, so all
of this runs on a small copy of the frames.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import cv2
import numpy as np

from mssr_stats.mixture.search.small_tables import select_many
from mssr_stats.runtime import checkpoint, thread_map
from mssr_stats.video.background.continuity import choose_components
from mssr_stats.video.scene.images import brightness, disk, is_blank, quantile, regions_of
from mssr_stats.video.scene.levels import spread
from mssr_stats.video.scene.light import LightSettings, fit_exposure, match_light
from mssr_stats.video.scene.stillness import find_steps, light_steps, stir_of

NO_BACKGROUND = (
    "The frames show no lasting background: most of the picture keeps changing. Objects may fill "
    "the view throughout, or the camera may move in a way that cannot be followed. Choose a longer "
    "span, or a region (roi) in which the ground shows."
)
_FEWEST_FOR_A_MIXTURE = 8  # with fewer frames, each sample is a candidate by itself
_PIXELS_AT_ONCE = 2500


@dataclass(frozen=True)
class OccupancySettings:
    """The constants of `find_occupancy`. Lengths are in pixels of the small copy."""

    pixels: int = 16_000  # in the small copy of the frames
    even_frames: int = 48  # spread evenly over the clip, to which the mixtures are fitted
    still_frames: int = 16  # further frames, each the stillest of its stretch of the clip
    max_components: int = 4  # of a pixel; 1 leaves nothing to choose
    least_sd: float = 2.0  # of a component, in levels
    still: float = 1.5  # multiple of the noise up to which all stir is equally still
    neighbourhood: int = 17  # pixels across the square whose median stir counts
    stillness: float = 1.0  # cost of a component, for each unit of its log stir
    rarity: float = 0.1  # cost of a component, for each unit by which its log weight falls
    seam: float = 2.0  # cost of two neighbouring components that are never seen together
    outline: float = 2.0  # cost of two that have an object's outline between them
    contrast: float = 8.0  # levels: a step of colour that counts half in those two costs
    quiet_share: float = 0.05  # of the frames, in which a place shows its usual residual
    changed: float = 4.0  # multiple of that residual at which a sample is not background
    margin: int = 2  # around a changed region, whose samples are not clean either
    returns: float = 4  # to one colour, that make it a state of the background; inf: never
    rounds: int = 2  # of measuring the usual residual and finding the clean samples
    crowded: float = 0.4  # share of the time for which objects surround the middle of a crowd
    slack: float = 0.4  # share of a change of light by which a pixel may depart from it
    drift: float = 3.0  # levels a frame, beyond the noise: no object makes a slower change
    relighting: float = 5.0  # multiple of a change of the whole picture that a sunlit wall may make
    hidden: float = 0.5  # share of the picture that never settles, if there is no background
    max_states: int = 6  # of the whole scene, each with a picture of its own
    state_sd: float = 1.5  # least sd of a state, in levels at the average pixel
    state_frames: int = 4  # the fewest frames that make a state
    light: LightSettings = field(default_factory=LightSettings)

    def factor(self, shape: tuple[int, ...]) -> int:
        """Return the factor by which frames of this shape are shrunk."""
        return max(1, round(np.sqrt(shape[0] * shape[1] / self.pixels)))


@dataclass
class Occupancy:
    """What the small copy of a clip says of its background.

    Attributes:
        chosen: The positions of the n frames that were judged.
        clean: True where one of their samples shows the background. Shape (n, h, w).
        states: Each one's state of the scene, such as sun or cloud; 0 is the commonest. Shape (n,).
        still: True where a sample, of any frame, is as still as its place gets. Shape (T, h, w).
        groundless: Most of the picture shows no lasting background.
    """

    chosen: np.ndarray
    clean: np.ndarray
    states: np.ndarray
    still: np.ndarray
    groundless: bool


def find_occupancy(
    frames: np.ndarray, rounding: float, criterion: str, settings: OccupancySettings, n_jobs: int
) -> Occupancy:
    """Find the clean samples of aligned frames (T, h, w, channels), in levels, NaN where missing.

    `rounding` is the recording step in levels, and `criterion` selects the mixtures.
    """
    steps, noise = find_steps(frames, rounding)
    stir = stir_of(steps)[: len(frames)] / noise
    still = stir < settings.light.still * quantile(stir, 0.05, None, n_jobs).clip(1, 2)
    unrest = np.log1p(stir[:, ::4, ::4]).mean(axis=(1, 2))
    blank = np.array([is_blank(frame) for frame in frames])
    usable = np.flatnonzero(~blank | blank.all())
    stretches = np.array_split(usable, min(settings.still_frames, len(usable)))
    stillest = [stretch[unrest[stretch].argmin()] for stretch in stretches if len(stretch)]
    chosen = np.union1d(usable[spread(len(usable), settings.even_frames)], stillest)
    raw, stir = frames[chosen].astype(np.float32), stir[chosen]

    def under_light_of(picture: np.ndarray) -> np.ndarray:
        pairs = zip(raw, still[chosen], strict=True)
        return np.stack(
            thread_map(lambda p: match_light(p[0], picture, p[1], light), pairs, n_jobs)
        )

    light = settings.light
    levelled = under_light_of(raw[unrest[chosen].argmin()])
    background = _background_samples(levelled, stir, rounding, criterion, settings, n_jobs)

    # A component may be broad, so the picture is taken from its quietest samples.
    wide = _pool(stir, int(np.sqrt(stir[0].size) / 8) | 1)
    background &= wide <= 2 * np.fmax(quantile(wide, 0, background, n_jobs), 1)
    plate, unlit = (quantile(each, 0.5, background, n_jobs) for each in (levelled, raw))
    matched = under_light_of(plate)
    errors = _least_errors(matched - plate, raw - unlit)
    slack = settings.slack * np.fmax(brightness(np.abs(matched - plate - raw + unlit)), 0)
    relighting = settings.relighting * light_steps(frames) * ~(blank[1:] | blank[:-1])
    drift = noise + settings.drift + relighting
    spells = _spells(steps[: len(drift)] > drift[:, None, None], chosen)
    clean = _clean_samples(errors, slack, wide, spells, background, rounding, settings)

    exposures = [fit_exposure(f, plate, s, light) for f, s in zip(raw, still[chosen], strict=True)]
    pictures = np.where(
        clean[..., None], raw, [gain * plate + offset for gain, offset in exposures]
    )
    states = _states(brightness(pictures), criterion, settings)
    return Occupancy(
        chosen, clean, states, still, _hidden(errors, clean, raw, noise) > settings.hidden
    )


def _spells(abrupt: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Count the abrupt changes near each pixel before each chosen frame, shape (n, h, w).

    Samples with equal counts lie in one spell, in which nothing came or went.
    """
    near = [cv2.dilate(each.view(np.uint8), disk(4)) for each in abrupt]
    return np.cumsum([np.zeros(abrupt.shape[1:], np.uint8), *near], axis=0, dtype=np.int16)[chosen]


def _background_samples(
    frames: np.ndarray,
    stir: np.ndarray,
    rounding: float,
    criterion: str,
    settings: OccupancySettings,
    n_jobs: int,
) -> np.ndarray:
    """Select each pixel's mixture, and return the samples (n, h, w) of its background component."""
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
    # The median ignores the thin band of change at the edge of a plain object.
    codes = (32 * np.log1p(stir.clip(0))).clip(0, 255).astype(np.uint8)
    stir = np.expm1(np.stack([cv2.medianBlur(each, settings.neighbourhood) for each in codes]) / 32)
    colours, costs = [], []
    for k in range(max(members.max(), 0) + 1):
        own = members == k
        colours.append(quantile(frames, 0.5, own, n_jobs))
        unrest = np.log(np.fmax(quantile(stir, 0.2, own, n_jobs), settings.still))
        rarity = -np.log(np.maximum(own.mean(axis=0), 1e-9))
        cost = settings.stillness * unrest + settings.rarity * rarity
        costs.append(np.where(own.any(axis=0), cost, np.inf))
    weights = settings.contrast, settings.seam, settings.outline
    return members == choose_components(members, np.stack(colours, 2), np.stack(costs, 2), *weights)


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


def _states(pictures: np.ndarray, criterion: str, settings: OccupancySettings) -> np.ndarray:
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


def _least_errors(lit: np.ndarray, unlit: np.ndarray) -> np.ndarray:
    """Return the residuals if each pixel follows the frame's light as far as suits it.

    When a cloud darkens the ground, the sky stays as it was. `lit` are the residuals of pixels
    that follow the light fully, and `unlit` of those that do not follow it at all.
    """
    way = lit - unlit
    share = -brightness(unlit * way) / (brightness(way * way) + 1e-3)
    return unlit + share.clip(0, 1.3)[..., None] * way


def _clean_samples(
    errors: np.ndarray,
    slack: np.ndarray,
    stir: np.ndarray,
    spells: np.ndarray,
    likeliest: np.ndarray,
    rounding: float,
    settings: OccupancySettings,
) -> np.ndarray:
    """Return the samples outside the compact regions that differ by much more than usual.

    Where that leaves none, the `likeliest` samples are returned.
    """
    seen = ~np.isnan(errors[..., 0])
    sizes = np.fmax(brightness(np.abs(errors)), 0)
    pooled = _pool(sizes, 3)
    around = np.log(_pool(sizes, int(np.sqrt(sizes[0].size) / 8) | 1).clip(0) + 1) + np.log(
        stir.clip(0) + 1
    )
    clean = seen & (around <= quantile(around, settings.quiet_share, seen))
    for turn in range(settings.rounds):
        checkpoint()
        usual = cv2.blur(np.fmax(quantile(pooled, 0.5, clean), 0), (3, 3))
        typical = max(float(np.median(usual)), rounding / 2, 0.5)
        if turn:
            usual[_crowded(usual > 3 * typical, (seen & ~clean).mean(axis=0), settings.crowded)] = (
                typical
            )
        tolerance = settings.changed * np.maximum(usual, typical)
        excess = pooled / (tolerance + slack)
        changed = np.stack([_regions(each, settings.changed) for each in excess]) & seen
        changed &= ~_recurring(errors, changed, tolerance, settings.returns)
        clean = seen & (
            np.stack([cv2.dilate(c.view("u1"), disk(settings.margin)) for c in changed]) == 0
        )
        for order in (range(len(clean)), range(len(clean))[::-1]):
            for last, this in pairwise(order):
                clean[this] |= clean[last] & (spells[this] == spells[last])
        clean = np.where(clean.any(axis=0), clean, likeliest)
    return clean | ~seen


def _crowded(restless: np.ndarray, occupied: np.ndarray, least: float) -> np.ndarray:
    """Return the restless regions around which the share `occupied` is above `least`.

    They are the middle of a crowd, and not a tree or water, which lie among clean ground.
    """
    count, labels = regions_of(restless)
    near = cv2.dilate(labels.astype(np.float32), disk(3)).astype(int)[~restless]
    return restless & (np.bincount(near, occupied[~restless] - least, count) > 0)[labels]


def _hidden(errors: np.ndarray, clean: np.ndarray, frames: np.ndarray, noise: float) -> float:
    """Return the share of the picture whose broad features never settle.

    Noise and ripples average out over a few pixels. Where what is left is still a good part of the
    frames' own contrast, even the clean samples do not show one picture.
    """
    broad = np.abs(_pool(np.nan_to_num(brightness(errors)), 7))
    usual = quantile(broad, 0.5, clean & ~np.isnan(errors[..., 0]))
    pictures = _pool(np.nan_to_num(brightness(frames[::4])), 7)
    contrast = np.abs(pictures - pictures.mean(axis=(1, 2), keepdims=True)).mean()
    return float(np.sum(usual > max(0.3 * contrast, noise, 4)) / np.sum(usual >= 0).clip(1))


def _pool(maps: np.ndarray, width: int) -> np.ndarray:
    return np.stack([cv2.blur(image, (width, width)) for image in maps])


def _regions(excess: np.ndarray, multiple: float) -> np.ndarray:
    """Return the compact regions where `excess` is over 1, or more in a frame that is noisier."""
    noise = np.clip(multiple * float(np.quantile(excess[::4, ::4], 0.1)), 1, 2)
    above = cv2.morphologyEx((excess > noise).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), "u1"))
    return cv2.morphologyEx(above, cv2.MORPH_CLOSE, disk(1)).view(bool)


def _recurring(
    frames: np.ndarray, changed: np.ndarray, tolerance: np.ndarray, returns: float
) -> np.ndarray:
    """Return the changed samples that are a second state of the background.

    The state must come back several times, in one colour, and mostly all at once: a stream of
    like objects also comes back, but fills only a part of its lane at a time.
    """
    recurring = np.zeros_like(changed)
    restless = (changed[1:] & ~changed[:-1]).sum(axis=0) + changed[0] >= returns
    if not restless.any():
        return recurring
    samples, active = frames[:, restless], changed[:, restless]
    state = quantile(samples[:, None], 0.5, active[:, None])[0]
    same = active & (brightness(np.abs(samples - state)) < 2 * tolerance[restless])
    count, labels = regions_of(restless)
    region = labels[restless]
    lit, alike = (
        np.stack([np.bincount(region, row, count) for row in on]) for on in (active, same)
    )
    area, total = np.bincount(region, minlength=count), lit.sum(axis=0)
    in_place = (3 * (lit**2).sum(axis=0) > area * total) & (2 * alike.sum(axis=0) > total)
    recurring[:, restless] = same & in_place[region]
    return recurring
