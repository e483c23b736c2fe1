"""Ranking, ties and margins, on tables whose answers can be read off."""

import numpy as np
import pandas as pd
import pytest

from mssr_stats import Selection


def selection(scores, n_params, **options):
    status = ["ok" if np.isfinite(score) else "failed" for score in scores]
    table = pd.DataFrame(
        {"name": list("abcd"), "n_params": n_params, "AIC": scores, "status": status}
    )
    settings = {"keys": ["name"], "criteria": ["AIC"], "criterion": "aic", "title": "Test"}
    return Selection(table, list("ABCD"), **settings, **options)


def test_a_tie_goes_to_fewer_parameters_and_then_to_the_first():
    tied = selection([10.0, 10 + 5e-7, 10 + 5e-7, 13.0], [3, 2, 2, 1])
    assert tied.best() == "B"
    assert tied.winners.loc["AIC", "margin"] == pytest.approx(3)


def test_tied_candidates_count_once_in_the_weights():
    weights = selection([10, 10, 10 + 2 * np.log(3), np.nan], [1] * 4).weights()["AIC"]
    np.testing.assert_allclose(weights, [0.75, 0, 0.25, np.nan])


def test_errors_tie_by_their_ratio():
    assert selection([3e-20, 1e-20, 2e-20, 4e-20], [1, 2, 3, 4], errors=["AIC"]).best() == "B"


def test_missing_and_failed_candidates_are_explained():
    failed = selection([np.nan] * 4, [1] * 4)
    assert "No candidate" in failed.summary()
    for ask in (failed.best, lambda: failed["a"]):
        with pytest.raises(ValueError, match="failed"):
            ask()
    with pytest.raises(KeyError, match="no candidate 'z'"):
        failed["z"]
