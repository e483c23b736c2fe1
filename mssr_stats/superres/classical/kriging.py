"""Super-resolution by ordinary Kriging (the dissertation's eqs. 5.10 to 5.15)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mssr_stats.geostat import krige, select_variogram
from mssr_stats.superres.classical.samples import fine_centres, scattered
from mssr_stats.superres.imaging.observations import Estimate, Observations

FEWEST_SAMPLES = 10


def kriging(
    data: Observations,
    models: Sequence[Any] = ("Exponential", "Gaussian", "Matern"),
    neighbors: int = 24,
    random_state: int = 0,
) -> Estimate:
    """Select a variogram for the registered samples among `models`, and Krige each fine pixel.

    The nugget is taken for sensor noise, so it is filtered out and is no part of the standard
    error. The blur is not undone: the estimate and its error are those of the blurred scene.
    """
    points, values = scattered(data)
    if len(values) < FEWEST_SAMPLES or np.ptp(values) < 1e-6:  # no variogram can be fitted
        flat = np.ones(data.fine_shape)
        return Estimate(data.enlarged(), values.std() * flat, {"Variogram": "none"})
    choice = select_variogram(
        points, values, models=list(models), anisotropy=False, random_state=random_state
    )
    model = choice.best().model
    mean, variance = krige(
        points, values, fine_centres(data), model, neighbors=neighbors, nugget=False
    )
    details = {
        "Variogram": model.name,
        "Length scale (coarse pixels)": float(model.len_scale),
        "Nugget (share of the sill)": float(model.nugget / model.sill),
    }
    return Estimate(
        mean.reshape(data.fine_shape), np.sqrt(variance).reshape(data.fine_shape), details
    )
