"""Test whether a fit's residuals are a sensor's noise, as the likelihood takes them to be.

A sensor's noise is white, and shows in the finest detail of every frame. A video codec's errors
are blotches that it copies from frame to frame, so the residuals are correlated in space and show
only part of them. A still-image codec strips each frame of its finest detail, so the frames differ
by more than that detail allows. Both remove weak texture, which the evidence takes for blur.
"""

from dataclasses import dataclass

import numpy as np

from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.superres.bayes.evidence import EvidenceMaximiser
from mssr_stats.superres.bayes.outliers import MEDIAN_SQUARE

_KEPT = 0.973  # the variance of a standard Gaussian within three deviations
_WINDOW = 1.0  # coarse pixels over which residuals are averaged
_DETAIL_WINDOW = 1.5  # likewise for squared slopes


@dataclass(frozen=True)
class Misfit:
    """How far the frames depart from the model.

    `doubt` runs from 0, where the residuals show white noise, to 1, where they rule it out or
    cannot tell. `inflation` is the factor by which they understate the errors.
    """

    doubt: float
    inflation: float


def measure_misfit(fitter: EvidenceMaximiser, flow: bool) -> Misfit:
    """Judge a settled fit by its residuals. `flow` says that its motion is dense."""
    if fitter.lone:
        return Misfit(1.0, 1.0)
    blotches = _smoothed_noise(fitter) / fitter.noise
    stripped = fitter.discount**-0.5
    tests = ((blotches, fitter.settings.blur.blotches), (stripped, fitter.settings.blur.stripped))
    doubt = 1.0 if flow else max(float(np.interp(ratio, span, (0, 1))) for ratio, span in tests)
    # One factor for the correlation in space, and as much again for that between frames, which
    # residuals cannot show. The discount has already paid for its part.
    inflation = (
        min(
            blotches**2 * (fitter.settings.blur.flow_inflation if flow else 1),
            fitter.settings.blur.most_inflation,
        )
        / stripped
    )
    return Misfit(doubt, max(inflation, 1.0) ** doubt)


def _smoothed_noise(fitter: EvidenceMaximiser) -> float:
    """Return the level of white noise that would leave such residuals, once they are smoothed.

    Only the more detailed half of the pixels counts, because the errors of a codec lie there.
    Residuals beyond three deviations, as at occlusions, are left out.
    """
    data, seen = fitter.data, fitter.seen
    residuals = (data.values - fitter.operator.forward(fitter.image)) * np.sqrt(data.weights)
    squares = np.stack([smooth(frame, _WINDOW) for frame in residuals])[seen] ** 2
    slopes = np.square(fitter.operator.gradient(fitter.image)).sum(axis=0)
    detail = np.stack([smooth(frame, _DETAIL_WINDOW) for frame in slopes])[seen]
    left = (1 - fitter.area / fitter.count) / (4 * np.pi * _WINDOW**2)  # by the fit and the window
    squares = squares[detail >= np.median(detail)]
    usual = squares[squares <= 3**2 * np.median(squares) / MEDIAN_SQUARE]
    return float(np.sqrt(usual.mean() / _KEPT / left))
