import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import adjusted_rand_score

import mssr_stats as ms

EXACT = {"tol": 1e-14, "max_iter": 50_000, "resolution": 0}


@pytest.fixture(scope="module")
def waiting():
    return ms.MixtureModel(2, "V", formula="~ waiting", **EXACT).fit(ms.datasets.load("faithful"))


def test_merging_agrees_with_mclust(mclust, faithful):
    peer = mclust["merging"]
    fit = ms.MixtureModel(5, "EEE", init=peer["start"], **EXACT).fit(faithful)
    assert fit.loglik_ == pytest.approx(peer["loglik"], abs=1e-5)
    merged = fit.merge()
    np.testing.assert_allclose(merged.table["entropy"][::-1], peer["entropy"], atol=0.01)
    for count, sizes in enumerate(peer["sizes"], 1):
        assert sorted(merged.tidy(count)["size"]) == sizes
    assert (merged.elbow, merged.suggested) == (peer["elbow"], 2)


def test_merging_finds_clusters_that_are_not_gaussian(tmp_path):
    rng = np.random.default_rng(0)
    x = np.vstack(
        [rng.gamma(2, 1, (n, 2)) + c for n, c in ((500, 0), (300, [14, 0]), (200, [0, 14]))]
    )
    fit = ms.MixtureModel(7).fit(x)
    merged = fit.merge()
    assert merged.n_clusters == 3 and fit.merge(4).predict().nunique() == 4
    assert adjusted_rand_score(np.repeat([0, 1, 2], [500, 300, 200]), merged.predict()) > 0.98
    np.testing.assert_allclose(merged.tidy()["weight"], [0.5, 0.3, 0.2], atol=0.01)
    added = pd.DataFrame(fit.predict_proba(x[:9])).T.groupby(merged.components()).sum().T
    np.testing.assert_allclose(merged.predict_proba(x[:9]), added)
    assert "merged by entropy" in merged.report(tmp_path / "page.html").read_text()
    with pytest.raises(ValueError, match="only 7 components"):
        fit.merge(8)


@pytest.mark.parametrize("k", [1, 2, 4])
def test_separate_components_stay_apart(k):
    x = np.random.default_rng(0).normal(size=(400, 1)) + 9 * (np.arange(400) % k)[:, None]
    merged = ms.MixtureModel(k).fit(x).merge()
    assert merged.n_clusters == k and len(merged.plot().axes) == 1 + (k > 1)


def test_merging_leaves_noise_alone_and_counts_weights(iris):
    weights = np.random.default_rng(0).integers(1, 4, 150)
    iris.iloc[0, :4] = 20, 9, 0.1, 7
    model = ms.MixtureModel(3, "EEE", formula="~ .", noise=True)
    weighted = model.fit(iris, sample_weight=weights).merge(1)
    plain = model.fit(iris.loc[iris.index.repeat(weights)]).merge(1)
    pd.testing.assert_frame_equal(weighted.table, plain.table)
    assert weighted.predict(iris.iloc[:2]).tolist() == [-1, 0]
    assert "noise" in weighted.plot().axes[1].get_legend_handles_labels()[1]


@pytest.mark.parametrize(("name", "means_weight"), [("means", 1), ("both", 0.5)])
def test_projection_agrees_with_mclust(mclust, iris, name, means_weight):
    peer = mclust["projection"][name]
    view = ms.MixtureClassifier(1, "VVV", formula="Species ~ .").fit(iris).project(means_weight)
    np.testing.assert_allclose(view.table["eigenvalue"], peer["values"], rtol=1e-6)
    cosines = (view.basis / np.linalg.norm(view.basis, axis=0) * np.array(peer["basis"])).sum()
    np.testing.assert_allclose(cosines.abs(), 1, atol=1e-8)


def test_the_projection_of_means_is_fishers(iris):
    x = iris.iloc[:, :4]
    scores = ms.MixtureClassifier(1, "EEE").fit(x, iris["Species"]).project().transform(x)
    fisher = LinearDiscriminantAnalysis().fit_transform(x, iris["Species"])
    np.testing.assert_allclose(abs(np.corrcoef(scores.T, fisher.T)[:2, 2:]), np.eye(2), atol=1e-8)
    np.testing.assert_allclose(scores.cov(ddof=0), np.eye(2), atol=1e-9)


def test_projection_finds_a_difference_in_spread_whatever_the_units():
    x = np.random.default_rng(0).normal(size=(2000, 6))
    x[::2, 4] *= 6
    views = [ms.MixtureModel(2, "VVI").fit(x * s).project(0.5) for s in (1, 1e3 ** np.arange(6))]
    assert views[0].correlations.loc["x5", "direction 1"] > 0.99
    pd.testing.assert_frame_equal(views[0].correlations, views[1].correlations, atol=1e-5)
    assert views[0].plot([2, 1]).axes[0].get_ylabel().startswith("direction 1")


def test_distribution_agrees_with_mclust(mclust, waiting):
    peer = mclust["distribution"]
    np.testing.assert_allclose(waiting.cdf(peer["at"]), peer["cdf"], atol=1e-5)
    np.testing.assert_allclose(waiting.quantile([0.05, 0.5, 0.95]), peer["quantiles"], atol=0.01)


@given(st.floats(1e-200, 1 - 1e-12))
def test_quantiles_invert_the_distribution_function(waiting, p):
    assert waiting.cdf(waiting.quantile(p)) == pytest.approx(p, rel=1e-9)


def test_one_component_is_the_normal_distribution():
    x = np.random.default_rng(0).normal(3, 2, (300, 2))
    found, normal = (
        ms.MixtureModel().fit(x).distribution("x2"),
        stats.norm(*stats.norm.fit(x[:, 1])),
    )
    levels = np.array([[0, 1e-12, 0.3], [1 - 1e-12, 1, np.nan]])
    np.testing.assert_allclose(found.quantile(levels), normal.ppf(levels), rtol=1e-9)
    assert found.distance == pytest.approx(stats.kstest(x[:, 1], normal.cdf).statistic)
    np.testing.assert_allclose(found.qq()["model"], normal.ppf((np.arange(300) + 0.5) / 300))
    np.testing.assert_array_equal(found.qq()["data"], np.sort(x[:, 1]))
    assert found.cdf(pd.Series([3.0], ["a"])).index.tolist() == ["a"]


def test_the_distribution_function_integrates_the_density_with_noise(faithful):
    fit = ms.MixtureModel(2, noise=True).fit(faithful[["waiting"]].to_numpy())
    grid = np.linspace(43, 96, 2000)
    area = cumulative_trapezoid(np.exp(fit.score_samples(grid[:, None])), grid, initial=0)
    assert fit.noise_weight_ > 0.05
    np.testing.assert_allclose(fit.cdf(grid) - fit.cdf(43), area, atol=1e-6)
    np.testing.assert_allclose(fit.quantile(fit.cdf(grid)), grid)


def test_plots_and_sections_of_one_variable(waiting, tmp_path):
    points = waiting.plot("qq").axes[0].collections[0].get_offsets()
    assert np.abs(points[:, 0] - points[:, 1])[2:-2].max() < 2
    assert waiting.plot("cdf").axes[0].get_xlabel() == "waiting"
    page = waiting.report(tmp_path / "page.html", include=[waiting.distribution()]).read_text()
    assert "The distribution of waiting" in page


def test_mistakes_after_a_fit(waiting, faithful):
    both, line = (ms.MixtureModel(formula=f).fit(faithful) for f in ("~ .", "waiting ~ eruptions"))
    for call, message in (
        (lambda: waiting.quantile(95), "between 0 and 1"),
        (lambda: waiting.project(2), "from 0 to 1"),
        (lambda: waiting.project().plot(2), "one or two of"),
        (lambda: both.cdf(1), "Name one variable"),
        (lambda: both.cdf(1, "wait"), "no variable 'wait'"),
        (both.project, "No direction"),
        (line.project, "regressions"),
        (line.distribution, "regression"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
