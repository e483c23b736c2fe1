"""Two questions about each region in which two pictures (H, W, channels) differ."""

import cv2
import numpy as np

from mssr_stats.video.scene.images import brightness, disk


def shared_detail(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the correlation of the pictures' fine detail inside each labelled region.

    Light keeps the ground's texture, and an object hides it. The result is 0 for label 0.
    """
    inside = cv2.erode((labels > 0).view(np.uint8), disk(2)).view(bool)
    a, b = (
        np.nan_to_num(cv2.Laplacian(cv2.blur(brightness(each), (2, 2)), cv2.CV_32F)[inside])
        for each in (first, second)
    )
    region, count = labels[inside], labels.max() + 1
    ab, aa, bb = (np.bincount(region, product, count) for product in (a * b, a * a, b * b))
    return ab / (np.sqrt(aa * bb) + 1e-6)


def outline_ratio(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return how much more each region's rim stands out in the first picture than in the second.

    The picture in which it stands out holds an object there, and the other shows the ground. The
    result is 0 for label 0.
    """
    inside = labels > 0
    ground = ~inside & ~np.isnan(first[..., 0] + second[..., 0])
    rim = inside & cv2.dilate(ground.view(np.uint8), disk(2)).view(bool)
    shares = cv2.blur(ground.astype(np.float32), (7, 7))[rim, None] + 1e-6

    def steps(picture: np.ndarray) -> np.ndarray:
        beside = np.atleast_3d(cv2.blur(np.where(ground[..., None], picture, 0), (7, 7)))[rim]
        sizes = np.nan_to_num(np.linalg.norm(picture[rim] - beside / shares, axis=1))
        return np.bincount(labels[rim], sizes, labels.max() + 1)

    return steps(first) / (steps(second) + 1e-6)
