import numpy as np
import pandas as pd
import pytest
from scipy.linalg import block_diag

import mssr_stats as ms
from mssr_stats.criteria import CRITERIA, matrix_complexity
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import search
from mssr_stats.mixture.table import Table

EXACT = {"tol": 1e-13, "max_iter": 20_000, "resolution": 0}
SETS = ("iris", "faithful", "penguins", "waiting")


@pytest.fixture
def starts(iris, faithful, penguins):
    long = (faithful["eruptions"] > 3).astype(int)
    return {
        "iris": (iris.iloc[:, :4], iris["Species"].cat.codes),
        "faithful": (faithful, long),
        "penguins": (penguins.iloc[:, 1:], penguins["species"].cat.codes),
        "waiting": (faithful[["waiting"]], long),
    }


@pytest.fixture
def scattered(mclust, faithful):
    extra = pd.DataFrame(mclust["outliers"]["scatter"], columns=faithful.columns)
    return pd.concat([faithful, extra], ignore_index=True)


@pytest.mark.filterwarnings("ignore:No sound fit")
@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("option", ["prior", "noise", "noise_and_prior"])
def test_em_agrees_with_mclust_in_every_family(mclust, starts, option, name):
    x, labels = starts[name]
    z = np.eye(labels.max() + 1)[labels]
    init = np.column_stack([0.9 * z, np.full(len(z), 0.1)]) if "noise" in option else z
    options = {"noise": "noise" in option, "prior": "prior" in option, "init": init, **EXACT}
    for family, peer in mclust[option][name].items():
        fit = ms.MixtureModel(z.shape[1], family, **options).fit(x)
        if peer["bic"] == "NA":
            assert np.isfinite(fit.loglik_)
        elif family == "VVE" or (option, family) == ("noise_and_prior", "E"):
            assert fit.loglik_ > peer["loglik"]  # mclust stops short, or collapses
        else:
            slack = (
                0.02 if family == "EEI" and "prior" in option else 2e-4
            )  # it omits the shrinkage
            assert fit.criteria_["SBC"] == pytest.approx(-peer["bic"], abs=slack), family
            shares = np.r_[fit.weights_, fit.noise_weight_][: init.shape[1]]
            np.testing.assert_allclose(np.sort(shares), np.sort(peer["shares"]), atol=slack)


@pytest.mark.parametrize("name", SETS)
def test_the_prior_with_one_component(mclust, starts, name):
    peer = mclust["prior_one"][name]
    sel = ms.select_mixture("~ .", starts[name][0], 1, list(peer), prior=True, resolution=0)
    np.testing.assert_allclose(sel.table["SBC"], -np.array(list(peer.values())), atol=1e-5)


def test_the_prior_with_fewer_rows_than_variables(mclust, iris):
    fit = ms.MixtureModel(prior=True, resolution=0).fit(iris.iloc[[5, 50, 100], :4])
    np.testing.assert_allclose(fit.covariances_[0], mclust["prior_wide"], rtol=1e-6)


def test_the_prior_keeps_small_components_regular():
    x = np.random.default_rng(0).normal(size=(14, 5))
    assert ms.select_mixture("~ .", x, 3, "VVV").table["loglik"].isna().all()
    for family in ("VEE", "EVE", "VVE", "EVV", "VVV"):
        fit = ms.MixtureModel(2, family, prior=True).fit(x)
        assert np.linalg.eigvalsh(fit.covariances_).min() > 1e-3


def test_the_rounding_floor_does_not_undo_the_prior(iris):
    table = Table(iris.iloc[::13, :4].to_numpy(), np.ones(12), np.full(4, 0.1))
    (fit,) = search(Problem(table, Options(prior=True)), 3, ["VVV"])
    assert fit.floored.any() and fit.status == "ok"


def test_selection_with_noise_agrees_with_mclust(mclust, scattered):
    peer = mclust["outliers"]
    sel = ms.select_mixture("~ .", scattered, range(1, 5), noise=True, resolution=0)
    assert sel.best().n_components == peer["size"]
    fit = sel[peer["family"], peer["size"]]
    assert -peer["bic"] - 2 < fit.criteria_["SBC"] < -peer["bic"] + 0.01
    assert abs(np.sum(fit.labels_ == -1) - peer["noise"]) <= 3
    assert fit.weights_.sum() + fit.noise_weight_ == pytest.approx(1)


def test_a_given_volume_is_the_noise_density(scattered):
    fit = ms.MixtureModel(2, noise=500.0).fit(scattered.to_numpy())
    far = fit.score_samples([[50.0, 0.0]])
    np.testing.assert_allclose(far, np.log(fit.noise_weight_ / 500))
    assert "volume 500" in fit.summary()


def test_noise_that_gets_no_weight():
    x = (
        np.random.default_rng(0).uniform(size=(400, 3))
        + np.repeat([0, 30], 200)[:, None] * np.eye(3)[0]
    )
    options = {"n_components": 2, "family": "EII", "tol": 1e-12}
    plain, noisy = (ms.MixtureModel(noise=noise, **options).fit(x) for noise in (False, 1e9))
    assert noisy.noise_weight_ < 1e-9 and noisy.mixture_.status == "ok"
    assert noisy.loglik_ == pytest.approx(plain.loglik_, abs=1e-6)
    assert noisy.n_params_ == plain.n_params_ + 2
    assert np.isfinite(list(noisy.criteria_.values())).all()
    assert "less than half a row" in noisy.summary()
    assert noisy.merge().tidy()["size"].tolist() == [200, 200, 0]


def test_noise_and_prior_show_everywhere(scattered, tmp_path):
    sel = ms.select_mixture("~ .", scattered, 2, "VVV", noise=True, prior=True)
    page, fit = sel.report(tmp_path / "page.html").read_text(), sel.best()
    for words in ("conjugate prior", "uniform"):
        assert words in page and words in fit.summary() and words in sel.summary()
    assert "noise=True" in page and "prior=True" in page
    assert "noise" in fit.plot().axes[0].get_legend_handles_labels()[1]
    assert fit.tidy()["component"].tolist() == [0, 1, -1]
    assert fit.predict_proba(scattered).columns.tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    "options",
    [{"noise": True}, {"prior": True}, {"missing": "em"}, {"noise": True, "missing": "em"}],
    ids=str,
)
def test_criteria_are_free_of_units(scattered, options):
    if "missing" in options:
        scattered.loc[::5, "waiting"] = np.nan
    diagonal = [] if "prior" in options else ["VEI", "VVI"]  # their prior has one scale
    for factors, families in (([1e-7, 1e-7], None), ([1e5, 1e-3], ["EEE", "VVV", *diagonal])):
        a, b = (
            ms.select_mixture("~ .", table, [1, 2], families, **options).table
            for table in (scattered, (scattered + 40) * factors)
        )
        shift = 2 * scattered.notna().sum() @ np.log(factors)
        np.testing.assert_allclose(b[list(CRITERIA)] - shift, a[list(CRITERIA)], atol=1e-3)


def test_the_complexity_with_noise_is_that_of_the_textbook_blocks(scattered):
    fit, n = ms.MixtureModel(2, noise=True, tol=1e-13).fit(scattered), len(scattered)
    sd, upper = scattered.std(ddof=0).to_numpy(), list(zip(*np.triu_indices(2), strict=True))
    shares = np.r_[fit.weights_, fit.noise_weight_]
    blocks = [np.diag(np.linalg.eigvalsh(np.diag(shares) - np.outer(shares, shares))[1:]) / n]
    for weight, s in zip(fit.weights_, fit.covariances_ / np.outer(sd, sd), strict=True):
        wishart = [[s[i, k] * s[j, m] + s[i, m] * s[j, k] for k, m in upper] for i, j in upper]
        blocks.append(block_diag(s, wishart) / (n * weight))
    expected = -2 * fit.loglik_ + 2 * matrix_complexity(*blocks)
    assert fit.criteria_["ICOMP_IFIM"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("option", ["noise", "missing", "prior"])
def test_icomp_finds_the_true_number_of_components(option):
    rng = np.random.default_rng(0)
    x = np.vstack(
        [rng.normal(c, s, (200, 2)) for c, s in (([0, 0], 1), ([7, 0], 0.7), ([3, 7], 1.3))]
    )
    if option == "noise":
        x = np.vstack([x, rng.uniform(-8, 15, (60, 2))])
    elif option == "missing":
        x[::7, 0] = x[3::7, 1] = np.nan
    sel = ms.select_mixture(
        "~ .", x, range(1, 6), **{option: "em" if option == "missing" else True}
    )
    assert sel.winners.loc[["SBC", "ICOMP_PEU"], "n_components"].tolist() == [3, 3]


def test_all_the_options_together_in_a_regression():
    rng = np.random.default_rng(0)
    x, slope = rng.uniform(0, 10, 600), np.repeat([2.0, -1.0], [360, 240])
    y = np.column_stack([slope * x, 5 - slope * x]) + rng.normal(size=(600, 2))
    y[::15] = rng.uniform(-30, 30, (40, 2))
    y[1::6, 0] = np.nan
    table = pd.DataFrame({"x": x, "a": y[:, 0], "b": y[:, 1], "w": rng.uniform(50, 90, 600)})
    options = {"noise": True, "prior": True, "missing": "em", "weight_type": "survey"}
    fit = ms.select_mixture("a + b ~ x", table, [1, 2, 3], "EEE", weights="w", **options).best()
    np.testing.assert_allclose(fit.coefficients_[:, 1], [[2, -2], [-1, 1]], atol=0.07)
    assert fit.noise_weight_ == pytest.approx(40 / 600, abs=0.02)
    assert np.abs(fit.impute()["a"] - slope * x)[1::6].median() < 0.3
    assert "conjugate prior" in fit.summary()
