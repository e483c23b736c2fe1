"""Fuse the frames of one tile under the codec model, anchored on the reference frame.

A frame is y_t = A_t x + s + e_t. The error e_t is its own, with a variance that grows with its
quantiser, and s is the error that the codec copied into all frames along with the scene. So at a
place where the frames' own precisions are w_t, generalised least squares gives each

    w_t / (1 + var(s) sum_u w_u),

and no number of frames is worth more than 1 / var(s). A frame counts only where it agrees with the
reference, so where none does the result is the reference frame's own. Values are in 8-bit levels.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mssr_stats.frames.align import spline
from mssr_stats.frames.align.pyramids import smooth
from mssr_stats.superres.bayes.edge_prior import EdgePrior
from mssr_stats.superres.bayes.refinement import refined
from mssr_stats.superres.bayes.settings import BayesOptions, CodecSettings
from mssr_stats.superres.bayes.solver import GaussianSystem
from mssr_stats.superres.compressed.motion_blur import relative_blur, smear
from mssr_stats.superres.imaging.observations import Observations


@dataclass(frozen=True)
class Fusion:
    """A tile's brightness, as the frames and the edge prior give it.

    Attributes:
        data: The observations, with the refined motion and the reference frame's light and smear.
        agreement: Each one's agreement with the reference frame, from 0 to 1.
        trust: Each one's precision, times the square of `noise`.
        plain: The reference frame alone, interpolated.
        smeared: For each frame whose motion blur differs, the variance by which it is sharper.
        own_smear: The variance by which the reference is more smeared, on average over the frames.
    """

    data: Observations
    agreement: np.ndarray
    trust: np.ndarray
    image: np.ndarray
    plain: np.ndarray
    noise: float
    smeared: dict[int, float]
    own_smear: float

    def on_image(self, values: np.ndarray) -> np.ndarray:
        """Sum a value of each observation over the frames, at the image's coarse pixels."""
        return self.data.summed(values * self.data.weights)

    @cached_property
    def news(self) -> np.ndarray:
        """The frames' worth of observations between the reference's own, at each coarse pixel."""
        return self.on_image(self.trust * self.data.between_pixels()).clip(0)

    def overall(self) -> list[np.ndarray]:
        """Return the terms of a regression that are the same all over: noise, scale, and one."""
        terms = [np.log(self.noise / 4), 1 - 2 / max(self.data.scale, 2), 1]
        return list(np.array(terms, np.float32))


def fuse(
    data: Observations,
    quantisers: np.ndarray,
    noise: float,
    doubt: float,
    options: BayesOptions,
    start: np.ndarray | None = None,
) -> Fusion:
    """Weigh the frames, and then solve for the image, its edges and the motion in turn.

    `noise` and `doubt` are those of `CodecErrors`.
    """
    settings = options.settings.codec
    image, plain = data.enlarged(), data.interpolated()
    data, agreement, sharpness, smeared, own_smear = _compare(data, image, noise, doubt, settings)
    if not options.robust:
        agreement = np.ones_like(agreement)
    quality = (np.exp(np.log(quantisers).mean()) / quantisers) ** settings.weight_by_step
    own = agreement * (quality * sharpness).astype(np.float32)[:, None, None]
    total = spline.resample(data.summed(own * data.weights), data.positions)
    trust = own / (1 - settings.shared_error + settings.shared_error * total.clip(1))
    precisions = data.weights * trust / np.float32(noise**2)

    refinement = replace(options.settings, flow_window=settings.flow_window)
    image = image if start is None else start
    for done in range(settings.rounds if options.rounds is None else max(options.rounds, 1)):
        operator = data.operator(options.order)
        if done and options.refine and len(data.values) > 1:
            residuals, slopes = data.values - operator.forward(image), operator.gradient(image)
            moved = refined(data, options.refine, residuals, slopes, precisions, refinement)
            data = replace(data, positions=moved.positions)
            operator = data.operator(options.order)
        prior = edge_prior(image, noise, data.scale, settings)
        system = GaussianSystem(operator, precisions, prior)
        image = system.mean(data.values, image, settings.tolerance, 6 * max(data.scale, 2))
    return Fusion(data, agreement, trust, image, plain, noise, smeared, own_smear)


def edge_prior(image: np.ndarray, noise: float, scale: int, settings: CodecSettings) -> EdgePrior:
    """Return the edge prior around an image, which means the same on a grid of any scale.

    Its strength is fixed, because the evidence would take copied errors for detail.
    """
    pixel = 2 / max(scale, 2)  # the settings count in half pixels of the frames
    floor = (settings.slope_floor * noise * pixel) ** 2
    prior = EdgePrior.with_floor(image, settings.edge_window / pixel, floor)
    return replace(prior, strength=settings.strength * (2 / scale) ** 2)


def _compare(
    data: Observations, enlarged: np.ndarray, noise: float, doubt: float, settings: CodecSettings
) -> tuple[Observations, np.ndarray, np.ndarray, dict[int, float], float]:
    """Give each frame the reference's light and motion blur, and find where it then agrees.

    Also return each frame's weight for its sharpness, and `Fusion`'s `smeared` and `own_smear`.
    """
    expected, *slopes = spline.sample_with_gradient(
        spline.coefficients(enlarged), data.fine_positions
    )
    steepness = np.square(slopes).sum(axis=0) * data.scale**2
    values, agreement = data.values.copy(), np.ones_like(data.values)
    sharpness, smeared = np.ones(len(values)), {}
    sharper = [np.zeros((2, 2))]
    for t, (frame, aligned) in enumerate(zip(values, expected, strict=True)):
        if t == data.reference:
            continue
        seen = data.weights[t] > 0
        np.copyto(frame, aligned, where=~seen)
        frame -= _light(frame - aligned, seen, noise, settings)
        if blurs := relative_blur(frame, aligned, seen, settings):
            more, less = blurs
            # What the frame lacks is filled in from the reference, and so brings no news.
            frame[:] = smear(frame, less) + aligned - smear(aligned, more)
            sharpness[t] = 1 / (1 + settings.smear_cost * np.trace(more))
            smeared[t] = float(np.trace(less - more))
            sharper.append(less)
        agreement[t] = _agreement(frame - aligned, steepness[t], seen, noise, settings)
    # Where sharper frames show the reference to be smeared, its finest detail is the codec's.
    own_smear = np.sum(sharper, axis=0) / len(values)
    known = doubt * settings.smeared_noise * own_smear
    for frame, seen in zip(values, data.weights > 0, strict=True) if known.any() else ():
        finest = frame - smear(frame * seen, known) / smear(seen.astype("f4"), known).clip(0.05)
        errors = (settings.smeared_errors * noise) ** 2  # more is a sharp object's, and stays
        frame -= finest * errors / np.maximum(smooth(seen * finest**2, 2.0), errors)
    return replace(data, values=values), agreement, sharpness, smeared, float(np.trace(own_smear))


def _agreement(
    gap: np.ndarray, steepness: np.ndarray, seen: np.ndarray, noise: float, settings: CodecSettings
) -> np.ndarray:
    """Return from 0 to 1 how far a frame's difference from the reference is within the errors.

    Smoothing takes out most of the aliasing, which is the very thing that frames add. A slight
    difference shows only over a wide window, and a gross one must not spoil all of that window.
    """
    window, gross = settings.agreement_window, settings.gross_difference
    aliasing = settings.aliasing_shift**2 * smooth(steepness, window)
    squares = smooth(gap, 0.7) ** 2 / ((settings.agreement * noise) ** 2 + aliasing)
    wide = smooth(squares.clip(max=gross), window) / (smooth(seen.astype("f4"), window) + 1e-3)
    return 1 / (1 + wide**2 + (smooth(squares, 1.0) / gross) ** 2)


def _light(gap: np.ndarray, seen: np.ndarray, noise: float, settings: CodecSettings) -> np.ndarray:
    """Return the smooth part of a frame's difference from the reference, ignoring what moved."""
    light = np.full_like(gap, np.median(gap[seen]) if seen.any() else 0)
    weights = seen / (1 + smooth((gap - light) ** 2, 1.5) / (2 * noise) ** 2) ** 2
    near = [smooth(part, settings.light_window) for part in (weights * (gap - light), weights)]
    return light + near[0] / (near[1] + 0.05)
