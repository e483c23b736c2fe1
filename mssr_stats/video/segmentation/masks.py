"""From each pixel's evidence to the probability that it shows a moving object."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from mssr_stats.video.background.model import BackgroundModel, ModelSettings
from mssr_stats.video.scene.images import brightness, disk, is_blank
from mssr_stats.video.segmentation.shadows import ShadowSettings, find_relit


@dataclass(frozen=True)
class PoolingSettings:
    """The constants of `pool_evidence`. Evidence is in log odds of an object."""

    least: float = -1.75  # no pixel says less: one object pixel in six looks like the background
    most: float = 3.0  # and none says more: one background pixel in twenty does not
    coupling: float = 3.0  # the weight of the neighbours' opinion
    sweeps: int = 5  # of pooling with the neighbours
    fill_holes: bool = True


@dataclass(frozen=True)
class SegmentSettings:
    """The constants of `segment`, stage by stage. Evidence is in log odds of an object."""

    play: bool = True  # an aligned frame may still be off by a pixel
    rim: float = 0.65  # share of the contrast beside it that a pixel on an object's rim must have
    patches: int = 5  # pixels across a patch that may be in another state of the scene; 0: none
    relit: float = -1.0  # the evidence of a pixel in a shadow
    unseen: float = -0.5  # and of one that the frame or the background lacks
    model: ModelSettings = field(default_factory=ModelSettings)
    shadows: ShadowSettings | None = field(default_factory=ShadowSettings)
    pooling: PoolingSettings = field(default_factory=PoolingSettings)


def object_probability(
    model: BackgroundModel,
    frame: np.ndarray,
    still: np.ndarray,
    moved: bool,
    sensitivity: float,
    settings: SegmentSettings,
) -> np.ndarray:
    """Return the probability (H, W) that each pixel of a frame on the canvas shows an object.

    `still` marks, on a small copy, where nothing stirs, and `moved` says that it was aligned.
    """
    if is_blank(frame):
        return np.zeros(frame.shape[:2], np.float32)
    frame, plate = model.expect(frame, still)
    if settings.patches and len(model.plates) > 1:
        plate = model.patchily_lit(frame, plate, settings.patches)
    if moved and settings.play:
        plate = _shifted_towards(frame, plate)
    evidence, misfit = model.score(frame, plate, sensitivity)
    changed = evidence > 0
    if settings.shadows and changed.any():
        relit = find_relit(model, frame, plate, changed, sensitivity, settings.shadows)
        evidence[relit] = settings.relit
    evidence[np.isnan(frame[..., 0] + plate[..., 0])] = settings.unseen
    probability = pool_evidence(evidence, misfit / frame.shape[2], settings.pooling)
    for _ in range(1 + moved):  # aligning a frame blurs it further
        _trim_rims(probability, frame, plate, settings.rim)
    return probability


def _trim_rims(probability: np.ndarray, frame: np.ndarray, plate: np.ndarray, least: float) -> None:
    """Clear the outermost pixels that show mostly ground, with a blur of the object beside them."""
    x, y, width, height = cv2.boundingRect((probability > 0.5).view(np.uint8))
    if not width:
        return
    box = np.s_[max(y - 1, 0) : y + height + 1, max(x - 1, 0) : x + width + 1]
    mask = (probability[box] > 0.5).view(np.uint8)
    squares = np.fmax(brightness(np.square(frame[box] - plate[box])), 0)
    mixed = (mask > cv2.erode(mask, disk(1))) & (squares < least**2 * cv2.dilate(squares, disk(2)))
    probability[box][mixed] *= 0.4


def _shifted_towards(frame: np.ndarray, plate: np.ndarray) -> np.ndarray:
    """Return the plate's values nearest to the frame's, if it may be off by a pixel."""
    low, high = (np.atleast_3d(extreme(plate, disk(1))) for extreme in (cv2.erode, cv2.dilate))
    return np.where(np.isnan(plate), plate, np.minimum(np.maximum(frame, low), high))


def pool_evidence(
    evidence: np.ndarray, misfit: np.ndarray, settings: PoolingSettings
) -> np.ndarray:
    """Return the mean-field probabilities of an Ising prior with Gaussian neighbourhoods.

    s = tanh(evidence / 2 + coupling * blur(s)), and the probability is (1 + s) / 2.

    Holes are then filled. `misfit` is the squared Mahalanobis distance for each channel.
    """
    width = float(np.clip(np.sqrt(evidence.size) / 140, 1, 3))
    size, log_odds = (2 * round(2.5 * width) + 1,) * 2, evidence.clip(settings.least, settings.most)
    spin = np.tanh(cv2.GaussianBlur(log_odds, size, width))
    for _ in range(settings.sweeps):
        around = cv2.GaussianBlur(spin, size, width)
        spin = np.tanh(cv2.addWeighted(log_odds, 0.5, around, settings.coupling, 0))
    probability = (1 + spin) / 2
    if settings.fill_holes:
        _fill_holes(probability, misfit, width)
    return probability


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
            probability[box][inside] = 0.9
