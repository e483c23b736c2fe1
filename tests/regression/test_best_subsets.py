"""Best subsets against brute force in statsmodels, published figures and closed forms."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.base.wrapper import ResultsWrapper

import mssr_stats as ms
from mssr_stats.cli import main
from mssr_stats.regression import search as searching
from mssr_stats.regression.fitting import Fitter
from mssr_stats.regression.problem import Problem

CEMENT, CRIME, BIRTHS = (ms.datasets.load(name) for name in ("cement", "uscrime", "birthwt"))
RESPONSES = {"gaussian": "y", "binomial": "yes", "poisson": "n", "negative_binomial": "wide"}
CRITERIA = ["AIC", "AICc", "SBC", "ICOMP_IFIM", "ICOMP_PEU"]


def simulated(n=150, seed=0):
    rng = np.random.default_rng(seed)
    a, b = rng.multivariate_normal([3, -1], [[1, 0.6], [0.6, 1]], n).T
    g, t = rng.choice([*"uvw"], n), rng.uniform(1, 3, n)
    eta = 0.5 * (a - 3) + 0.6 * (g == "v") + 0.3 * (a - 3) * (g == "w")
    table = pd.DataFrame({"a": a, "b": b, "g": g, "t": t, "y": eta + rng.normal(size=n)})
    return table.assign(
        yes=rng.binomial(1, expit(eta)),
        won=rng.binomial(6, expit(eta)),
        n=rng.poisson(t * np.exp(eta)),
        wide=rng.poisson(3 * t * np.exp(eta) * rng.gamma(2, 0.5, n)),
    )


TABLE = simulated()


def blocks(table, centred):
    a, b = (table[name] - table[name].mean() * centred for name in "ab")
    g = np.column_stack([table["g"] == "v", table["g"] == "w"]) * 1.0
    return {"a": a, "b": b, "g": g, "I(a^2)": a**2, "a:g": g * a.to_numpy()[:, None]}


def design(table, terms, standardise):
    columns = [np.empty((len(table), 0)), *(blocks(table, standardise)[term] for term in terms)]
    X = np.column_stack(columns)
    return np.column_stack([np.ones(len(X)), (X - X.mean(0)) / X.std(0) if standardise else X])


def by_statsmodels(distribution, y, X, offset=None):
    if distribution == "gaussian":
        return sm.OLS(y, X).fit()
    if distribution == "negative_binomial":
        model = sm.NegativeBinomial(y, X, offset=offset)
        start = model.fit(disp=False, maxiter=300).params
        return model.fit(start, method="newton", disp=False)
    family = sm.families.Binomial() if distribution == "binomial" else sm.families.Poisson()
    return sm.GLM(y, X, family, offset).fit(tol=1e-13)


def c1(covariance):
    size = len(covariance)
    return size / 2 * np.log(np.trace(covariance) / size) - np.linalg.slogdet(covariance)[1] / 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scale", ["standardized", "raw"])
@pytest.mark.parametrize("distribution", RESPONSES)
def test_every_score_equals_brute_force(distribution, scale):
    name, counts = RESPONSES[distribution], distribution in ("poisson", "negative_binomial")
    formula = f"{name} ~ a * g + b + I(a^2)" + " + offset(log(t))" * counts
    sel = ms.select_regression(formula, TABLE, distribution, icomp_scale=scale)
    y, n, expected = TABLE[name].to_numpy(float), len(TABLE), {}
    for mask in itertools.product([False, True], repeat=5):
        terms = list(itertools.compress(["a", "g", "b", "I(a^2)", "a:g"], mask))
        if ("a:g" in terms and not {"a", "g"} <= set(terms)) or ("I(a^2)" in terms and not mask[0]):
            continue
        X = design(TABLE, terms, scale != "raw")
        fit = by_statsmodels(distribution, y, X, np.log(TABLE["t"].to_numpy()) if counts else None)
        covariance = np.atleast_2d(fit.cov_params())
        if distribution == "gaussian":
            variance = fit.ssr / n / (1 if scale == "raw" else y.var())
            covariance = np.pad(variance * np.linalg.inv(X.T @ X), (0, 1))
            covariance[-1, -1] = 2 * variance**2 / n
        m, D, C = len(covariance), -2 * fit.llf, c1(covariance)
        scores = [2 * m, 2 * m + 2 * m * (m + 1) / (n - m - 1), m * np.log(n), 2 * C]
        expected[" + ".join(terms) or "1"] = [m, *(D + np.array([*scores, m + C * np.log(n)]))]
    found = sel.table.set_index("terms")
    assert set(found.index) == set(expected)
    assert_allclose(found.loc[list(expected), ["n_params", *CRITERIA]], [*expected.values()], 1e-7)
    for criterion in CRITERIA:
        best = sel.best(criterion)
        assert isinstance(best, ResultsWrapper)
        assert best.llf == pytest.approx(found.loc[found[criterion].idxmin(), "loglik"])


def test_halds_cement_gives_the_published_icomp():
    for scale, scores in {"raw": [69.52, 107.97], "standardized": [58.46, 78.20]}.items():
        table = ms.select_regression("y ~ .", CEMENT, icomp_scale=scale).table.set_index("terms")
        assert table["ICOMP_IFIM"].idxmin() == "x1 + x2"
        assert_allclose(table.loc[["x1 + x2", "x1 + x2 + x3 + x4"], "ICOMP_IFIM"], scores, 0, 0.006)


def test_leaving_one_out_gives_press():
    sel = ms.select_regression("y ~ .", CEMENT, cv=13)
    press = np.sum(sel["x1 + x2"].get_influence().resid_press ** 2)
    assert press == pytest.approx(93.88, abs=0.01)  # Draper and Smith's figure
    score = sel.table.set_index("terms").loc["x1 + x2", "CV"]
    assert score == pytest.approx(13 * (np.log(2 * np.pi * press / 13) + 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("distribution", ["binomial", "poisson", "negative_binomial"])
def test_cross_validation_equals_refitting(distribution):
    name = RESPONSES[distribution]
    sel = ms.select_regression(f"{name} ~ a + g", TABLE, distribution, cv=3)
    X, y, total = design(TABLE, ["a", "g"], False), TABLE[name].to_numpy(float), 0
    for held in (share > 0 for share in sel._fitter.folds.shares()):
        params = by_statsmodels(distribution, y[~held], X[~held]).params
        total += by_statsmodels(distribution, y[held], X[held]).model.loglike(params)
    assert sel.table.set_index("terms").loc["a + g", "CV"] == pytest.approx(-2 * total)


@settings(max_examples=6)
@given(st.floats(-1e4, 1e4), st.floats(1e-4, 1e4), st.sampled_from(["y", "yes"]))
def test_shifting_or_rescaling_a_predictor_changes_no_score(shift, scale, response):
    formula, moved = f"{response} ~ a * b + a * g + I(a^2)", (TABLE["a"] + shift) * scale
    first, second = (ms.select_regression(formula, t).table for t in (TABLE, TABLE.assign(a=moved)))
    assert_allclose(first[CRITERIA], second[CRITERIA], rtol=1e-7)


def wide_table(seed, p):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(80, p)) + rng.normal(size=(80, 3)) @ rng.normal(size=(3, p))
    table = pd.DataFrame(X).add_prefix("x").assign(g=rng.choice([*"abcd"], 80))
    y = X @ (rng.normal(size=p) * rng.binomial(1, 0.4, p)) / 3 + (table["g"] == "a") * X[:, 0] / 2
    return table.assign(y=y + rng.normal(size=80), yes=rng.binomial(1, expit(y / 2)))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("response", ["y", "yes"])
def test_branch_and_bound_finds_the_leading_subsets(seed, response, monkeypatch):
    table = wide_table(seed, 12 if response == "y" else 6)
    limits = {"force": ["x3"] * (seed % 2), "max_terms": 5 if seed % 3 == 0 else None}
    formula = f"{response} ~ . - y - yes + x0:g + x1:x2 + I(x1^2)".replace(f"- {response} ", "")
    problem = Problem.read(formula, table, **limits)
    fitter = Fitter(problem, problem.weights)
    every = fitter.fit(searching.all_subsets(problem, 10**6))
    monkeypatch.setattr(searching, "all_subsets", lambda *_: None)
    # With poor subsets to start from, the bounds alone must find the best ones.
    monkeypatch.setattr(searching, "_climb", lambda pool, *_: pool.add(every.subsets[:9]))
    found = searching.search(fitter, searching.BOUNDED, 100.0)
    assert found.exact == searching.BOUNDED and len(found.fits) <= len(every)
    for criterion in searching.BOUNDED:
        best = [np.sort(fits.scores(criterion, 80))[:5] for fits in (found.fits, every)]
        assert_allclose(*best, rtol=1e-9)


def test_a_search_that_is_cut_short_says_so_and_samples_its_weights():
    exact = ms.select_regression("log(y) ~ .", CRIME)
    short = ms.select_regression("log(y) ~ .", CRIME, budget=0.02)
    assert "search is exact" in exact.summary() and "not exact" not in exact.summary()
    assert "not exact under ICOMP_IFIM, ICOMP_PEU" in short.summary()
    assert short.winners.loc["SBC", "terms"] == exact.winners.loc["SBC", "terms"]
    short._budget = 10
    assert_allclose(short.inclusion, exact.inclusion, atol=0.05)


@pytest.mark.parametrize("response", ["y", "yes"])
def test_inclusion_and_averages_follow_their_definitions(response):
    sel = ms.select_regression(f"{response} ~ a + b + g", TABLE, criterion="AIC")
    shares = np.exp(-(sel.table["AIC"] - sel.table["AIC"].min()) / 2)
    shares, fits = shares / shares.sum(), [sel[terms] for terms in sel.table["terms"]]
    assert_allclose(sel.inclusion, shares @ sel.subsets.astype(float), atol=1e-9)
    average = sel.average()
    params, errors = (
        pd.DataFrame([getattr(fit, what) for fit in fits]).fillna(0)[average.params.index]
        for what in ("params", "bse")
    )
    assert_allclose(average.params, shares @ params, rtol=1e-6)
    assert_allclose(average.bse**2, shares @ (errors**2 + (params - shares @ params) ** 2), 1e-4)
    new = simulated(7, seed=1)[["a", "b", "g"]]
    assert_allclose(average.predict(new), shares @ np.array([f.predict(new) for f in fits]), 1e-6)


@pytest.mark.parametrize("distribution", RESPONSES)
def test_frequency_weights_equal_repeated_rows(distribution):
    counts = np.arange(len(TABLE)) % 3
    formula = f"{RESPONSES[distribution]} ~ a * g"
    weighted = ms.select_regression(formula, TABLE, distribution, weights=counts)
    repeated = ms.select_regression(formula, TABLE.loc[TABLE.index.repeat(counts)], distribution)
    assert_allclose(weighted.table[CRITERIA], repeated.table[CRITERIA], rtol=1e-7)
    assert_allclose(
        weighted.best().params, repeated.best().params[: len(weighted.best().params)], 1e-5
    )
    assert weighted.best().llf == pytest.approx(repeated.best().llf)


def test_successes_of_several_trials_are_binomial():
    sel = ms.select_regression("cbind(won, lost) ~ a + b", TABLE.assign(lost=6 - TABLE["won"]))
    direct = by_statsmodels(
        "binomial", np.c_[TABLE["won"], 6 - TABLE["won"]], design(TABLE, "a", 0)
    )
    assert sel.distribution == "binomial"
    assert sel.table.set_index("terms").loc["a", "loglik"] == pytest.approx(direct.llf)
    assert_allclose(sel["a"].params, direct.params)


def test_counts_without_overdispersion_get_the_poisson_fit():
    poisson, wider = (ms.select_regression("won ~ a + b", TABLE, d) for d in [*RESPONSES][2:])
    assert_allclose(poisson.table["loglik"], wider.table["loglik"])
    assert wider.best().llf == pytest.approx(poisson.best().llf)
    assert "negative_binomial" in ms.select_regression("wide ~ a", TABLE, "poisson").summary()
    assert "negative_binomial" not in poisson.summary()


def test_the_winner_predicts_from_its_own_columns():
    sel = ms.select_regression("n ~ log(t) + a + b + g + offset(log(t))", TABLE, "poisson")
    fit, new = sel["g + a"], TABLE[["g", "a", "t"]].iloc[[5, 3]]
    assert_allclose(fit.predict(new), fit.fittedvalues.iloc[[5, 3]])
    assert_allclose(fit.get_prediction(new).summary_frame()["mean"], fit.predict(new))
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(new), fit.predict(new))
    line = ms.select_regression("y ~ a + offset(t)", TABLE)["a"]
    assert_allclose(line.predict(new), line.params @ np.c_[[1, 1], new["a"]].T + new["t"])
    assert_allclose(line.get_prediction(new).summary_frame()["mean"], line.predict(new))


def test_the_winner_serves_statsmodels_own_functions():
    fit = ms.select_regression("y ~ a * g + log(t)", TABLE)["a * g + log(t)"]
    direct = smf.ols("y ~ a * g + np.log(t)", TABLE).fit()
    assert_allclose(*(sorted(sm.stats.anova_lm(f, typ=2)["sum_sq"]) for f in (fit, direct)))
    assert_allclose(*(sorted(f.wald_test_terms(scalar=True).statistic) for f in (fit, direct)))
    for robust in (fit.model.fit(cov_type="HC3"), fit.get_robustcov_results("HC3")):
        assert_allclose(robust.predict(TABLE), direct.predict(TABLE))
        assert robust.bse["a"] == pytest.approx(direct.HC3_se["a"])


def test_cross_validation_splits_the_copies_of_a_weighted_row():
    cells = TABLE.value_counts(["yes", "g"]).reset_index()
    weighted = ms.select_regression("yes ~ g", cells, weights="count", cv=len(TABLE))
    assert_allclose(
        weighted.table["CV"], ms.select_regression("yes ~ g", TABLE, cv=150).table["CV"]
    )


def test_the_dot_takes_bands_as_a_factor_and_passes_over_a_constant():
    bands = TABLE["g"].map({"u": "<25", "v": "25-29", "w": ">29"})
    sel = ms.select_regression("n ~ .", TABLE[["n"]].assign(age=bands, site=1.0))
    assert sel.terms == ["age"] and sel.table["n_params"].max() == 4
    assert "write count(n)" in sel.summary()


def test_forced_terms_bring_their_margins_and_all_subsets_share_their_rows():
    gappy = TABLE.assign(b=TABLE["b"].mask(TABLE.index < 9))
    sel = ms.select_regression("y ~ a * g + b", gappy, force="g : a")
    assert sorted(sel.table["terms"]) == ["a + g + a:g", "a + g + b + a:g"]
    assert sel["a + g + a:g"].nobs == len(TABLE) - 9
    with pytest.raises(ValueError, match="'c' is not a term"):
        ms.select_regression("y ~ a + b", TABLE, force=["c"])
    with pytest.raises(ValueError, match="margins: add g"):
        sel["a + a:g"]


def test_codes_for_missing_are_no_measurements():
    coded = TABLE.assign(
        t=TABLE["t"].mask(TABLE.index < 3, -999), y=TABLE["y"].mask(TABLE.index == 7, 9999)
    )
    sel = ms.select_regression("y ~ a + log(t)", coded)
    clean = ms.select_regression("y ~ a + log(t)", TABLE.drop([0, 1, 2, 7]))
    pd.testing.assert_frame_equal(sel.table, clean.table)
    assert "-999 in t, 9999 in y" in sel.summary()
    assert sel["log(t)"].predict(coded).isna().sum() == 3
    assert ms.select_regression("y ~ a + t", coded, codes=False).best().nobs == len(TABLE)
    assert len(ms.MixtureModel(1, formula="a ~ t").fit(coded).labels_) == len(TABLE) - 3


def test_perfect_separation_is_a_status():
    sel = ms.select_regression("low ~ age + lwt + bwt", BIRTHS)
    barred = sel.table["status"].str.contains("separation")
    assert barred.tolist() == sel.subsets["bwt"].tolist()
    assert "such as bwt (perfect separation" in sel.summary()


def test_a_level_without_events_keeps_its_likelihood():
    table = TABLE.assign(yes=TABLE["yes"] * (TABLE["g"] != "v"))
    sel = ms.select_regression("yes ~ b + g", table)
    rest = table[table["g"] != "v"]
    limit = by_statsmodels("binomial", rest["yes"], np.c_[np.ones(len(rest)), rest["g"] == "w"]).llf
    assert sel.table.set_index("terms").loc["g", "loglik"] == pytest.approx(limit, abs=1e-5)
    assert "Under g, some rows are predicted with certainty" in sel.summary()


def test_aliased_terms_and_exact_fits_are_statuses():
    table = TABLE.assign(both=TABLE["a"] + TABLE["b"])
    status = ms.select_regression("y ~ a + b + both", table).table.set_index("terms")["status"]
    assert status[status != "ok"].str.startswith("aliased").to_dict() == {"a + b + both": True}
    assert "such as a + b (the terms give" in ms.select_regression("both ~ a + b", table).summary()


def test_an_empty_cell_of_an_interaction_costs_no_parameter():
    table = TABLE.assign(h=np.where((TABLE["b"] > -1) & (TABLE["g"] != "w"), "p", "q"))
    sel = ms.select_regression("y ~ g * h", table)
    row = sel.table.set_index("terms").loc["g + h + g:h"]
    squares = ((table["y"] - table.groupby(["g", "h"])["y"].transform("mean")) ** 2).mean()
    assert row["n_params"] == 5 + 1
    assert row["loglik"] == pytest.approx(-75 * (np.log(2 * np.pi * squares) + 1))


def test_more_terms_than_rows_need_a_limit():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 70))).add_prefix("x")
    table["y"] = 3 * table["x4"] - 3 * table["x60"] + table.pop("x0")
    with pytest.raises(ValueError, match=r"only 30 rows.*max_terms"):
        ms.select_regression("y ~ .", table)
    assert ms.select_regression("y ~ .", table, max_terms=2).best().terms == ["x4", "x60"]


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("cbind(wide, n - wide) ~ a", {}, "above the trials"),
        ("y ~ a", {"distribution": "poisson"}, "'y' is a count"),
        ("y ~ a", {"distribution": "gamma"}, "distribution is 'gamma'"),
        ("y ~ a + I(0 * b)", {}, "is constant"),
        ("y ~ a | g", {}, "select_mixture"),
        ("y + b ~ a", {}, "one response"),
        ("g ~ a", {}, "3 classes"),
        ("y ~ a + b", {"force": "a + b", "max_terms": 1}, "Raise max_terms"),
    ],
)
def test_bad_input_names_its_cause(formula, options, cause):
    with pytest.raises(ValueError, match=cause):
        ms.select_regression(formula, TABLE, **options)


def test_the_bootstrap_keeps_strong_terms_and_seldom_noise():
    table = simulated(400).assign(noise=np.random.default_rng(5).normal(size=400))
    sel = ms.select_regression("y ~ a + noise", table)
    once, again = sel.bootstrap(40, n_jobs=1), sel.bootstrap(40, n_jobs=2)
    assert once.frequencies["a"] == 1 and once.frequencies["noise"] < 0.3
    assert once.choices.equals(again.choices)


def test_the_command_writes_a_report_and_a_model_that_predicts(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = BIRTHS.rename(columns={"age": "<age>"}).assign(id=[f"{i:05}" for i in range(189)])
    table.to_csv("births.csv", index=False)
    words = ["regress", "births.csv", "low ~ `<age>` + lwt + factor(race) + smoke + ht"]
    words += ["--report", "r.html", "--save", "m.mssr", "--table", "t.tex", "--estimates", "e.md"]
    assert main([*words, "--out", "fitted.csv", "--bootstrap", "5"]) == 0
    assert "p-values ignore the search" in " ".join(capsys.readouterr().out.split())
    page = (tmp_path / "r.html").read_text()
    assert "&lt;age&gt;" in page and "<age>" not in page and "independent noise" in page
    assert r"\textless{}age\textgreater{}" in (tmp_path / "t.tex").read_text()
    assert main(["predict", "m.mssr", "births.csv", "--out", "again.csv"]) == 0
    fitted, again = (pd.read_csv(name, dtype={"id": str}) for name in ("fitted.csv", "again.csv"))
    pd.testing.assert_frame_equal(fitted, again)
    assert fitted["id"].equals(table["id"])
    assert_allclose(fitted[".fitted"], ms.select_regression(words[2], table).best().predict())


def test_an_average_gives_a_separating_term_no_finite_interval():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=300), "spent": rng.exponential(size=300)})
    table["card"] = rng.logistic(size=300) < table["x"]
    table["spent"] *= table["card"] & (rng.random(300) < 0.8)  # only holders spend
    average = ms.select_regression("card ~ x + spent", table, force="x").average()
    assert average.params["spent"] == average.bse["spent"] == np.inf
    rest = ms.select_regression("card ~ x", table[table["spent"] == 0], force="x").best()
    assert_allclose(average.params[["Intercept", "x"]], rest.params, rtol=0.01)
    assert_allclose(average.predict(table[table["spent"] > 0]), 1, atol=1e-4)
    assert "card = True" in str(average.summary())


@pytest.mark.parametrize("formula", ["bwt ~ lwt + race", "low ~ lwt + ht", "count(ftv) ~ age"])
def test_a_winner_saves_for_load(formula, tmp_path):
    births = ms.datasets.load("birthwt")
    fit = ms.select_regression(formula, births, criterion="AIC").best()
    loaded = ms.load(fit.save(tmp_path / "winner.mssr"))
    assert_allclose(loaded.predict(births), fit.predict(births))
    assert_allclose(loaded.bse, fit.bse[loaded.bse.index])


def test_a_negative_binomial_without_dispersion_is_called_a_poisson():
    table = pd.DataFrame({"y": [2, 3, 2, 3, 5, 6, 5, 6] * 3, "x": ([0] * 4 + [1] * 4) * 3})
    assert "Poisson regression" in " ".join(
        str(ms.select_regression("count(y) ~ x", table).summary()).split()
    )
