"""R's special operators and formulas without an intercept; nonsense gets a ValueError."""

import contextlib
import random
import warnings

import gstools
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import mssr_stats as ms
from mssr_stats.formula import design

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"h": np.arange(60.0), "x": RNG.uniform(1, 9, 60), "g": list("abc") * 20, "w": RNG.random(60)}
)
TABLE["y"] = np.where(TABLE.h % 2, 3, -1) * TABLE.x + RNG.normal(0, 0.3, 60)
H, X, G = TABLE.h, TABLE.x, TABLE.g


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("sin(2*pi*h %% 24/24)", np.sin(2 * np.pi * (H % 24) / 24)),
        ("I(-h %% 7 * x)", (-H % 7) * X),
        ("I(x - h^2 %% 2^3 %% 5)", X - H**2 % 8 % 5),
        ("I(x / (h + 1) %/% 0.5)", X / ((H + 1) // 0.5)),
        ("I(2 * round(x * 3) %% -4)", 2 * (np.round(X * 3) % -4)),
        ("I(x * g %in% c('a', 'c'))", X * (G != "b")),
        ("I(!h %% 4 %in% c(0, -1, 3))", (H % 4).isin([1, 2])),
    ],
)
def test_special_operators_bind_tighter_than_products(term, values):
    np.testing.assert_allclose(design(f"y ~ {term}", TABLE).predictors[:, 1], values, atol=1e-12)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x %in% g", ["Intercept", "x:g[a]", "x:g[b]", "x:g[c]"]),
        ("g + x %in% g", ["Intercept", "g[T.b]", "g[T.c]", "x:g[a]", "x:g[b]", "x:g[c]"]),
        ("x %in% (h + w)", ["Intercept", "x:h:w"]),
        ("x - 1", ["x"]),
        ("-1 + x + h", ["x", "h"]),
        ("0 + g + x", ["g[a]", "g[b]", "g[c]", "x"]),
    ],
)
def test_columns_are_those_of_r(terms, names):
    assert design(f"y ~ {terms}", TABLE).predictor_names == names


@pytest.mark.parametrize("terms", ["x - 1", "0 + g + x"])
def test_one_regression_without_an_intercept_is_least_squares(terms, tmp_path):
    fit = ms.MixtureModel(1, formula=f"y ~ {terms}").fit(TABLE)
    plain = sm.OLS(TABLE.y, design(f"y ~ {terms}", TABLE).predictors).fit()
    assert fit.coefficients_.ravel() == pytest.approx(plain.params.to_numpy())
    assert (fit.loglik_, fit.n_params_) == pytest.approx((plain.llf, len(plain.params) + 1))
    errors = fit.information().table.query("parameter == 'coefficient'")["std_error"]
    assert errors.to_numpy() == pytest.approx(plain.bse * np.sqrt(plain.df_resid / 60), rel=1e-4)
    loaded = ms.load(fit.save(tmp_path / "fit.mssr"))
    assert loaded.score_samples(TABLE).sum() == pytest.approx(plain.llf)


def test_a_mixture_of_lines_through_the_origin(tmp_path):
    selection = ms.select_mixture("y ~ x - 1", TABLE, range(1, 4))
    fit = selection.best()
    assert sorted(fit.coefficients_.ravel()) == pytest.approx([-1, 3], abs=0.03)
    assert fit.bootstrap(16).table["std_error"].max() < 0.2
    assert fit.plot().axes[0].get_xlabel() == "x"
    # The same model with x in other units has the same complexity.
    other = ms.select_mixture("y ~ I(100 * x) - 1", TABLE, range(1, 4))
    assert other.best().criteria_ == pytest.approx(fit.criteria_)


def test_a_trend_without_an_intercept_is_generalised_least_squares():
    model = gstools.Exponential(dim=2, var=50, len_scale=3, nugget=9)
    sites = TABLE[["h", "w"]].to_numpy()
    covariance = model.covariance(np.linalg.norm(sites[:, None] - sites, axis=2)) + 9 * np.eye(60)
    slope = sm.GLS(TABLE.y, TABLE[["x"]], sigma=covariance).fit().params["x"]
    far = pd.DataFrame({"h": [1e4], "w": [0.0], "x": [2.0]})
    kriging = ms.kriging("y ~ x - 1", TABLE, ("h", "w"), model)
    assert kriging.predict(far, extrapolate=True)["mean"][0] == pytest.approx(2 * slope)


def fuzz_the_parser(seeds):
    words = ["x", "h", "g", "y", ".", "1", "0", "2", "1e999", "9" * 400, "'a'", "TRUE", "pi", "`w`"]
    calls = [
        "I",
        "log",
        "poly",
        "scale",
        "factor",
        "cbind",
        "c",
        "round",
        "ifelse",
        "mean",
        "",
        "sd",
    ]
    signs = [*"++--**/:^,|&<=", "%%", "%in%", "==", "+ -", "+ !"]

    def phrase(draw, depth):
        if depth == 0 or draw.random() < 0.3:
            return draw.choice(words[: draw.choice([4, 99])])
        if draw.random() < 0.5:
            return f"{draw.choice(calls)}({phrase(draw, depth - 1)})"
        return f"{phrase(draw, depth - 1)} {draw.choice(signs)} {phrase(draw, depth - 1)}"

    for seed in seeds:
        draw = random.Random(seed)
        text = f"{draw.choice(['', 'y', 'y', phrase(draw, 2)])} ~ {phrase(draw, 4)}"
        if draw.random() < 0.2:
            at = draw.randrange(len(text))
            text = text[:at] + draw.choice([*"()~`'\\[é\0\n$", "", "()"]) + text[at + 1 :]
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            assert len(design(text, TABLE).response) == 60, text


def test_fuzzed_formulas_give_a_design_or_a_value_error():
    fuzz_the_parser(range(600))


@pytest.mark.parametrize(
    "terms",
    [
        "(" * 500 + "x" + ")" * 500,
        "I(" + " + ".join(["x"] * 900) + ")",
        "I(" + "-" * 5000 + "x)",
        "(x)^99999999",
        " * ".join(f"(I(x^{i}) + I(h^{i}))" for i in range(30)),
        ":".join(f"(I(x^{i}) + I(h^{i}))" for i in range(30)),
    ],
    ids=range(6),
)
def test_enormous_formulas_are_refused_at_once(terms):
    with pytest.raises(ValueError):
        design(f"y ~ {terms}", TABLE)
