"""From each pixel's evidence to the probability that it shows a moving object."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from mssr_stats.video.scene.images import regions_of
from mssr_stats.video.scene.light import match_light
from mssr_stats.video.segmentation.evidence import BackgroundModel, ModelSettings
from mssr_stats.video.segmentation.shadows import ShadowSettings, find_relit


@dataclass(frozen=True)
class MaskSettings:
    """The constants of `segment`. Evidence is in log odds of an object."""

    least: float = -1.75  # no pixel says less: one object pixel in six looks like the background
    most: float = 3.0  # and none says more: one background pixel in twenty does not
    relit: float = -1.0  # the evidence of a pixel in a shadow
    unseen: float = -0.5  # and of one that the frame or the background lacks
    coupling: float = 3.0  # the weight of the neighbours' opinion
    sweeps: int = 4  # of pooling with the neighbours
    strong: float = 10.0  # the most that a pixel adds to its region's evidence
    smallest: float = 25  # a region's least evidence, for each square of the pooling width
    fill_holes: bool = True
    sure: float = 0.9  # the probability given to a filled hole, and taken from a speck
    shadows: ShadowSettings | None = field(default_factory=ShadowSettings)
    model: ModelSettings = field(default_factory=ModelSettings)


def foreground_probability(
    model: BackgroundModel, frame: np.ndarray, settings: MaskSettings
) -> np.ndarray:
    """Return the probability (H, W) that each pixel of an aligned frame shows an object."""
    if not np.fmax.reduce(frame, axis=None) > np.fmin.reduce(frame, axis=None):  # a blank frame
        return np.zeros(frame.shape[:2], np.float32)
    frame = match_light(frame, model.plate, settings.model.occupancy.light)
    noise = model.noise(frame)
    evidence, misfit = model.score(frame, noise)
    changed = evidence > 0
    if changed.any() and settings.shadows:
        evidence[find_relit(model, frame, changed, noise, settings.shadows)] = settings.relit
    evidence[np.isnan(frame[..., 0] + model.plate[..., 0])] = settings.unseen
    width = float(np.clip(np.sqrt(evidence.size) / 140, 1, 3))
    probability = _pool(evidence.clip(settings.least, settings.most), width, settings)
    if probability.max() > 0.5:
        _drop_specks(probability, evidence.clip(0, settings.strong) * model.calm, width, settings)
        if settings.fill_holes:
            _fill_holes(probability, misfit / frame.shape[2], width, settings.sure)
    return probability


def _pool(log_odds: np.ndarray, width: float, settings: MaskSettings) -> np.ndarray:
    """Return the mean-field probabilities of an Ising prior with Gaussian neighbourhoods.

    s = tanh(log_odds / 2 + coupling * blur(s)), and the probability is (1 + s) / 2.
    """
    size = (2 * round(2.5 * width) + 1,) * 2
    spin = np.tanh(cv2.GaussianBlur(log_odds, size, width))
    for _ in range(settings.sweeps):
        around = cv2.GaussianBlur(spin, size, width)
        spin = np.tanh(cv2.addWeighted(log_odds, 0.5, around, settings.coupling, 0))
    return (1 + spin) / 2


def _drop_specks(
    probability: np.ndarray, evidence: np.ndarray, width: float, settings: MaskSettings
) -> None:
    """Clear the regions whose summed evidence is no more than a flutter of leaves gives."""
    mask = probability > 0.5
    count, labels = regions_of(mask)
    region = labels[mask]
    weak = np.bincount(region, evidence[mask], count) < settings.smallest * width**2
    probability[mask] *= np.where(weak[region], 1 - settings.sure, 1)


def _fill_holes(probability: np.ndarray, misfit: np.ndarray, width: float, sure: float) -> None:
    """Fill an object's holes, unless they are wide and match the background as well as it does."""
    mask = probability > 0.5
    outlines, family = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    for outline, parent in zip(outlines, family[0, :, 3] if outlines else (), strict=True):
        area = cv2.contourArea(outline)
        if parent < 0 or 2 * area > cv2.contourArea(outlines[parent]):
            continue
        x, y, across, down = cv2.boundingRect(outline)
        box = np.s_[y : y + down, x : x + across]
        hole = np.zeros((down, across), np.uint8)
        cv2.drawContours(hole, [outline], 0, 1, cv2.FILLED, offset=(-x, -y))
        inside = hole.view(bool) & ~mask[box]
        if area < (4 * width) ** 2 or np.median(misfit[box][inside]) > 1:
            probability[box][inside] = sure
