"""Masks, Arrow, Polars and nullable types mean the same to every estimator."""

from decimal import Decimal

import gstools
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import mssr_stats as ms
from mssr_stats.formula import design

VALUES = np.random.default_rng(0).normal(50, 9, (40, 2)).round(2)
GAPS = np.zeros((40, 2), bool)
GAPS[:3, 0] = True
MASKED = np.ma.array(np.where(GAPS, -9999, VALUES), mask=GAPS)
A, B = MASKED.filled(np.nan).T
DECIMALS = pa.array([None if np.isnan(a) else Decimal(f"{a:.2f}") for a in A])
WAYS = {
    "masked": lambda: MASKED,
    "masked rows": lambda: list(MASKED),
    "masked columns": lambda: {"x1": MASKED[:, 0], "x2": MASKED[:, 1]},
    "Float64": lambda: pd.DataFrame({"x1": pd.arrays.FloatingArray(A, A > 999), "x2": B}),
    "Arrow NaN": lambda: pa.table({"x1": A, "x2": B}).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow decimals": lambda: pd.DataFrame(
        {"x1": pd.arrays.ArrowExtensionArray(DECIMALS), "x2": B}
    ),
    "Arrow table": lambda: pa.table({"x1": DECIMALS, "x2": B}),
    "Arrow columns": lambda: {"x1": pa.array(A, from_pandas=True), "x2": pa.array(B)},
    "Polars": lambda: pl.DataFrame({"x1": A, "x2": B}),
    "Polars nulls": lambda: pl.from_arrow(pa.table({"x1": DECIMALS, "x2": B})),
}


@pytest.mark.parametrize("way", WAYS)
def test_missing_cells_are_dropped_and_counted(way):
    made = design("~ .", WAYS[way]())
    np.testing.assert_allclose(made.response, VALUES[3:], rtol=1e-15)
    assert made.dropped == {"x1": 3}


@pytest.mark.parametrize("way", WAYS)
def test_an_estimator_without_a_formula_sees_the_gaps(way):
    fit = ms.MixtureModel(1, "VVI", missing="em").fit(WAYS[way]())
    assert fit.means_[0, 0] == pytest.approx(VALUES[3:, 0].mean(), abs=0.01)
    with pytest.raises(ValueError, match="NaN"):
        ms.MixtureModel(1).fit(WAYS[way]())


def test_masked_sites_are_left_out_of_kriging():
    model, sites = gstools.Exponential(dim=1, len_scale=9), np.arange(40.0)
    found = ms.geostat.krige(sites, MASKED[:, 0], [0.5, 9.5], model)
    np.testing.assert_array_equal(found, ms.geostat.krige(sites[3:], A[3:], [0.5, 9.5], model))


def test_masked_weights_are_refused():
    with pytest.raises(ValueError, match="weights are missing"):
        design("~ .", VALUES, weights=MASKED[:, 0])


def test_polars_keeps_its_levels_and_long_identifiers():
    kind = pl.Series(["low", "high"] * 20, dtype=pl.Enum(["low", "high"]))
    table = pl.DataFrame({"y": B, "kind": kind, "id": [None, *range(2**62, 2**62 + 39)]})
    assert design("y ~ kind", table).predictor_names == ["Intercept", "kind[T.high]"]
    assert ms.MixtureModel(1, formula="~ y").fit(table).augment(table)["id"].nunique() == 39
