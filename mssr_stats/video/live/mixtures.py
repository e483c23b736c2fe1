"""Each pixel's mixture, learned one frame at a time and selected anew as it goes.

A colour that fits no component starts a new one. Every few frames a criterion compares the
pixel's mixture with the one that merges its two closest components, each with spherical and with
diagonal covariances. The comparison needs only the components' counts, means and variances, so no
history is kept. Colours are given along one axis of brightness and two of hue.

A component earns credit while its surroundings are still. The one with the most is the background,
and so is any other that keeps returning and has a fair share of that credit.
"""

from typing import NamedTuple

import numpy as np

from mssr_stats.criteria import complexity, scores
from mssr_stats.runtime import kernel

SLOTS = 4  # the most components of a pixel
COUNT, CREDIT, RETURNS, MEAN, VARIANCE, FIELDS = 0, 1, 2, 3, 6, 9
LATEST, SPHERICAL = 0, 1  # a pixel's notes: its last component, and its family


class LiveMixtureSettings(NamedTuple):
    """The constants of `update`. Colours are in levels, and evidence in log odds of an object."""

    memory: float = 500.0  # frames after which a sample's weight has fallen to 1 / e
    period: int = 16  # frames from one selection at a pixel to the next
    lag: float = 6.0  # by which a background may fall behind a gentle change
    first_sd: float = 7.0  # of a new component
    least_sd: float = 2.0  # of any component
    flicker: float = 0.03  # sd of the light, as a share of the brightness
    match: float = 5.0  # squared Mahalanobis distance a channel, within which a colour is learned
    returns: float = 3.0  # to a component, before it may be a second background
    fair_share: float = 0.2  # of the background's credit, which that second one needs
    held_back: float = 0.05  # the most credit that a frame gives to a part of an object
    faint: float = 0.8  # share of the usual light above which a change of light alone is no object
    deepest: float = 0.5  # and above which it may be a shadow
    shadow: float = 0.0  # the evidence of such a shadow, which leaves it to the neighbours


@kernel(fastmath={"contract", "arcp", "reassoc"})
def update(
    frame: np.ndarray,
    stillness: np.ndarray,
    covered: np.ndarray,
    drifting: np.ndarray,
    gains: np.ndarray,
    turn: int,
    criterion: int,
    sensitivity: float,
    settings: LiveMixtureSettings,
    state: np.ndarray,
    notes: np.ndarray,
    evidence: np.ndarray,
    misfit: np.ndarray,
) -> None:
    """Score a frame (H, W, channels) against the mixtures, and then learn from it.

    Args:
        stillness: The credit (H, W) that this frame gives.
        covered: True where an object was in the frame before.
        drifting: True where any change is the ground's own, which the background then follows.
        gains: The factor by which each pixel's light has changed.
        turn: The frame's number, which decides the rows that are selected anew.
        criterion: Its position in `CRITERIA`.
        state: The components (SLOTS, H, W, FIELDS), in falling order of credit.
        notes: Shape (H, W, 2).
        evidence, misfit: Filled with the log odds of an object, and the squared Mahalanobis
            distance a channel.
    """
    height, width, d = frame.shape
    merged, sharpness = np.zeros(FIELDS, np.float32), sensitivity**2
    for y in range(height):
        due = (y + turn) % settings.period == 0
        for x in range(width):
            evidence[y, x], misfit[y, x] = -0.5, 0.0
            light = frame[y, x, 0]
            if np.isnan(light):
                continue
            hue, tint = (
                (frame[y, x, 1], frame[y, x, 2]) if d == 3 else (np.float32(0), np.float32(0))
            )
            for k in range(SLOTS if gains[y, x] != 1.0 else 0):
                for c in range(3):
                    state[k, y, x, MEAN + c] *= gains[y, x]
            latest = notes[y, x, LATEST]
            if drifting[y, x] and state[latest, y, x, COUNT] > 0:
                for c, value in enumerate((light, hue, tint)):
                    error = value - state[latest, y, x, MEAN + c]
                    if settings.lag < abs(error) < 5 * settings.lag:
                        state[latest, y, x, MEAN + c] += error - np.sign(error) * settings.lag
            round_, nearest, least, odds, best = (
                notes[y, x, SPHERICAL],
                -1,
                settings.match * d,
                1e3,
                1e3,
            )
            for k in range(SLOTS):
                if state[k, y, x, COUNT] == 0:
                    break
                distance, volume = _distance(
                    state, k, y, x, d, round_, light, hue, tint, 1.0, settings
                )
                if distance < least:
                    nearest, least = k, distance
                if k == 0 or (
                    state[k, y, x, RETURNS] >= settings.returns
                    and state[k, y, x, CREDIT] >= settings.fair_share * state[0, y, x, CREDIT]
                ):
                    distance *= sharpness
                    best = min(best, distance)
                    if distance < 1.5 * d and nearest == k:  # plainly background: look no further
                        odds = -9.0
                        break
                    odds = min(odds, _log_odds(distance, volume, d))
            if state[0, y, x, COUNT] > 0:
                ratio = (light + 4) / (abs(state[0, y, x, MEAN]) + 4)
                if odds > -1 and settings.deepest < ratio < 1 / settings.faint:
                    distance, _ = _distance(
                        state, 0, y, x, d, round_, light, hue, tint, ratio, settings
                    )
                    if distance * sharpness < 3 * d:
                        faint = (1 - ratio) * sensitivity < 1 - settings.faint
                        odds = min(odds, -1.0 if faint and d == 3 else settings.shadow)
                evidence[y, x], misfit[y, x] = odds, best / d
            _learn(
                state,
                notes,
                y,
                x,
                nearest,
                light,
                hue,
                tint,
                stillness[y, x],
                covered[y, x],
                settings,
            )
            if due:
                _select(state, notes, y, x, d, criterion, settings, merged)


@kernel(inline="always")
def _distance(
    state: np.ndarray,
    k: int,
    y: int,
    x: int,
    d: int,
    spherical: bool,
    light: float,
    hue: float,
    tint: float,
    gain: float,
    settings: LiveMixtureSettings,
) -> tuple[float, float]:
    """Return the squared Mahalanobis distance to `gain` times a mean, and the determinant."""
    floor = settings.least_sd**2
    a, b, c = state[k, y, x, VARIANCE], state[k, y, x, VARIANCE + 1], state[k, y, x, VARIANCE + 2]
    if spherical and d == 3:
        a = b = c = (a + b + c) / 3
    a, b, c = a + floor + (settings.flicker * state[k, y, x, MEAN]) ** 2, b + floor, c + floor
    distance = (light - gain * state[k, y, x, MEAN]) ** 2 / a
    if d == 1:
        return distance, a
    distance += (hue - gain * state[k, y, x, MEAN + 1]) ** 2 / b
    return distance + (tint - gain * state[k, y, x, MEAN + 2]) ** 2 / c, a * b * c


@kernel(inline="always")
def _log_odds(distance: float, determinant: float, d: int) -> float:
    """Return the log of a uniform density over a Gaussian one, but no less than its tails allow."""
    if distance > 80:  # far enough for any variance
        return 20.0
    peak = (np.log(determinant) + d * np.log(2 * np.pi / 255**2)) / 2
    return distance / 2 + min(peak, -1.5 - d)


@kernel(inline="always")
def _learn(
    state: np.ndarray,
    notes: np.ndarray,
    y: int,
    x: int,
    k: int,
    light: float,
    hue: float,
    tint: float,
    credit: float,
    covered: bool,
    settings: LiveMixtureSettings,
) -> None:
    """Add a colour to component k. For k = -1 it replaces the component with the least credit."""
    if k < 0:
        k = 0
        while k < SLOTS - 1 and state[k, y, x, COUNT] > 0:
            k += 1
        state[k, y, x, COUNT] = state[k, y, x, CREDIT] = state[k, y, x, RETURNS] = 0
        for c, value in enumerate((light, hue, tint)):
            state[k, y, x, MEAN + c], state[k, y, x, VARIANCE + c] = value, settings.first_sd**2
    elif k != notes[y, x, LATEST]:
        state[k, y, x, RETURNS] += 1
    state[k, y, x, COUNT] += 1
    rate = np.float32(1) / (state[k, y, x, COUNT] + np.float32(1))
    for c, value in enumerate((light, hue, tint)):
        error = value - state[k, y, x, MEAN + c]
        state[k, y, x, MEAN + c] += rate * error
        state[k, y, x, VARIANCE + c] += rate * (error * error - state[k, y, x, VARIANCE + c])
    if covered and credit <= 1 and state[k, y, x, RETURNS] < settings.returns:
        credit = min(credit, settings.held_back)
    state[k, y, x, CREDIT] += credit
    while k and state[k, y, x, CREDIT] > state[k - 1, y, x, CREDIT]:
        for i in range(FIELDS):
            state[k, y, x, i], state[k - 1, y, x, i] = state[k - 1, y, x, i], state[k, y, x, i]
        k -= 1
    notes[y, x, LATEST] = k


@kernel
def _select(
    state: np.ndarray,
    notes: np.ndarray,
    y: int,
    x: int,
    d: int,
    criterion: int,
    settings: LiveMixtureSettings,
    merged: np.ndarray,
) -> None:
    """Forget a little, and keep the best of a pixel's candidate mixtures."""
    size, floor, kept = 0, settings.least_sd**2, 1 - settings.period / settings.memory
    while size < SLOTS and state[size, y, x, COUNT] > 0:
        for i in (COUNT, CREDIT, RETURNS):
            state[size, y, x, i] *= kept
        size += 1
    first, second, least = 0, 0, np.inf
    for j in range(1, size):
        for i in range(j):
            distance = 0.0
            for c in range(d):
                spread = state[i, y, x, VARIANCE + c] + state[j, y, x, VARIANCE + c] + floor
                distance += (state[i, y, x, MEAN + c] - state[j, y, x, MEAN + c]) ** 2 / spread
            if distance < least:
                first, second, least = i, j, distance
    round_, diagonal = _scores(state, y, x, size, -1, -1, merged, d, floor, criterion)
    if second:
        for i in (COUNT, CREDIT, RETURNS):
            merged[i] = state[first, y, x, i] + state[second, y, x, i]
        share = state[second, y, x, COUNT] / merged[COUNT]
        for c in range(3):
            gap = state[second, y, x, MEAN + c] - state[first, y, x, MEAN + c]
            own, other = state[first, y, x, VARIANCE + c], state[second, y, x, VARIANCE + c]
            merged[MEAN + c] = state[first, y, x, MEAN + c] + share * gap
            merged[VARIANCE + c] = own + share * (other - own + (1 - share) * gap**2)
        fewer = _scores(state, y, x, size, first, second, merged, d, floor, criterion)
        if min(fewer) <= min(round_, diagonal):
            round_, diagonal = fewer
            for i in range(FIELDS):
                state[first, y, x, i] = merged[i]
                for k in range(second, SLOTS):
                    state[k, y, x, i] = state[k + 1, y, x, i] if k + 1 < SLOTS else 0
    notes[y, x, SPHERICAL] = round_ <= diagonal


@kernel
def _scores(
    state: np.ndarray,
    y: int,
    x: int,
    size: int,
    first: int,
    second: int,
    merged: np.ndarray,
    d: int,
    floor: float,
    criterion: int,
) -> tuple[float, float]:
    """Return a criterion for spherical and for diagonal components, by their members' likelihood.

    `merged` stands in for the components `first` and `second`, unless those are -1. The complexity
    is that of the means' inverse information, which is diagonal with entries variance / count.
    """
    n = mixing = round_fit = diagonal_fit = round_logs = diagonal_logs = trace = 0.0
    for k in range(size):
        if k == second:
            continue
        count = max(merged[COUNT] if k == first else state[k, y, x, COUNT], 1.0)
        total, product = 0.0, 1.0
        for c in range(d):
            variance = (
                merged[VARIANCE + c] if k == first else state[k, y, x, VARIANCE + c]
            ) + floor
            total, product = total + variance, product * variance
        round_log, diagonal_log, log_count = d * np.log(total / d), np.log(product), np.log(count)
        n, mixing, trace = n + count, mixing + count * log_count, trace + total / count
        round_fit, diagonal_fit = round_fit + count * round_log, diagonal_fit + count * diagonal_log
        round_logs += round_log - d * log_count
        diagonal_logs += diagonal_log - d * log_count
    k = size - (second >= 0)
    mixing -= n * np.log(n)
    round_c1, diagonal_c1 = (
        complexity(k * d, trace, round_logs),
        complexity(k * d, trace, diagonal_logs),
    )
    return (
        scores(mixing - round_fit / 2, k * (d + 2) - 1, n, round_c1, 0.0)[criterion],
        scores(mixing - diagonal_fit / 2, k * (2 * d + 1) - 1, n, diagonal_c1, 0.0)[criterion],
    )
