"""The marks that a codec leaves in a frame's pixels: a decoder's levels, and a quantiser's blocks.

Codecs store brightness in whole levels, and conversion to RGB only rounds it again. So a decoded
frame's colours lie near planes of whole brightness, which other pictures' colours ignore. Fast
decoders round more, but they give both pixels of a pair the same hue. Grey is stretched from 220
levels to 256, which skips a level in seven.
"""

import numpy as np
from scipy import fft

from mssr_stats.superres.bayes.settings import CodecSettings

_BLOCK = 8  # pixels on a side of the blocks of JPEG and its relatives
_FEWEST_BLOCKS = 16
_LUMAS = np.array([[0.299, 0.587, 0.114], [0.2126, 0.7152, 0.0722], [0.2627, 0.678, 0.0593]])
_VIDEO_RANGE = 219 / 255  # brightness is stored from 16 to 235, or else from 0 to 255
_MOST_PIXELS = 30_000
# The mean phase of brightness has a length of about 0.5 in decoded frames. Otherwise its root mean
# square is one over the root of the number of hues, so 0.1 with the fewest.
_FEWEST_HUES, _ALIGNED = 100, 0.25


def are_whole(levels: np.ndarray) -> bool:
    """Say whether values are whole 8-bit levels."""
    return bool(np.abs(levels - np.rint(levels)).mean() < 0.1)


def came_from_decoder(frame: np.ndarray, usable: np.ndarray) -> bool | None:
    """Say whether a frame (H, W, channels) in 8-bit levels is a decoder's; None if it cannot tell.

    Only colour can show that it is not.

    >>> rng, usable = np.random.default_rng(0), np.ones((70, 70), bool)
    >>> came_from_decoder(rng.integers(1, 255, (70, 70, 3)), usable)
    False
    >>> came_from_decoder(np.rint(rng.integers(0, 220, (70, 70, 1)) * 255 / 219), usable)
    True
    """
    if _pairs_share_hues(frame, usable):
        return True
    pixels = frame[usable]
    pixels = pixels[:: len(pixels) // _MOST_PIXELS + 1]
    pixels = pixels[((pixels > 0) & (pixels < 255)).all(axis=1)]  # clipping moves a colour
    if not len(pixels):
        return None
    green = pixels[:, pixels.shape[1] // 2]
    if are_whole(green) and _skips_levels(np.rint(green).astype(int)):
        return True
    # Pixels of one hue share their phase at full range, so each hue counts once.
    hues = np.rint(pixels - green[:, None]) @ 512.0 ** np.arange(pixels.shape[1])
    _, hue, counts = np.unique(hues, return_inverse=True, return_counts=True)
    if len(counts) < _FEWEST_HUES:
        return True if abs(np.exp(2j * np.pi * _VIDEO_RANGE * green).mean()) > _ALIGNED else None
    lumas = np.vstack([_LUMAS, _LUMAS[:, ::-1]])  # OpenCV's frames are BGR
    phases = np.exp(2j * np.pi * (pixels @ np.vstack([lumas, _VIDEO_RANGE * lumas]).T))
    return bool(np.abs(np.average(phases, axis=0, weights=1 / counts[hue])).max() > _ALIGNED)


def _pairs_share_hues(frame: np.ndarray, usable: np.ndarray) -> bool:
    """Say whether hues change after every second column far more often than after the others."""
    unclipped = usable & ((frame > 0) & (frame < 255)).all(axis=2)
    changes = np.abs(np.diff(frame - frame[..., :1], axis=1)).max(axis=2) > 0.5
    changes &= unclipped[:, 1:] & unclipped[:, :-1]
    fewer, more = sorted(np.count_nonzero(changes[:, start::2]) for start in (0, 1))
    return bool(more > 4 * fewer + 20)


def _skips_levels(values: np.ndarray) -> bool:
    """Say whether some level is missing between two that are too common for that to be chance."""
    counts = np.bincount(values, minlength=256)
    return bool(np.any((counts[1:-1] == 0) & (np.minimum(counts[:-2], counts[2:]) >= 12)))


def block_quantiser(grey: np.ndarray, settings: CodecSettings) -> float | None:
    """Return the quantiser step that a frame's 8 x 8 blocks show, or None if they show none.

    A quantiser sends every cosine under half its step to zero. So blocks on the codec's grid have
    more zeros than blocks off it, and the excess of small cosines ends at about half the step.
    """
    middle = tuple(slice(max(size // 2 - 96, 0), size // 2 + 96) for size in grey.shape)
    part = grey[middle].astype(np.float32)
    rows, columns = ((size - _BLOCK + 1) // _BLOCK for size in part.shape)
    if min(rows, columns) < 1 or rows * columns < _FEWEST_BLOCKS:
        return None
    basis = fft.dct(np.eye(_BLOCK, dtype=np.float32), norm="ortho", axis=0)
    fine = np.add.outer(range(_BLOCK), range(_BLOCK)) >= 3
    windows = np.lib.stride_tricks.sliding_window_view(part, (_BLOCK, _BLOCK))

    def cosines(top: int, left: int) -> np.ndarray:
        blocks = windows[top::_BLOCK, left::_BLOCK][:rows, :columns]
        return np.abs(basis @ blocks @ basis.T)[..., fine]

    zeros = np.array([np.mean(cosines(*at) < 1) for at in np.ndindex(_BLOCK, _BLOCK)])
    if zeros.max() - np.median(zeros) < settings.block_excess * (1 - np.median(zeros)) + 0.02:
        return None
    top, left = divmod(int(zeros.argmax()), _BLOCK)
    limits = np.geomspace(1, 64, 25)
    on, off = (
        np.searchsorted(np.sort(cosines((top + k) % _BLOCK, (left + k) % _BLOCK), None), limits)
        for k in (0, 3)
    )
    excess = on - off
    return 2 * float(limits[excess >= 0.1 * excess.max()].max())
