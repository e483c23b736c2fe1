"""A fit can be made again: by a clone, by its report's call, and from repeated rows."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mssr_stats as ms
from mssr_stats.formula import design
from mssr_stats.mixture.reproduce import fit_call


@pytest.fixture
def data():
    counts = np.random.default_rng(0).integers(0, 4, 272)
    return ms.datasets.load("faithful").assign(count=counts)


def repeated(data):
    return data.loc[data.index.repeat(data["count"])].drop(columns="count")


@pytest.mark.parametrize("as_series", [False, True])
def test_a_clone_keeps_the_weights(data, as_series):
    weights = data["count"] if as_series else "count"
    fit = ms.select_mixture("~ .", data, 2, "VVV", weights=weights).best()
    plain = ms.MixtureModel(2).fit(repeated(data))
    assert clone(fit).fit(data).means_ == pytest.approx(plain.means_)
    assert fit.bic(data) == pytest.approx(plain.criteria_["SBC"])
    assert fit.score(data) == pytest.approx(plain.score(repeated(data)))


def test_a_classifiers_clone_keeps_the_weights(data):
    data["long"] = np.where(data["waiting"] > 68, "yes", "no")
    fit = ms.select_discriminant("long ~ .", data, 1, "VVV", weights="count").best()
    means = repeated(data).groupby("long").mean().to_numpy()
    assert clone(fit).fit(data).means_ == pytest.approx(means)


def test_weights_in_another_order_are_refused(data):
    with pytest.raises(ValueError, match="another order"):
        ms.select_mixture("~ waiting", data.sort_values("waiting"), weights=data["count"])


@pytest.mark.parametrize("term", ["scale(x)", "center(x)", "I((x - median(x)) / sd(x) + mean(x))"])
def test_learnt_transforms_count_the_weights(data, term):
    data = data.rename(columns={"eruptions": "x"})
    weighted = design(f"~ {term}", data, weights="count").new_response(data)
    assert weighted == pytest.approx(design(f"~ {term}", repeated(data)).new_response(data))


def test_printed_calls_reproduce_the_fit(data, tmp_path):
    weights, steps = data.pop("count").to_numpy(), pd.Series({"waiting": 2.0})
    given = {"resolution": steps, "n_init": np.int64(16), "random_state": None}
    selection = ms.select_mixture("~ .", data, np.arange(2, 4), "VVV", weights=weights, **given)
    scope = {"data": data, "weights": weights}
    exec(selection.call, scope)
    pd.testing.assert_frame_equal(scope["sel"].table, selection.table)
    fit = ms.MixtureModel(3, formula="~ .", **given).fit(data, sample_weight=weights)
    page = fit.report(tmp_path / "fit.html", include=fit.merge()).read_text()
    exec(html.unescape(re.search(r"import mssr_stats[^<]*", page)[0]), scope)
    assert scope["fit"].loglik_ == fit.loglik_
    long = ms.MixtureModel(formula="~ waiting" + " + eruptions" * 100).fit(data)
    assert eval(fit_call(long, long.data_, 0), scope).loglik_ == long.loglik_


def test_a_gap_in_a_mixing_covariate_is_like_any_other(data):
    data = data.assign(id=range(272), count=data["count"].mask(data.index == 5))
    model = ms.MixtureModel(2, formula="~ .", mixing="~ count", init=data["waiting"] > 68)
    made = model.fit(data).data_.design
    assert made.response_names == ["eruptions", "waiting"]
    assert (made.n_rows, made.dropped) == (272, {"count": 1})


def test_the_mixing_weights_never_see_the_response(data):
    fit = ms.MixtureModel(2, formula="waiting ~ eruptions", mixing="~ .").fit(data)
    assert fit.data_.mixing.predictor_names == ["Intercept", "eruptions", "count"]
    with pytest.raises(ValueError, match="'waiting' is modelled"):
        ms.select_mixture("waiting ~ eruptions", data, mixing="~ log(waiting)")


def test_new_rows_in_other_forms(data):
    fit = ms.MixtureModel(2, formula="waiting ~ eruptions").fit(data)
    first = fit.score_samples(data).iloc[0]
    for row in (data.iloc[0].to_dict(), data.head(1).to_dict("records")):
        assert fit.score_samples(row).tolist() == pytest.approx([first])
    for mistake, words in (
        (lambda: fit.predict(data.iloc[0]), "For one row"),
        (lambda: fit.score(data.head(0)), "no row to score"),
        (lambda: fit.score(data, sample_weight=[1, 2]), "one weight for each row"),
        (lambda: fit.predict_response(data, 2), "Use 0 or 1"),
    ):
        with pytest.raises(ValueError, match=words):
            mistake()


def test_a_summary_shows_correlations(data):
    text = str(ms.MixtureModel(formula="~ eruptions + waiting").fit(data).summary())
    assert re.search(r"eruptions, waiting +0\.901", text)
    assert "Correlations" not in str(ms.MixtureModel(family="EEI").fit(data).summary())


@pytest.mark.parametrize("code", [1e12, -1e20, 9.97e36])
def test_noise_absorbs_a_fill_value(code):
    x = np.random.default_rng(0).normal(np.repeat([0, 6, 12], [150, 120, 90]))
    fit = ms.select_mixture("~ .", np.append(x, code), range(1, 5), noise=True, resolution=0).best()
    assert fit.means_[:, 0] == pytest.approx([0, 6, 12], abs=0.3)
    assert fit.labels_[-1] == -1


def test_a_regression_reads_an_array_in_the_formulas_order(data):
    fit = ms.MixtureModel(2, formula="waiting ~ eruptions").fit(data[["eruptions", "waiting"]])
    assert fit.score(data[["waiting", "eruptions"]].to_numpy()) == pytest.approx(fit.score(data))
    with pytest.raises(ValueError, match="needs 2 columns"):
        fit.predict(data[["eruptions"]].to_numpy())
