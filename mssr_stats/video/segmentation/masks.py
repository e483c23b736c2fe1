"""From each pixel's evidence to the probability that it shows a moving object."""

import cv2
import numpy as np

from mssr_stats.video.background.images import regions_of
from mssr_stats.video.background.light import match_light
from mssr_stats.video.segmentation.scene import Scene
from mssr_stats.video.segmentation.shadows import find_relit

# No pixel is trusted beyond these log odds: one object pixel in six looks like the background,
# and one background pixel in twenty does not.
_LEAST, _MOST = -1.75, 3.0
_RELIT, _UNSEEN = -1.0, -0.5
_COUPLING = 3.0
_SWEEPS = 4
_STRONG = 10.0
_SMALLEST = 25  # of the strongest pixels, in each square of the pooling width
_SURE = 0.9


def foreground_probability(scene: Scene, frame: np.ndarray) -> np.ndarray:
    """Return the probability (H, W) that each pixel of an aligned frame shows an object."""
    if not np.fmax.reduce(frame, axis=None) > np.fmin.reduce(frame, axis=None):  # a blank frame
        return np.zeros(frame.shape[:2], np.float32)
    frame = match_light(frame, scene.plate)
    noise = scene.noise(frame)
    evidence, misfit = scene.score(frame, noise)
    changed = evidence > 0
    if changed.any():
        evidence[find_relit(scene, frame, changed, noise)] = _RELIT
    evidence[np.isnan(frame[..., 0] + scene.plate[..., 0])] = _UNSEEN
    width = float(np.clip(np.sqrt(evidence.size) / 140, 1, 3))
    probability = _pool(evidence.clip(_LEAST, _MOST), width)
    if probability.max() > 0.5:
        _drop_specks(probability, evidence.clip(0, _STRONG) * scene.calm, width)
        _fill_holes(probability, misfit / frame.shape[2], width)
    return probability


def _pool(log_odds: np.ndarray, width: float) -> np.ndarray:
    """Return the mean-field probabilities of an Ising prior with Gaussian neighbourhoods.

    s = tanh(log_odds / 2 + coupling * blur(s)), and the probability is (1 + s) / 2.
    """
    size = (2 * round(2.5 * width) + 1,) * 2
    spin = np.tanh(cv2.GaussianBlur(log_odds, size, width))
    for _ in range(_SWEEPS):
        field = cv2.addWeighted(log_odds, 0.5, cv2.GaussianBlur(spin, size, width), _COUPLING, 0)
        spin = np.tanh(field)
    return (1 + spin) / 2


def _drop_specks(probability: np.ndarray, evidence: np.ndarray, width: float) -> None:
    """Clear the regions whose summed evidence is no more than a flutter of leaves gives."""
    mask = probability > 0.5
    count, labels = regions_of(mask)
    region = labels[mask]
    weak = np.bincount(region, evidence[mask], count) < _SMALLEST * width**2
    probability[mask] *= np.where(weak[region], 1 - _SURE, 1)


def _fill_holes(probability: np.ndarray, misfit: np.ndarray, width: float) -> None:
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
            probability[box][inside] = _SURE
