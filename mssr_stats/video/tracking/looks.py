"""What an object looks like, so that it is known again when it leaves a group."""

import cv2
import numpy as np

from mssr_stats.video.scene.levels import WHITE, Levels

_BINS = 6  # for each of three channels


class Looks:
    """Describes regions of one frame by the colours of their upper and lower halves."""

    def __init__(self, frame: np.ndarray, mask: np.ndarray, levels: Levels) -> None:
        self.frame, self.mask, self.levels = frame, mask.view(np.uint8), levels

    def of(self, box: np.ndarray) -> np.ndarray:
        """Return the roots of the shares of the colours in a box: a vector of length 1."""
        x0, y0, x1, y1 = box.astype(int)
        stride = 1 + max(x1 - x0, y1 - y0) // 64
        part = np.s_[y0:y1:stride, x0:x1:stride]
        colours = np.sqrt(self.levels(self.frame[part]).clip(0, WHITE) / (WHITE + 1))
        mask, d = np.ascontiguousarray(self.mask[part]), colours.shape[2]
        halves, bins = (
            np.s_[: len(mask) // 2 + 1, len(mask) // 2 :],
            [_BINS] * 3 if d == 3 else [16],
        )
        counts = np.ravel(
            [cv2.calcHist([colours[h]], range(d), mask[h], bins, [0, 1] * d) for h in halves]
        )
        return np.sqrt(counts / max(counts.sum(), 1))


def unlikeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return Hellinger's distance, from 0 to 1, between each two looks of two stacks."""
    return np.sqrt((1 - first @ second.T).clip(0))
