"""Find pixels that repeat another frame's, as codecs and frame-rate changes make them.

A repeat carries the same noise as its original, so counting it again would narrow the intervals
without adding any information.
"""

import cv2
import numpy as np

from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.runtime import checkpoint

_BLOCK = np.ones((5, 5), np.uint8)  # this many equal pixels are no accident of the noise
_REMEMBERED = 100  # the frames, besides the reference, that each one is compared with
_NEAR = (
    0.5  # two frames with their own noise differ by 1.4 noise deviations; a repeat by under this
)


def fresh_pixels(grey: np.ndarray, usable: np.ndarray, reference: int) -> np.ndarray:
    """Return `usable` without the pixels that repeat those of a frame nearer the reference.

    A whole frame is a repeat if it differs from another by much less than the noise. A block is one
    if it equals the same block of its neighbour or of the reference.
    """
    fresh, kept = usable.copy(), [reference]
    noise = noise_level(grey[reference], usable[reference])
    step = max(int(np.sqrt(grey[0].size / 4096)), 1)
    sketches, seen = grey[:, ::step, ::step], usable[:, ::step, ::step]
    for index in sorted(range(len(grey)), key=lambda t: abs(t - reference))[1:]:
        checkpoint()
        kept = kept[:1] + kept[1:][-_REMEMBERED:]
        both = seen[kept] & seen[index]
        gaps = ((sketches[kept] - sketches[index]) ** 2 * both).sum(axis=(1, 2))
        gaps = np.where(
            both.sum(axis=(1, 2)) > 0.9 * seen[index].sum(),
            gaps / max(seen[index].sum(), 1),
            np.inf,
        )
        twin = kept[int(gaps.argmin())]
        limit = (_NEAR * noise) ** 2
        if (
            gaps.min() <= limit
            and np.mean((grey[twin] - grey[index])[usable[twin] & usable[index]] ** 2) <= limit
        ):
            fresh[index] &= ~usable[twin]
            continue
        neighbour = index - 1 if index > reference else index + 1
        for other in {neighbour, reference}:
            same = (grey[other] == grey[index]) & usable[other]
            fresh[index] &= ~cv2.erode(same.view(np.uint8), _BLOCK).view(bool)
        kept.append(index)
    return fresh


def noise_level(image: np.ndarray, usable: np.ndarray) -> float:
    """Bound the noise of one frame from above, by the finest detail in its quietest parts."""
    second = np.array([1, -2, 1], np.float32) / np.sqrt(6, dtype=np.float32)
    clear = cv2.erode(usable.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    finest = np.where(clear, cv2.sepFilter2D(image, -1, second, second), 0)
    local = smooth(finest**2, 2.0)[clear] / smooth(clear.astype(np.float32), 2.0)[clear]
    # For pure noise, a fifth of such local means lie under 0.65 of its variance.
    return float(np.sqrt(np.quantile(local, 0.2) / 0.65)) if local.size else 0.0


def varying(image: np.ndarray) -> np.ndarray:
    """Say which pixels lie outside perfectly flat blocks, such as saturated ones."""
    return cv2.morphologyEx(image, cv2.MORPH_GRADIENT, _BLOCK) > 0
