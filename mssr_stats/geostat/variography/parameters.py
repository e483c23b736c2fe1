"""A model's parameters, in the words of a summary."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mssr_stats.geostat.models import COMPOSITE, Coregionalization, is_isotropic

if TYPE_CHECKING:
    from gstools import CovModel


def parameter_table(model: Any, responses: Sequence[str] = ()) -> pd.DataFrame:
    """Return the `parameter` and `estimate` of the sills, ranges, shapes and anisotropy."""
    if isinstance(model, Coregionalization):
        rows = _sills("nugget", model.nugget, responses) if model.nugget is not None else {}
        for (part, structure), sills in zip(model.parts().items(), model.sills, strict=True):
            rows |= _of(
                part, _shape(structure) | _anisotropy(structure) | _sills("sill", sills, responses)
            )
    elif isinstance(model, COMPOSITE):
        rows = {name: value for name, value in vars(model).items() if name not in model.parts()}
        for part, structure in model.parts().items():
            rows |= _of(part, _single(structure))
    else:
        rows = _single(model)
    return pd.DataFrame({"parameter": list(rows), "estimate": np.array(list(rows.values()), float)})


def _of(part: str, rows: dict[str, float]) -> dict[str, float]:
    return {f"{part}: {name}": value for name, value in rows.items()}


def _sills(what: str, matrix: Any, responses: Sequence[str]) -> dict[str, float]:
    """Return each response's sill, and each pair's correlation."""
    matrix = np.asarray(matrix, float)
    sd = np.sqrt(matrix.diagonal()).clip(1e-300)
    rows = {f"{what} of {name}": matrix[a, a] for a, name in enumerate(responses)}
    for a, b in combinations(range(len(responses)), 2):
        rows[f"{what} correlation, {responses[a]} with {responses[b]}"] = (
            matrix[a, b] / sd[a] / sd[b]
        )
    return rows


def _single(model: CovModel) -> dict[str, float]:
    rows, terms = {"nugget": model.nugget, "partial sill": model.var}, getattr(model, "models", [])
    for at, term in enumerate(terms):
        rows |= _of(f"structure {at + 1}", {"partial sill": term.var} | _shape(term))
    if model.var > 0 and not terms:
        rows |= _shape(model)
    return rows | _anisotropy(model)


def _shape(model: CovModel) -> dict[str, float]:
    ranges = {"len_scale": model.len_scale, "practical range": practical_range(model)}
    return ranges | {name: getattr(model, name) for name in model.opt_arg}


def _anisotropy(model: CovModel) -> dict[str, float]:
    if model.is_isotropic:
        return {}
    main, second = model.main_axes()[:2]
    main = -main if main[0] < 0 or (main[0] == 0 and main[1] < 0) else main
    azimuth = np.arctan2(main[0], main[1])
    rows = {"azimuth": np.degrees(azimuth) % 180}
    if model.dim == 3:
        level = np.array(
            [-np.cos(azimuth), np.sin(azimuth), 0]
        )  # horizontal, to the main axis' left
        roll = np.degrees(np.arctan2(second @ np.cross(main, level), second @ level))
        rows |= {
            "dip": np.degrees(np.arcsin(np.clip(main[2], -1, 1))),
            "roll": (roll + 90) % 180 - 90,
        }
    return rows | dict(zip(("range ratio", "third-axis ratio"), model.anis, strict=False))


def practical_range(model: CovModel) -> float:
    """Return the distance along the main axis at which the correlation first falls to 0.05.

    >>> import gstools
    >>> round(practical_range(gstools.Exponential(dim=2, len_scale=100)))  # 100 log(20)
    300
    """
    lags = model.len_scale * np.geomspace(1e-2, 1e4, 4000)
    falling = np.minimum.accumulate(model.correlation(lags))
    return float(np.interp(-0.05, -falling, lags))


def range_note(model: Any) -> list[str]:
    """Return sentences that say which ranges and angles the table reports."""
    notes = ["len_scale is GSTools' parameter; at the practical range the correlation is 0.05."]
    spatial = next(iter(model.parts().values())) if isinstance(model, COMPOSITE) else model
    if not is_isotropic(model):
        notes.append("Both hold along the azimuth, in degrees clockwise from north.")
    if not is_isotropic(model) and spatial.dim == 3:
        notes.append(
            "That axis rises by the dip. Seen along it, the second axis is turned clockwise out of "
            "the horizontal by the roll."
        )
    return notes if spatial.var > 0 else []
