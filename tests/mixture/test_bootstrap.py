"""The bootstraps against mclust's errors, closed forms and the observed information."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import mssr_stats as ms
from mssr_stats.mixture import FAMILIES
from mssr_stats.mixture.inference.bootstrap import METHODS, matching
from mssr_stats.runtime import TooLargeError

# MclustBootstrap 6.1.3 with 999 replicates, for faithful VVV with K = 2: the weights, the means,
# and each covariance's upper triangle.
MCLUST = {
    "nonparametric": [
        *(0.02862, 0.02862, 0.03233, 0.46183, 0.02934, 0.60733),
        *(0.02007, 0.26821, 4.35166, 0.01442, 0.16831, 4.34544),
    ],
    "parametric": [
        *(0.02904, 0.02904, 0.03136, 0.45381, 0.02692, 0.57414),
        *(0.01883, 0.20733, 3.83399, 0.01015, 0.15830, 4.94691),
    ],
}


@pytest.fixture(scope="module")
def faithful():
    return ms.MixtureModel(2, formula="~ eruptions + waiting").fit(ms.datasets.load("faithful"))


def groups(n, seed=0, gap=5.0):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, n))
    second = rng.random(n) < expit(z - 0.6)
    a, b = rng.normal(size=(2, n)) + gap * second
    return pd.DataFrame({"a": a, "b": b, "y": a + np.where(second, -x, x), "x": x, "z": z})


@pytest.mark.parametrize("method", METHODS)
def test_faithful_agrees_with_mclust(faithful, method):
    table = faithful.bootstrap(method=method).table.query("parameter != 'sd'")
    # Two errors from 999 replicates differ by about 3%. Exponential weights imitate resampling.
    expected = MCLUST.get(method, MCLUST["nonparametric"])
    np.testing.assert_allclose(table["std_error"], expected, rtol=0.1)
    assert (table["conf_low"] < table["estimate"]).all()
    assert (table["conf_high"] > table["estimate"]).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_agrees_with_its_sandwich(family):
    frame = groups(1000)
    stretched = frame.assign(b=frame["b"] * 2 + frame["a"] * ("I" not in family))
    fit = ms.MixtureModel(2, family, formula="~ a + b").fit(stretched)
    ours, expected = fit.bootstrap(400).table, fit.information(robust=True).table
    np.testing.assert_allclose(ours["std_error"], expected["std_error"], rtol=0.15)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("formula", "settings"),
    [
        ("y ~ x", {"mixing": "~ z"}),
        ("~ a + b", {"noise": True}),
        ("~ a + b", {"prior": True}),
        ("~ a + b", {"missing": "em"}),
        ("y + b ~ x", {"weight_type": "survey"}),
    ],
)
def test_untidy_fits_agree_with_their_information(method, formula, settings):
    frame, rng = groups(800), np.random.default_rng(1)
    if "noise" in settings:
        frame.loc[:99, ["a", "b"]] = rng.uniform(-15, 20, (100, 2))
    if "missing" in settings:  # at random, but far from completely so
        frame["b"] = frame["b"].mask(rng.random(800) < expit(frame["a"] - 5))
    weights = rng.uniform(10, 90, 800) if "weight_type" in settings else None
    fit = ms.MixtureModel(2, formula=formula, **settings).fit(frame, sample_weight=weights)
    ours = fit.bootstrap(300, method).table
    expected = fit.information(robust=method != "parametric").table
    np.testing.assert_allclose(ours["std_error"], expected["std_error"], rtol=0.22)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [0.5, 7])
def test_frequency_weights_count_as_rows(method, count):
    values = np.random.default_rng(0).normal(size=(200, 1))
    fit = ms.MixtureModel().fit(values, sample_weight=np.full(200, count))
    error = fit.bootstrap(method=method).table.set_index("parameter").loc["mean", "std_error"]
    assert error == pytest.approx(values.std() / np.sqrt(200 * count), rel=0.07)


def test_a_long_table_of_overlapping_groups_is_run_to_convergence():
    fit = ms.MixtureModel(2, "E", formula="~ a").fit(groups(33_000, gap=2.0))
    ours, expected = fit.bootstrap(40).table, fit.information().table
    np.testing.assert_allclose(ours["std_error"], expected["std_error"], rtol=0.3)


def test_labels_hold_when_the_weights_tie():
    values = np.random.default_rng(0).normal(size=200) + np.repeat([0, 8], 100)
    draws = ms.MixtureModel(2).fit(values[:, None]).bootstrap(200).draws
    assert 0.3 < np.mean(draws.iloc[:, 0] > draws.iloc[:, 1]) < 0.7
    assert draws.xs("mean", axis=1, level="parameter").std().max() < 0.15


@given(st.permutations(range(4)))
def test_matching_undoes_any_permutation(order):
    fit = ms.MixtureModel(4, formula="~ a + b").fit(groups(300)).mixture_
    moved = fit.reordered(np.array(order)).parameters
    parts = (moved.weights[None], moved.coefficients[None] + 0.01, moved.covariances[None] * 1.1)
    assert list(np.array(order)[matching(fit, np.ones((4, 1, 1)), *parts)[0]]) == [0, 1, 2, 3]


@pytest.mark.parametrize("method", METHODS)
def test_draws_depend_on_the_seed_alone(faithful, method):
    draws = faithful.bootstrap(300, method, n_jobs=1).draws
    assert draws.equals(faithful.bootstrap(300, method, n_jobs=3).draws)
    assert not draws.equals(faithful.bootstrap(300, method, random_state=1).draws)


def test_other_processes_give_the_same_results(faithful):
    selection = ms.select_mixture("y ~ x", groups(100), 1, "V", mixing="~ z")
    draws, test = faithful.bootstrap(300).draws, selection.likelihood_ratio_test(None, 130).draws
    with joblib.parallel_config(backend="loky"):
        assert faithful.bootstrap(300, n_jobs=2).draws.equals(draws)
        assert selection.likelihood_ratio_test(None, 130, n_jobs=2).draws.equals(test)


def test_replicates_without_a_rare_level_are_replaced_or_refused():
    frame = groups(200).assign(g=["rare"] * 2 + ["usual"] * 198)
    result = ms.MixtureModel(formula="a ~ g").fit(frame).bootstrap(200)
    assert len(result.draws) == 200
    assert 15 < result.n_failed < 50  # exp(-2) of the samples lack both rows
    assert "no rows for one of its terms" in result.summary()
    fit = ms.MixtureModel(formula="a ~ g").fit(frame.assign(g=[*"abcdefghijkl", *"z" * 188]))
    with pytest.raises(ValueError, match='method="weighted"'):
        fit.bootstrap(50)
    assert fit.bootstrap(50, "weighted").n_failed == 0


def test_summary_and_tidy_show_the_errors(faithful):
    result = faithful.bootstrap(199, level=0.9)
    row = result.table.query("component == 1 and parameter == 'mean'").iloc[1]
    tidy = faithful.tidy(result)
    shown = tidy.loc[1, [f"mean_waiting{end}" for end in ("", "_se", "_low", "_high")]]
    assert list(shown) == list(row[["estimate", "std_error", "conf_low", "conf_high"]])
    pd.testing.assert_frame_equal(tidy[faithful.tidy().columns], faithful.tidy())
    assert row["conf_low"] == pytest.approx(np.sort(result.draws.iloc[:, row.name])[9])
    line = " ".join(f"{value:.3f}" for value in shown)
    assert f"mean of waiting {line}" in faithful.summary(result)
    assert "[0.05 0.95]" in result.summary()
    assert "parametric bootstrap, from 999" in faithful.summary("parametric")
    assert "std err" not in faithful.summary()
    assert pickle.loads(pickle.dumps(result)).table.equals(result.table)
    other = ms.MixtureModel(2, "EEE").fit(ms.datasets.load("faithful"))
    with pytest.raises(ValueError, match="another fit"):
        other.summary(result)


def test_reports_keep_names_as_text(tmp_path):
    frame = ms.datasets.load("faithful").rename(columns={"waiting": "<b>$w$"})
    selection = ms.select_mixture("~ .", frame, 2, "VVV", noise=True)
    results = [selection.best().bootstrap(50), selection.best().information()]
    page = selection.report(tmp_path / "all.html", include=results).read_text()
    assert "Standard errors (nonparametric bootstrap)" in page
    assert "Standard errors (information)" in page
    assert "mean of &lt;b&gt;$w$" in page and "<b>$w$" not in page
    assert "fit.bootstrap(50, " in results[0].report(tmp_path / "own.html").read_text()
    assert results[0].plot("sd").axes[0].get_xlabel() == "sd of eruptions"


def test_draws_reach_arviz():
    import arviz

    frame = groups(300)
    frame.loc[:19, "y"] = np.linspace(-40, 40, 20)
    fit = ms.MixtureModel(2, formula="y + b ~ x", mixing="~ z", noise=True).fit(frame)
    result = fit.bootstrap(60, "weighted")
    posterior = result.to_arviz()["posterior"]
    slope = posterior["coefficient"].sel(component=1, variable="y", term="x")
    np.testing.assert_array_equal(slope[0], result.draws[1, "coefficient", "y", "x"].to_numpy())
    np.testing.assert_allclose(posterior["weight"].sum("component") + posterior["noise_weight"], 1)
    covariances = posterior["covariance"].to_numpy()
    np.testing.assert_array_equal(covariances, covariances.swapaxes(-1, -2))
    np.testing.assert_allclose(covariances[..., 1, 1], posterior["sd"][..., 1] ** 2)
    odds = posterior["mixing"].sel(share="noise", covariate="z")
    np.testing.assert_array_equal(odds[0], result.draws[-1, "mixing", "", "z"].to_numpy())
    assert len(arviz.summary(result.to_arviz(), var_names=["weight"], kind="stats")) == 2
    assert "variable" not in posterior.dims  # ArviZ 1.x keeps that name for itself
    assert "coefficient[1, y, x]" in arviz.summary(result.to_arviz(), kind="stats").index


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_replicates": 1}, "at least 2"),
        ({"n_replicates": 10**9}, "over the limit"),
        ({"method": "bs"}, "'nonparametric' or"),
        ({"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_settings_are_named(faithful, settings, message):
    with pytest.raises(ValueError, match=message):
        faithful.bootstrap(**settings)


def test_huge_counts_can_be_resampled_but_not_simulated():
    fit = ms.MixtureModel(resolution=0).fit(
        np.arange(10.0)[:, None], sample_weight=np.full(10, 1e9)
    )
    assert fit.bootstrap().table["std_error"][1] == pytest.approx(np.sqrt(8.25e-10), rel=0.07)
    with pytest.raises(TooLargeError, match="survey"):
        fit.bootstrap(method="parametric")
