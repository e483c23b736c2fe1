"""A GSTools model's parameters, in the words of a summary."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from gstools import CovModel


def parameter_table(model: CovModel) -> pd.DataFrame:
    """Return the `parameter` and `estimate` of the sills, ranges, shape and anisotropy."""
    rows = {"nugget": model.nugget, "partial sill": model.var}
    if model.var > 0:
        rows |= {"len_scale": model.len_scale, "practical range": practical_range(model)}
        rows |= {name: getattr(model, name) for name in model.opt_arg}
    if not model.is_isotropic:
        axis = model.main_axes()[0]
        axis = -axis if axis[0] < 0 else axis
        rows["azimuth"] = np.degrees(np.arctan2(axis[0], axis[1])) % 180
        if model.dim == 3:
            rows["dip"] = np.degrees(np.arcsin(np.clip(axis[2], -1, 1)))
        rows |= dict(zip(("range ratio", "third-axis ratio"), model.anis, strict=False))
    return pd.DataFrame({"parameter": list(rows), "estimate": np.array(list(rows.values()), float)})


def practical_range(model: CovModel) -> float:
    """Return the distance along the main axis at which the correlation first falls to 0.05.

    >>> import gstools
    >>> round(practical_range(gstools.Exponential(dim=2, len_scale=100)))  # 100 log(20)
    300
    """
    lags = model.len_scale * np.geomspace(1e-2, 1e4, 4000)
    falling = np.minimum.accumulate(model.correlation(lags))
    return float(np.interp(-0.05, -falling, lags))


def range_note(model: CovModel) -> list[str]:
    """Return sentences that say which ranges the table reports."""
    notes = ["len_scale is GSTools' parameter; at the practical range the correlation is 0.05."]
    if not model.is_isotropic:
        notes.append("Both hold along the azimuth, in degrees clockwise from north.")
    return notes if model.var > 0 else []
