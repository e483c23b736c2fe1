"""Categories, counts, piles and repeated rows, and everything else together with them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from sklearn.metrics import adjusted_rand_score

import mssr_stats as ms
from mssr_stats.cli import main

ELECTION = ms.datasets.load("election")
TRAITS = "~ " + " + ".join(ELECTION.columns[:12])


@pytest.mark.parametrize(
    ("name", "k", "options", "loglik", "n_params"),
    [  # from poLCA 1.6.0.1
        ("carcinoma", 2, {}, -317.2568, 15),
        ("carcinoma", 3, {}, -293.7050, 23),
        ("carcinoma", 4, {}, -289.2858, 31),
        ("values", 2, {}, -504.4677, 9),
        ("values", 3, {}, -503.3026, 14),
        ("election", 3, {}, -16714.6591, 110),
        ("election", 4, {}, -16350.5889, 147),
        ("election", 3, {"missing": "em"}, -21311.5357, 110),
        ("election", 3, {"mixing": "~ PARTY"}, -16222.3233, 112),
    ],
)
@pytest.mark.filterwarnings("ignore:.*dropped for missing")
def test_latent_classes_reach_polca(name, k, options, loglik, n_params):
    formula = TRAITS if name == "election" else "~ ."
    fit = ms.MixtureModel(k, formula=formula, **options).fit(ms.datasets.load(name))
    assert (fit.loglik_, fit.n_params_) == (pytest.approx(loglik, abs=0.01), n_params)


def test_many_classes_reach_one_maximum_from_any_seed():
    complete = ELECTION.dropna(subset=ELECTION.columns[:12])
    found = [
        ms.select_mixture(TRAITS, complete, [6, 8], random_state=seed).table["loglik"]
        for seed in range(3)
    ]
    assert np.ptp(found, axis=0).max() < 0.05
    assert np.all(found[0] > [-15885.89, -15584.03])  # poLCA's, from one start


def test_too_many_classes_for_the_levels_cannot_win():
    table = ms.select_mixture("~ .", ms.datasets.load("values"), range(1, 5)).table
    assert table["status"].tolist() == ["ok"] * 3 + [
        "more parameters than these few levels can identify"
    ]


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(1, 10))
def test_class_probabilities_are_the_written_product(seed, k):
    rng = np.random.default_rng(seed)
    codes = rng.integers(0, [2, 3, 7, 2, 4], (120, 5))
    data = pd.DataFrame(codes, columns=list("abcde")).astype(str).mask(rng.random((120, 5)) < 0.1)
    fit = ms.select_mixture(
        "~ a + factor(b) + factor(c) + d + factor(e)", data, k, missing="em", max_iter=30
    )
    mixture, table = fit.mixtures[0], fit.data.table
    ends, joint = np.cumsum([0, 2, 3, 7, 2]), np.tile(mixture.shares, (len(table.weights), 1))
    for column, start in zip(table.response.T, ends, strict=True):
        known = ~np.isnan(column)
        joint[known] *= mixture.estimates[0]["probability"][:, start + column[known].astype(int)].T
    assert mixture.loglik == pytest.approx(np.log(joint.sum(axis=1)).sum())


@pytest.fixture(scope="module")
def clinic():
    rng = np.random.default_rng(0)
    ill = rng.random(600) < 0.4
    table = {
        "age": rng.normal(45 + 20 * ill, 8),
        "smoker": rng.random(600) < 0.2 + 0.5 * ill,
        "ward": np.where(
            rng.random(600) < 0.2 + 0.5 * ill, "north", rng.choice(["east", "west"], 600)
        ),
        "pain": np.digitize(rng.normal(1 + 2 * ill), [0.5, 1.2, 2.8]),
        "visits": rng.poisson(1 + 4 * ill),
        "days": rng.negative_binomial(2, 2 / (5 + 6 * ill)),
        "lead": np.exp(rng.normal(ill - 0.5, 0.6)),
        "z": rng.normal(ill),
    }
    return pd.DataFrame(table).assign(ill=ill)


EVERYTHING = (
    "~ age + smoker + ward + ordered(pain) + count(visits) + count(days)"
    " + log(censored(lead, below=0.5))"
)


@pytest.fixture(scope="module")
def mixed(clinic):
    return ms.select_mixture(EVERYTHING, clinic, range(1, 4), ["EEI", "EEE"])


def test_every_kind_in_one_formula(mixed, clinic):
    fit = mixed.best()
    assert (fit.family, fit.n_components, fit.means_.shape) == ("EEI", 2, (2, 3))
    assert adjusted_rand_score(clinic["ill"], fit.labels_) > 0.9
    assert np.isfinite(list(fit.criteria_.values())).all()
    assert fit.score_samples(clinic).sum() == pytest.approx(fit.loglik_)
    profiles = fit.profiles().set_index(["variable", "component"])
    assert_allclose(profiles.loc["visits", "estimate"], [1, 5], atol=0.3)
    assert_allclose(profiles.query("level == 'True'")["estimate"], [0.2, 0.7], atol=0.06)
    assert_allclose(
        fit.tidy().loc[0, ["dispersion_visits", "dispersion_days"]].tolist(), [0, 0.5], atol=0.1
    )


def test_the_summary_has_the_answer_first_and_a_line_on_the_columns(mixed, tmp_path):
    text = " ".join(str(mixed.summary()).split())
    assert text.index("Best by SBC") < text.index("Modelled as") < text.index("Columns used")
    assert (
        "exact numbers: age; categories: smoker, ward; ordered levels: pain; counts: visits, days"
        in text
    )
    assert "What each component looks like" in mixed.report(tmp_path / "page.html").read_text(
        "utf-8"
    )


def test_errors_agree_between_the_information_and_the_bootstrap(mixed):
    fit = mixed.best()
    table, drawn = fit.information().table, fit.bootstrap(99).table
    known = table["std_error"].notna()
    assert table.loc[~known, "variable"].tolist() == ["visits"] * 2  # its dispersion of 0
    assert_allclose(table.loc[known, "std_error"], drawn.loc[known, "std_error"], 0.35)


def test_samples_imputations_and_saved_models_keep_the_levels(mixed, clinic, tmp_path):
    fit, gaps = mixed.best(), clinic.head(5).assign(ward=None, visits=np.nan, pain=np.nan)
    drawn, _ = fit.sample(4000)
    assert drawn["smoker"].astype(bool).mean() == pytest.approx(clinic["smoker"].mean(), abs=0.03)
    assert drawn["days"].var() == pytest.approx(clinic["days"].var(), rel=0.2)
    assert drawn["log(lead)"].min() == pytest.approx(np.log(0.5))
    filled = fit.impute(gaps)
    assert filled.notna().all(axis=None) and set(filled["ward"]) <= set(clinic["ward"])
    fit.save(tmp_path / "model.mssr")
    loaded = ms.load(tmp_path / "model.mssr")
    pd.testing.assert_frame_equal(loaded.predict_proba(clinic), fit.predict_proba(clinic))
    pd.testing.assert_frame_equal(loaded.profiles(), fit.profiles())


@pytest.mark.parametrize("options", [{}, {"mixing": "~ z"}, {"noise": True}])
def test_weights_count_rows_of_every_kind(clinic, options):
    data, counts = clinic.head(150), np.tile([1, 2, 3], 50)
    model = ms.MixtureModel(2, "EEI", formula=EVERYTHING, **options)
    weighted = model.fit(data, sample_weight=counts).criteria_
    assert model.fit(data.loc[data.index.repeat(counts)]).criteria_ == pytest.approx(weighted)


def test_the_test_for_k_and_a_classifier_take_them(clinic):
    formula = "~ smoker + ward + count(visits) + age"
    test = ms.select_mixture(formula, clinic.head(250), range(1, 4), "E").likelihood_ratio_test(
        "E", 19
    )
    assert test.n_components == 2
    fit = ms.select_discriminant("ill " + EVERYTHING, clinic[:400], [1, 2], ["EEI"]).best()
    assert fit.score(clinic[400:], clinic["ill"][400:]) > 0.95


def test_the_command_writes_profiles(clinic, tmp_path):
    clinic.assign(lead=clinic["lead"].astype(object).mask(clinic["lead"] < 0.5, "<0.5")).to_csv(
        tmp_path / "in.csv"
    )
    arguments = [
        "~ ward + count(visits) + log(lead)",
        "--components",
        "2",
        "--profiles",
        str(tmp_path / "out.csv"),
    ]
    assert not main(["select", str(tmp_path / "in.csv"), *arguments])
    assert pd.read_csv(tmp_path / "out.csv")["latent_mean"].dropna().tolist() == pytest.approx(
        [-0.5, 0.5], abs=0.15
    )


def test_a_negative_binomial_is_the_direct_maximum_and_one_population():
    x = np.random.default_rng(0).negative_binomial(1.5, 0.2, 1000)
    fit = ms.select_mixture("~ count(x)", {"x": x}, range(1, 5)).best()
    best = optimize.minimize_scalar(
        lambda size: -stats.nbinom.logpmf(x, size, size / (size + x.mean())).sum(), bounds=(0.1, 9)
    )
    assert (fit.n_components, fit.n_params_, fit.loglik_) == (1, 2, pytest.approx(-best.fun))
    assert fit.tidy()["dispersion_x"][0] == pytest.approx(1 / best.x, rel=1e-3)
    assert ms.select_mixture("~ count(x, 'poisson')", {"x": x}, range(1, 5)).best().n_components > 2


def test_poisson_counts_stay_poisson():
    x = np.random.default_rng(0).poisson(np.repeat([2, 12], 300))
    fit = ms.select_mixture("~ count(x)", {"x": x}, range(1, 5)).best()
    logs = stats.poisson.logpmf(x[:, None], fit.tidy()["rate_x"].to_numpy())
    assert (fit.n_components, fit.n_params_) == (2, 3)
    assert fit.loglik_ == pytest.approx(special.logsumexp(logs, 1, fit.weights_).sum())


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("~ age + name", "'name' has 600 different values"),
        ("~ count(age)", "'age' is a count, but it is not a whole number"),
        ("~ count(change)", "'change' is a count, but it is negative"),
        ("~ count(visits, 'normal')", "must be one of"),
        ("ward ~ age", "'ward'"),
    ],
)
def test_a_column_of_the_wrong_kind_is_named(clinic, formula, words):
    data = clinic.assign(name=[f"p{i}" for i in range(600)], change=clinic["visits"] - 2)
    with pytest.raises(ValueError, match=words):
        ms.select_mixture(formula, data, 1)


def test_an_unseen_level_is_named(mixed, clinic):
    with pytest.raises(ValueError, match="'ward' has the level 'south'"):
        mixed.best().predict(clinic.assign(ward="south"))


def clusters(seed, n=450):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=n)
    return rng.normal(10 + 6 * np.eye(3)[labels]), labels, rng


@pytest.mark.parametrize("seed", range(3))
def test_codes_for_missing_spoil_no_cluster(seed):
    x, labels, rng = clusters(seed)
    x[rng.random(x.shape) < 0.02] = -999
    fit = ms.select_mixture("~ .", x, range(1, 6), ["EEE", "VVV"]).best()
    assert fit.n_components == 3 and adjusted_rand_score(labels, fit.predict(x)) > 0.98
    assert fit.impute().min(axis=None) > 5 and "codes for missing: -999 in" in str(fit.summary())


def test_days_without_trade_make_no_component():
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal(np.zeros(4), 1e-4 * (0.6 + 0.4 * np.eye(4)), 900)
    x[rng.random(900) < 0.025] = 0
    x[rng.random(x.shape) < 0.015] = 0
    fit = ms.select_mixture("~ .", x, range(1, 4), ["EEE", "VEE", "VVV"]).best()
    assert fit.n_components == 1 and len(fit.labels_) == 900
    assert_allclose(fit.covariances_[0], 1e-4 * (0.6 + 0.4 * np.eye(4)), atol=1.2e-5)


def test_a_pile_is_a_hurdle_with_its_own_probability():
    x = np.r_[np.zeros(150), np.random.default_rng(0).normal(10, 2, 250)]
    fit, rest = ms.select_mixture("~ x", {"x": x}, range(1, 4)).best(), x[150:]
    hurdle = stats.bernoulli.logpmf(x == 0, 150 / 400).sum()
    assert (fit.n_components, fit.n_params_) == (1, 3)
    assert fit.loglik_ == pytest.approx(
        hurdle + stats.norm(rest.mean(), rest.std()).logpdf(rest).sum()
    )
    assert fit.score_samples({"x": x}).sum() == pytest.approx(fit.loglik_)
    assert np.mean(fit.sample(4000)[0] == 0) == pytest.approx(0.375, abs=0.03)
    assert (fit.impute()["x"] == x).all()
    assert ms.select_mixture("~ x", {"x": x}, range(1, 4), resolution=0).best().n_components == 2


def test_rows_on_a_pile_keep_their_labels_and_profiles_say_whose_they_are():
    x, labels, rng = clusters(0)
    x[rng.random(450) < np.array([0.6, 0.1, 0.1])[labels], 2] = 0
    fit = ms.select_mixture("~ .", x, range(1, 6), ["EEE", "VVV"]).best()
    assert fit.n_components == 3 and adjusted_rand_score(labels, fit.labels_) > 0.97
    assert_allclose(
        np.sort(fit.profiles().query("level == '0'")["estimate"]), [0.1, 0.1, 0.6], atol=0.08
    )


def test_people_who_tick_one_box_throughout_make_no_component():
    x = np.clip(np.round(np.random.default_rng(0).normal(3.3, 1.1, (500, 8))), 1, 5)
    x[:40] = 3
    selection = ms.select_mixture("~ .", x, range(1, 4), ["EII", "VII"])
    assert (
        selection.best().n_components == 1
        and "Rows that are 3 in every column" in selection.notes[0]
    )


def test_repeated_rows_count_and_are_named_first():
    x = clusters(0, 100)[0]
    once, thrice = (ms.MixtureModel(3, "EEE").fit(own) for own in (x, np.tile(x, (3, 1))))
    assert thrice.loglik_ == pytest.approx(3 * once.loglik_)
    assert "200 of the rows (67%) repeat another" in str(thrice.summary())[:400]
    items = np.clip(
        np.round(np.random.default_rng(0).multivariate_normal([4] * 6, 0.8 + 0.2 * np.eye(6), 500)),
        1,
        5,
    )
    for data in (x, items, ms.datasets.load("carcinoma"), ms.datasets.load("faithful")):
        assert "repeat another" not in str(ms.MixtureModel(1, "EII").fit(data).summary())


def test_one_row_repeated_many_times_is_no_spike():
    x = np.random.default_rng(0).normal(size=(300, 2))
    fit = ms.select_mixture("~ .", np.vstack([x, np.tile(x[0], (25, 1))]), range(1, 4)).best()
    assert np.linalg.eigvalsh(fit.covariances_).min() > 1e-4


def test_an_alphabetical_order_is_refused_and_a_given_one_is_shown():
    levels = ["never", "sometimes", "always"]
    data = pd.DataFrame({"y": np.tile(levels, 20), "x": np.sin(np.arange(60))})
    model = ms.MixtureModel(formula="ordered(y) ~ x")
    with pytest.raises(ValueError, match="order is not known"):
        model.fit(data.astype({"y": "category"}))
    fit = model.fit(data.assign(y=pd.Categorical(data["y"], levels)))
    assert "never < sometimes < always" in " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("formula", ["~ factor(a) + factor(b)", "a ~ x", "I(a > 2) ~ x"])
def test_codes_give_the_fit_that_gaps_give(formula):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.integers(1, 5, 200), "b": rng.integers(1, 4, 200)})
    data = data.assign(x=rng.normal(size=200))
    data.loc[:9, "a"], data.loc[5:14, "b"] = -999, 8
    coded, gapped = (
        ms.MixtureModel(formula=formula, missing="em").fit(own).glance()[["n", "loglik", "SBC"]]
        for own in (data, data.replace([-999, 8], np.nan))
    )
    np.testing.assert_allclose(coded, gapped)


def test_a_censored_entry_is_imputed_beyond_its_limit_and_a_tobit_says_so():
    from scipy.stats import truncnorm

    z = np.random.default_rng(0).normal(1, 1, 200)
    data = pd.DataFrame({"y": np.where(z < 0.5, "<0.5", z.astype(str)), "x": np.sin(z * 50)})
    fit = ms.MixtureModel(formula="~ y").fit(data)
    mean, sd = fit.means_[0, 0], np.sqrt(fit.covariances_.ravel()[0])
    expected = np.where(z < 0.5, truncnorm(-np.inf, (0.5 - mean) / sd, mean, sd).mean(), z)
    np.testing.assert_allclose(fit.impute(data)["y"], expected, atol=1e-5)
    assert "Tobit" in str(ms.MixtureModel(formula="y ~ x").fit(data).summary())
    with pytest.raises(ValueError, match="limit as a number"):
        fit.fit(data.replace("<0.5", "ND"))


def test_classes_that_are_fitted_apart_keep_their_own_thresholds():
    shares = {"a": [10, 50, 10, 10, 20], "b": [20, 10, 10, 50, 10]}
    rows = [(c, y) for c, own in shares.items() for y in np.repeat(np.arange(1, 6), own)]
    data = pd.DataFrame(rows, columns=["c", "y"])
    fit = ms.MixtureClassifier(1, formula="c ~ ordered(y)", method="per_class").fit(data)
    found = np.asarray(fit.predict_proba(pd.DataFrame({"y": np.arange(1, 6)})))[:, 0]
    assert_allclose(found, np.divide(shares["a"], np.add(*shares.values())), atol=0.01)
    assert fit.summary()


def test_a_favoured_value_is_no_component():
    rng = np.random.default_rng(0)
    x = np.round(rng.normal(40, 6, 1500))
    x[:190] = 42  # under three times its neighbours, and so no pile
    fit = ms.select_mixture("~ x", {"x": x}, range(1, 4)).best()
    assert fit.covariances_.min() > 0.25 and fit.data_.piles is None


def test_a_line_through_a_few_repeated_points_is_no_component():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(150, 2)), columns=["x", "y"]).round(3)
    data = pd.concat([data, *[data[:2]] * 9])
    assert ms.select_mixture("y ~ x", data, range(1, 3), "V").best().covariances_.min() > 1e-3


@pytest.mark.parametrize(
    "values",
    [
        np.log(np.random.default_rng(0).poisson(4, 5000) + 1),
        np.r_[np.geomspace(64, 16000, 30).round().repeat(5), [24000, 32000] * 3, [64000] * 4],
    ],
)
def test_an_end_among_growing_gaps_is_no_pile(values):
    assert ms.MixtureModel().fit(values[:, None]).data_.piles is None
