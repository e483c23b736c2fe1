"""Estimate the width of the blur from the evidence, with the sharp image integrated out.

A blur's variance v multiplies the cosine of frequency w by exp(-v w^2 / 2), so the log evidence
has the slope

    -1/2 sum_w w^2 (energy_w - determined_w),

where energy is the cosine's share of mean' Q mean, and determined its share of gamma. Too wide a
blur forces the image to put more energy into fine detail than the prior expects. The paper's
M-step (Cristani et al., eqs. 25 to 28) lacks the second term, and so prefers no blur at all.

The evidence takes a scene of crisp steps for one with less blur. Such a scene shows its blur
directly, so the estimate is averaged with the width of its sharpest steps.

A codec's smoothing passes for blur too, but what it removed is gone, and undoing it sharpens only
its errors. So unless the residuals show a sensor's noise, its share is left in the image.
"""

from dataclasses import replace

import cv2
import numpy as np

from mssr_stats.frames.io.regions import Box, box_slices
from mssr_stats.superres.burst import Burst
from mssr_stats.superres.edge_prior import EdgePrior
from mssr_stats.superres.edge_width import step_width
from mssr_stats.superres.evidence import Fitter, Settings
from mssr_stats.superres.misfit import Misfit, measure_misfit
from mssr_stats.superres.solver import frequencies, to_cosines
from mssr_stats.superres.tiles import plan_tiles

_TYPICAL = 0.45  # coarse pixels: a sensor's own pixel gives 0.29, and a lens adds to it
_RANGE = (0.25, 4.0)
_SAFE = 0.38  # the blur that is undone in any frames, if they show as much
_CODEC = 0.8  # the most blur that a codec is taken to add
_PULL = 30.0  # towards the typical width, in determined values; it matters only without detail
_SAY_OF_STEPS = ((0.1, 0.4), (0.0, 0.5))  # their weight, by the share of edges that are clean steps
_PILOT = 288  # fine pixels on a side of the region that is used
_LOWEST = 0.4  # frequency times width; below it the spectrum tells of the scene, not the blur
_GAIN = 0.7  # of a step: less than 1, because the prior follows a round late


class _BlurFitter(Fitter):
    """A fit whose prior adapts to a posterior draw's slopes as well as the mean's.

    The mean alone is smoother than the scene, which would pass for a narrower blur.
    """

    unseen: np.ndarray | None = None  # the part of a draw that comes from the prior

    def adapted_prior(self) -> EdgePrior:
        push = self.prior.perturbation(np.random.default_rng(self.settings.seed + 1))
        start = np.zeros_like(push) if self.unseen is None else self.unseen
        self.unseen = self.system.solve(push, start, tolerance=0.1, limit=12)
        prior = EdgePrior.variational(self.image, self.unseen + self.responses[0])
        return replace(prior, strength=self.determined / (self.energy(prior) + 1e-9))

    def step(self) -> float:
        """Return the change in the log of the width that would bring the slope near zero."""
        rows, columns = frequencies(self.image.shape)
        squared = (rows**2 + columns**2) * (self.data.psf * self.data.scale) ** 2
        band = squared > _LOWEST**2
        energy = (to_cosines(self.image) * to_cosines(self.prior.precision(self.image)))[band]
        determined, squared = self.resolved()[band], squared[band]
        sums = np.array([[part.sum(), part @ squared] for part in (energy, determined)])
        count, excess = 0.0, 0.0
        if sums.min() > 0:
            count, excess = sums[1, 0], np.log(sums[0, 1] / sums[0, 0] * sums[1, 0] / sums[1, 1])
        pull = np.log(self.data.psf / _TYPICAL)
        return float(np.clip(-(_GAIN * count * excess + _PULL * pull) / (count + _PULL), -0.2, 0.2))


def estimate_psf(burst: Burst, scale: int, settings: Settings) -> tuple[float, Misfit]:
    """Return the blur to undo, in coarse pixels, and the misfit, from the most detailed region."""
    scale = min(max(scale, 2), 4)  # the width belongs to the camera, not to the output's grid
    tile = plan_tiles(_most_detailed(burst, _PILOT // scale), scale, 2 * _TYPICAL)[0]
    free = replace(settings, prior="edge", strength=None, length=None)
    fitter = _BlurFitter(burst.cut(tile, _TYPICAL).channels[0], free)
    steps = []
    for round_ in range(24):
        fitter.solve()
        steps.append(fitter.step() if round_ > 1 else 0.0)
        fitter.update()
        psf = float(np.clip(fitter.data.psf * np.exp(steps[-1]), *_RANGE))
        fitter.data = replace(fitter.data, psf=psf)
        if round_ > 4 and (max(np.abs(steps[-2:])) < 0.004 or psf in _RANGE):
            break
    width, clean = step_width(fitter.operator.blur(fitter.image), psf * scale)
    share = float(np.interp(clean, *_SAY_OF_STEPS))
    whole = psf ** (1 - share) * max(width / scale, _RANGE[0]) ** share
    if not settings.cautious:
        return whole, Misfit(0.0, 1.0)
    camera = min(whole, max(_SAFE**2, whole**2 - _CODEC**2) ** 0.5)
    misfit = measure_misfit(fitter, burst.motion.model == "flow")
    return whole + misfit.doubt * (camera - whole), misfit


def _most_detailed(burst: Burst, side: int) -> Box:
    """Return the square of the box in which the reference frame has most fine detail."""
    x0, y0, x1, y1 = burst.box
    width, height = min(side, x1 - x0), min(side, y1 - y0)
    grey = burst.units.standardise(burst.frames[burst.reference][box_slices(burst.box)])[0]
    usable = cv2.erode(burst.usable(burst.reference, burst.box).view(np.uint8), np.ones((3, 3)))
    totals = cv2.integral(np.where(usable, np.abs(cv2.Laplacian(grey, -1)), 0).astype(float))
    across = totals[:, width:] - totals[:, :-width]
    sums = across[height:] - across[:-height]
    y, x = np.unravel_index(sums.argmax(), sums.shape)
    return x0 + int(x), y0 + int(y), x0 + int(x) + width, y0 + int(y) + height
