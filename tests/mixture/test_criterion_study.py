"""Criterion studies, against distributions that are known."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mssr_stats as ms
from mssr_stats.mixture.studies.plots import wilson_interval
from mssr_stats.mixture.studies.truth import Truth, family_of
from mssr_stats.selection import winning

TWO = ([0.6, 0.4], [0, 4], [1, 1])


@pytest.fixture(scope="module")
def study():
    return ms.criterion_study(TWO, [30, 200], 12, n_components=range(1, 4))


@pytest.fixture(scope="module")
def faithful():
    return ms.datasets.load("faithful")


def test_shares_and_divergence_follow_the_theory_of_one_gaussian():
    n, count = 100, 400
    result = ms.criterion_study(
        ([1], [[5, -3]], np.eye(2)), n, count, n_components=1, families=["EII", "EEE"]
    )
    table = result.table.loc[n]
    # Mauchly's statistic for two variables: the gain in deviance is chi-squared(2) n / (n - 2).
    for name, penalty in {"AIC": 4, "AIC3": 6, "SBC": 2 * np.log(n)}.items():
        expected = stats.chi2.cdf(penalty * (n - 2) / n, 2)
        error = np.sqrt(expected * (1 - expected) / count)
        assert table.loc[name, "right_model"] == pytest.approx(expected, abs=3 * error)
    share = table.loc["AIC", "right_model"]
    assert table.loc["AIC", "right_model_se"] == pytest.approx((share * (1 - share) / count) ** 0.5)
    assert table.loc["SBC", "divergence"] == pytest.approx(3 / (2 * n), rel=0.2)  # m / 2n


def test_icomp_peu_finds_the_dissertations_design():
    result = ms.criterion_study(
        ms.datasets.FOUR_GROUPS, 525, 10, n_components=range(3, 6), families=["EEE", "EVV", "VVV"]
    )
    assert (result.family, result.n_components) == ("VVV", 4)
    assert result.table.loc[(525, "ICOMP_PEU"), "right_model"] >= 0.9


def test_given_parameters_have_scipys_density_and_their_own_moments():
    weights, means, covariances = ms.datasets.FOUR_GROUPS
    units = np.array([1e-4, 1e5])
    means, covariances = means * units + 7, covariances * np.outer(units, units)
    truth = Truth.of({"weights": 3 * weights, "means": means, "covariances": covariances})
    sample = truth.sample(40_000, np.random.default_rng(0))
    plain = (sample.response - 7) / units
    parts = list(zip(*ms.datasets.FOUR_GROUPS, strict=True))
    density = sum(w * stats.multivariate_normal.pdf(plain, m, c) for w, m, c in parts)
    expected = np.log(density / units.prod())
    np.testing.assert_allclose(truth.mixture.posterior(sample)[1], expected, atol=1e-6)
    second = sum(w * (c + np.outer(m, m)) for w, m, c in parts)
    np.testing.assert_allclose(plain.T @ plain / len(plain), second, atol=0.05)
    assert truth.family == "VVV"


@pytest.mark.parametrize("family", ms.mixture.FAMILIES)
@given(seed=st.integers(0, 1000), scale=st.sampled_from([1e-12, 1.0, 1e12]))
def test_the_true_family_is_recognised(family, seed, scale):
    rng = np.random.default_rng(seed)
    volumes, shapes = rng.uniform(1, 3, (3, 1)), rng.uniform(1, 9, (3, 3))
    shapes /= shapes.prod(axis=1, keepdims=True) ** (1 / 3)
    axes = np.linalg.qr(rng.normal(size=(3, 3, 3)))[0]
    volumes, shapes, axes = (
        {"V": own, "E": own[[0, 0, 0]], "I": identity}[letter]
        for letter, own, identity in zip(
            family, (volumes, shapes, axes), (1, 1, np.array([np.eye(3)] * 3)), strict=True
        )
    )
    variances = scale * volumes * shapes * np.ones(3)
    assert family_of(axes * variances[:, None] @ axes.transpose(0, 2, 1)) == family


def test_the_bundled_designs_have_their_stated_families():
    found = [family_of(design.covariances) for design in ms.datasets.mixture_designs().values()]
    assert found == ["VVV", "VVV", "VVV", "EII", "EEE", "EEE"]


@given(st.lists(st.tuples(st.sampled_from([0, 1e-7, 1, 2, np.nan]), st.integers(1, 3)), min_size=1))
def test_winners_are_those_of_a_selection(candidates):
    table = pd.DataFrame(candidates, columns=["AIC", "n_params"]).assign(status="ok").reset_index()
    selection = ms.Selection(table, [], keys=["index"], criteria=["AIC"], criterion="AIC", title="")
    expected = selection.winners["index"].get("AIC", -1)
    assert winning(table["AIC"].to_numpy(float), table["n_params"].to_numpy()) == expected


def test_with_one_component_equivalent_families_are_right():
    truth = ([1], [[0, 0]], [[1, 0.8], [0.8, 1]])
    result = ms.criterion_study(truth, 100, 4, n_components=1, families=["EII", "VVV"])
    assert result.family == "EEE"
    assert (result.table["right_model"] == 1).all()
    assert "not a candidate" not in result.summary()


def test_a_truth_outside_the_grid_is_named():
    result = ms.criterion_study(TWO, 50, 2, n_components=[1, 3])
    assert "not a candidate" in result.summary()
    assert "no criterion finds" in result.summary()


def test_samples_too_small_for_any_candidate_count_as_misses(tmp_path):
    result = ms.criterion_study(ms.datasets.FOUR_GROUPS, 5, 3, n_components=4, families="VVV")
    assert (result.table["right_model"] == 0).all()
    assert "In 3 samples no candidate" in result.summary()
    assert result.report(tmp_path / "page.html").exists()


def test_the_tables_agree_with_the_choices(study):
    table, choices = study.table, study.choices.set_index(["n", "criterion", "replicate"])
    right = ((choices["family"] == "E") & (choices["n_components"] == 2)).astype(float).sort_index()
    np.testing.assert_allclose(
        right.groupby(["n", "criterion"], observed=True).mean(), table["right_model"]
    )
    np.testing.assert_allclose(
        table[["too_few", "right_n_components", "too_many"]], study.frequencies()
    )
    np.testing.assert_allclose(study.frequencies("model")["E", 2], table["right_model"])
    paired = stats.ttest_rel(right[30, "SBC"], right[30, "AIC"])
    advantage, error = study.compare("bic").loc[(30, "AIC")]
    assert advantage / error == pytest.approx(paired.statistic)
    assert "SBC" in study.leaders()[200]


def test_threads_backend_and_other_sizes_do_not_change_a_sample(study):
    alone = ms.criterion_study(TWO, 30, 12, n_components=range(1, 4), n_jobs=1)
    pd.testing.assert_frame_equal(alone.choices, study.choices.query("n == 30"), check_exact=True)
    with joblib.parallel_config(backend="loky"):
        spread = ms.criterion_study(TWO, 30, 12, n_components=range(1, 4), n_jobs=2)
    pd.testing.assert_frame_equal(spread.choices, alone.choices, check_exact=True)
    other = ms.criterion_study(TWO, 30, 12, n_components=range(1, 4), random_state=1)
    assert not other.choices.equals(alone.choices)


def test_a_selection_lends_its_winner_size_and_grid(faithful):
    selection = ms.select_mixture("~ .", faithful, [1, 2], ["EEI", "VVV"], cv=2)
    result = ms.criterion_study(selection, n_replicates=3)
    assert (result.family, result.grid.sizes, result.grid.cv) == ("VVV", [1, 2], 2)
    assert result.table.loc[(272, "CV"), "right_n_components"] == 1
    names = {"data": faithful}
    exec(result.call, names)
    pd.testing.assert_frame_equal(names["study"].choices, result.choices)


@pytest.mark.parametrize(
    ("formula", "name", "more"),
    [
        ("yn ~ x + I(x^2)", "npreg", {}),
        ("yn ~ x + I(x^2)", "npreg", {"mixing": "~ x"}),
        ("~ .", "faithful", {"noise": True}),
    ],
)
def test_any_fitted_model_can_be_the_truth(formula, name, more):
    fit = ms.MixtureModel(2, formula=formula, **more).fit(ms.datasets.load(name))
    result = ms.criterion_study(fit, 400, 3, n_components=range(1, 4), families="VVV")
    assert result.table.loc[(400, "SBC"), "right_model"] == 1
    assert 0 < result.table.loc[(400, "SBC"), "divergence"] < 0.1


def test_outputs(study, tmp_path):
    assert "Monte Carlo error" in pickle.loads(pickle.dumps(study)).summary()
    assert "<table>" in study._repr_html_()
    drawn = study.plot("n_components").axes[0].containers[2].lines[0].get_ydata().astype(float)
    np.testing.assert_allclose(drawn, 100 * study.table["right_n_components"][:, "SBC"])
    page = study.report(tmp_path / "study.html").read_text()
    assert page.count("data:image/png") == 3
    assert "criterion_study(truth, [30, 200], 12" in page


def test_wilson_intervals_equal_scipys():
    expected = stats.binomtest(3, 20).proportion_ci(method="wilson")
    np.testing.assert_allclose(wilson_interval(np.array(0.15), 20), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("truth", "more", "message"),
    [
        (ms.MixtureModel(), {}, "fitted MixtureModel"),
        ({"weights": [1], "means": [0]}, {}, "covariances"),
        (([1, -1], [0, 1], [1, 1]), {}, "positive number"),
        (([1, 1], [0, 1, 2], [1, 1]), {}, r"means has shape \(3,\)"),
        (([1, 1], [0, np.nan], [1, 1]), {}, "means must be"),
        (([1, 1], [[0], [1, 2]], [1, 1]), {}, "means must be"),
        (([1], [[0, 0]], [1, 1]), {}, "covariances has shape"),
        (([1], [[0, 0]], [[1, 2], [2, 1]]), {}, "positive definite"),
        (([1], [[0, 0]], [[1, 0.5], [0.1, 1]]), {}, "symmetric"),
        (([1], [0], [0]), {}, "positive definite"),
        (TWO, {"sample_sizes": None}, "sample_sizes"),
        (TWO, {"sample_sizes": [10.5]}, "sample size"),
        (TWO, {"sample_sizes": 10**12}, "memory"),
        (TWO, {"n_replicates": 1}, "n_replicates"),
        (TWO, {"n_replicates": 10**9}, "limit"),
        (TWO, {"true_family": "X"}, "no family"),
        (TWO, {"icomp_scale": "x"}, "icomp_scale"),
    ],
)
def test_bad_input_names_its_cause(truth, more, message):
    with pytest.raises(ValueError, match=message):
        ms.criterion_study(truth, **{"sample_sizes": 50, **more})
