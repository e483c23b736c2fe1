"""The camera's blur in real footage, whose frames differ by more than noise.

There the evidence cannot tell a blurred camera from a soft scene, or from a codec's smoothing. But
the camera blurs everything, so the sharpest thing in any frame bounds its blur.
"""

import numpy as np

from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.frames.io.regions import box_slices
from mssr_stats.superres.bayes.edge_width import step_width
from mssr_stats.superres.bayes.settings import BayesSettings
from mssr_stats.superres.bayes.solver import frequencies, from_cosines, to_cosines
from mssr_stats.superres.imaging.burst import Burst
from mssr_stats.superres.imaging.operator import bicubic

_REGION, _FRAMES = 160, 5  # pixels on a side, and frames, that are measured
_BANDS = ((3.3, 0.5), (1.8, 0.4))  # centre and width in radians a pixel: the finest, and the middle
_ROUNDING = 0.02  # the variance, in squared levels, under which a band shows only rounding
_USUAL_STEP = 0.6  # pixels; the width about which steps' widths are looked for


def footage_psf(burst: Burst, levels: float, doubt: float, settings: BayesSettings) -> float:
    """Return the blur to undo. `levels` and `doubt` are those of `CodecErrors`.

    What a codec removed is gone, and undoing it would sharpen only its errors. So compressed frames
    are given a sharp camera's blur, unless all their steps are wide.
    """
    codec, window = settings.codec, box_slices(burst.most_detailed(_REGION))
    chosen = sorted(burst.used, key=lambda t: abs(t - burst.reference))[: 2 * _FRAMES]
    chosen = sorted(chosen)[:: -(-len(chosen) // _FRAMES)]
    frames = [levels * burst.units.standardise(burst.frames[t][window])[0] for t in chosen]
    usual = codec.psf
    if doubt < 1:
        usual += (1 - doubt) * (_uncompressed_psf(frames, settings) - usual)

    undone = np.inf
    for frame in frames:  # a smear of some frames is no blur of the camera
        grey = bicubic(frame, 2)
        width, clean = step_width(grey, 2 * codec.scene_softness, settings.blur)
        if width > 3 * codec.scene_softness:
            width, clean = step_width(grey, width, settings.blur)
        undone = min(undone, (width / 2) ** 2 - codec.scene_softness**2)
        if undone <= usual**2 or clean < settings.blur.step_weight[0][0]:
            return usual
    return float(np.sqrt(undone))


def _uncompressed_psf(frames: list[np.ndarray], settings: BayesSettings) -> float:
    """Return a blur that rises as the frames' sharpest texture and sharpest steps grow softer.

    Textures alone mislead in a scene of plain shapes, and steps alone in one of soft shadows. Steps
    that are wider than a usual camera makes them show a soft scene, which tells nothing. It gets a
    sharp camera's blur, the most that does no harm if the camera has only its pixels' own.
    """
    codec = settings.codec
    width = min(step_width(bicubic(f, 2), 2 * _USUAL_STEP, settings.blur)[0] / 2 for f in frames)
    fineness = max(_fineness(frame) for frame in frames)
    score = fineness - codec.sharpness_by_width * (width - settings.blur.typical)
    psf = float(np.interp(score, codec.sharpness, codec.uncompressed_psf))
    return float(np.interp(width, codec.soft_steps, (psf, min(psf, codec.psf))))


def _fineness(frame: np.ndarray) -> float:
    """Return the log size of the finest detail over the middling, where that is near its most."""
    cosines, radius = to_cosines(frame), np.hypot(*frequencies(frame.shape)).astype(np.float32)
    finest, middling = (
        smooth(from_cosines(cosines * np.exp(-(((radius - at) / width) ** 2) / 2)) ** 2, 4.0)
        for at, width in _BANDS
    )
    finest, middling = finest[::2, ::2] + _ROUNDING, middling[::2, ::2] + _ROUNDING
    ratios = np.log(finest / middling) / 2
    return float(np.quantile(ratios, 0.9, weights=np.sqrt(middling), method="inverted_cdf"))
