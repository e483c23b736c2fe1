"""Non-uniform interpolation, the reconstruction step of Vandewalle et al. (2006)."""

import numpy as np
from scipy.interpolate import griddata

from mssr_stats.superres.classical.samples import fine_centres, merged
from mssr_stats.superres.imaging.observations import Estimate, Observations

KINDS = ("cubic", "linear")


def interpolation(data: Observations, kind: str = "cubic") -> Estimate:
    """Interpolate the registered samples over their Delaunay triangulation.

    Samples within one fine pixel are averaged first: a surface through two noisy values that
    nearly coincide would overshoot. The blur is not undone.
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be 'cubic' or 'linear'; got {kind!r}.")
    _, points, values = merged(data, data.scale)
    outside = data.enlarged()
    if len(points) < 3 or np.linalg.matrix_rank(points - points.mean(axis=0), tol=1e-3) < 2:
        return Estimate(outside, details={"Samples": len(points)})
    image = griddata(points, values, fine_centres(data), kind).reshape(data.fine_shape)
    return Estimate(np.where(np.isnan(image), outside, image), details={"Samples": len(points)})
