import pickle

import gstools as gs
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from scipy.stats import multivariate_normal

import mssr_stats as ms
from mssr_stats.geostat import select_variogram
from mssr_stats.geostat.data.reading import read_survey
from mssr_stats.geostat.variography import likelihood
from mssr_stats.geostat.variography.deviance import Deviance
from mssr_stats.geostat.variography.library import families
from mssr_stats.geostat.variography.parameters import parameter_table


@pytest.fixture(scope="module")
def choice(meuse):
    return ms.variogram("log(zinc) ~ sqrt(dist)", meuse).select()


def test_the_library_and_its_scores(choice, meuse):
    table = choice.table
    assert isinstance(choice, ms.Selection) and (table["status"] == "ok").all()
    assert set(table["model"]) == {
        "Spherical",
        "Exponential",
        "Gaussian",
        "Matern",
        "Stable",
        "Nugget",
    }
    assert list(choice.winners.index) == ["AIC", "SBC", "ICOMP_IFIM", "ICOMP_PEU", "CV"]
    assert_allclose(table["AIC"], -2 * table["loglik"] + 2 * table["n_params"])
    assert_allclose(table["SBC"], -2 * table["loglik"] + np.log(155) * table["n_params"])
    best = choice.best("CV")
    assert isinstance(best.model, gs.CovModel)
    misses = ms.kriging("log(zinc) ~ sqrt(dist)", meuse, model=best).cross_validate()["residual"]
    assert best.scores["CV"] == pytest.approx(np.sqrt(np.mean(misses**2)))
    assert pickle.loads(pickle.dumps(choice)).best().model == choice.best().model


def test_a_wider_family_fits_at_least_as_well(choice):
    loglik = choice.table.pivot(index="model", columns="geometry", values="loglik").dropna()
    assert (loglik["anisotropic"] >= loglik["isotropic"] - 1e-6).all()
    assert loglik.loc["Stable", "isotropic"] >= loglik.loc["Gaussian", "isotropic"] - 1e-6
    assert loglik.loc["Matern", "isotropic"] >= loglik.loc["Exponential", "isotropic"] - 1e-6


@pytest.mark.parametrize("dim", [2, 3])
def test_the_returned_model_has_the_stated_likelihood(dim, field, covariance_matrix):
    truth = gs.Exponential(
        dim=dim, len_scale=0.5, anis=[0.4, 0.2], angles=[2, 0.5, -1], nugget=0.05
    )
    data = field(truth, 150)
    points, values = data.to_numpy()[:, :dim], data["v"].to_numpy()
    fit = select_variogram(points, values, models="Matern")["anisotropic", "Matern"]
    matrix = covariance_matrix(fit.model, points, points) + fit.model.nugget * np.eye(150)
    weights = np.linalg.solve(matrix, np.ones(150))
    residual = values - weights @ values / weights.sum()
    deviance = 149 * np.log(2 * np.pi) + np.linalg.slogdet(matrix)[1] + np.log(weights.sum())
    deviance += residual @ np.linalg.solve(matrix, residual)
    assert fit.loglik == pytest.approx(-deviance / 2, abs=1e-5)


def test_icomp_is_c1_of_the_inverse_information(meuse):
    fit = ms.variogram("log(zinc) ~ 1", meuse).select("exp", method="ml", anisotropy=False).best()
    model, points, n = fit.model, meuse[["x", "y"]].to_numpy(float), 155
    lag = np.linalg.norm(points[:, None] - points, axis=2) / model.len_scale
    matrix = model.var * np.exp(-lag) + model.nugget * np.eye(n)
    by_share = model.sill * (np.eye(n) - np.exp(-lag))
    changes = np.linalg.solve(matrix, [matrix, by_share, model.var * lag * np.exp(-lag)])
    information = np.zeros((4, 4))
    information[0, 0] = np.linalg.inv(matrix).sum() * np.log(meuse["zinc"]).var(ddof=0)
    information[1:, 1:] = np.einsum("aij,bji->ab", changes, changes) / 2
    inverse = np.linalg.inv(information)
    c1 = 2 * np.log(np.trace(inverse) / 4) - np.linalg.slogdet(inverse)[1] / 2
    assert fit.scores["ICOMP_IFIM"] == pytest.approx(-2 * fit.loglik + 2 * c1, abs=1e-3)
    assert fit.scores["ICOMP_PEU"] == pytest.approx(-2 * fit.loglik + 4 + np.log(n) * c1, abs=1e-2)


@pytest.mark.parametrize("restricted", [True, False])
def test_the_gradient_of_the_block_likelihood(restricted, field):
    data = field(gs.Exponential(dim=3, len_scale=0.3, nugget=0.1), 450)
    survey = read_survey("v ~ x", data, list("xyz"), False)
    rng = np.random.default_rng(0)
    blocks = likelihood.Likelihood(survey.sites, survey.values, survey.drift, rng, restricted)
    objective = Deviance(blocks, families("Stable", survey.space)[0].with_anisotropy())
    at = np.array([-1.5, 0.2, 0.3, -0.2, 0.1, 0.4, -0.3, -2])
    numeric = [(objective.value(at + h) - objective.value(at - h)) / 2e-5 for h in 1e-5 * np.eye(8)]
    assert len(blocks.blocks) > 1
    assert_allclose(objective.value_and_gradient(at)[1], numeric, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("method", ["reml", "wls"])
def test_anisotropy_is_recovered(method, field):
    truth = gs.Exponential(dim=2, len_scale=0.15, anis=0.3, angles=np.radians(60), nugget=0.05)
    vg = ms.variogram("v ~ 1", field(truth, 900), cutoff=0.25)
    best = vg.select("Exponential", method=method, anisotropy=True).best()
    found = best.tidy().set_index("parameter")["estimate"]
    assert found["azimuth"] == pytest.approx(30, abs=10)
    assert found["range ratio"] == pytest.approx(0.3, abs=0.12)


def test_layers_are_found_from_boreholes(covariance_matrix):
    rng, truth = np.random.default_rng(0), gs.Exponential(len_scale=[400, 400, 3], nugget=0.05)
    holes = np.repeat(rng.uniform(0, 1000, (40, 2)), 20, axis=0)
    points = np.c_[holes, np.tile(np.arange(20.0), 40)]
    root = np.linalg.cholesky(covariance_matrix(truth, points, points) + 0.05 * np.eye(800))
    model = select_variogram(points, root @ rng.normal(size=800), models="exp").best().model
    assert_allclose(model.len_scale_vec, [592, 489, 3.85], rtol=0.15)  # the exact likelihood's


def test_reml_at_2500_points_is_finite_and_near_the_exact_value(field, covariance_matrix):
    data = field(gs.Exponential(dim=2, var=100, len_scale=0.1, nugget=10), 2500)
    choice = ms.variogram("v ~ 1", data).select("Exponential", anisotropy=False)
    fit, points = choice.best(), data[["x", "y"]].to_numpy()
    assert "nearest-neighbour" in choice.summary()
    assert fit.model.nugget == pytest.approx(10, rel=0.2)
    assert fit.model.var / fit.model.len_scale == pytest.approx(1000, rel=0.15)
    from scipy.linalg import cholesky, solve_triangular

    matrix = covariance_matrix(fit.model, points, points) + fit.model.nugget * np.eye(2500)
    root = cholesky(matrix, lower=True)
    ones, white = solve_triangular(root, np.c_[np.ones(2500), data["v"]], lower=True).T
    deviance = 2499 * np.log(2 * np.pi) + 2 * np.log(root.diagonal()).sum() + np.log(ones @ ones)
    deviance += white @ white - (ones @ white) ** 2 / (ones @ ones)
    assert fit.loglik == pytest.approx(-deviance / 2, abs=15)


def test_large_data_use_a_stated_subsample():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1000, 12_000)
    choice = select_variogram(x, np.sin(x) + rng.normal(0, 0.1, len(x)), models="Gaussian")
    assert "subsample of" in choice.summary()
    assert choice.best().model.nugget == pytest.approx(0.01, rel=0.1)


def test_noise_is_a_pure_nugget():
    rng = np.random.default_rng(1)
    best = select_variogram(rng.random((100, 2)), values := rng.normal(size=100)).best("SBC")
    assert best.name == "Nugget" and best.model.sill == pytest.approx(values.var(ddof=1))


def test_other_models_and_a_users_own(meuse):
    class Cauchy(gs.CovModel):
        def cor(self, h):
            return 1 / (1 + h**2)

    models = [Cauchy, gs.Rational(alpha=1), "rational", gs.Cubic]
    choice = ms.variogram("log(zinc) ~ 1", meuse).select(models, anisotropy=False)
    loglik = choice.table.set_index("model")["loglik"]
    assert loglik["Cauchy"] == pytest.approx(loglik["Rational(alpha=1)"]) and loglik.notna().all()
    assert loglik["Rational"] >= loglik["Cauchy"]


def test_a_held_length_keeps_its_units(meuse, covariance_matrix):
    vg, points = ms.variogram("log(zinc) ~ 1", meuse[:80]), meuse[["x", "y"]][:80].to_numpy(float)
    for fit in vg.select(gs.TPLExponential(len_low=50), method="ml").fits():
        matrix = covariance_matrix(fit.model, points, points) + fit.model.nugget * np.eye(80)
        values, weights = np.log(meuse["zinc"][:80]), np.linalg.solve(matrix, np.ones(80))
        density = multivariate_normal(np.full(80, weights @ values / weights.sum()), matrix)
        assert fit.model.len_low == 50 and fit.loglik == pytest.approx(
            density.logpdf(values), abs=1e-3
        )


@pytest.mark.parametrize("method", ["reml", "wls"])
def test_a_nested_model_is_recovered_and_selected(method, field):
    short, long = (
        gs.Gaussian(dim=1, len_scale=0.003, nugget=0.02),
        gs.Exponential(dim=1, var=2, len_scale=0.05),
    )
    vg = ms.variogram("v ~ 1", field(short + long, 900), "x", bins=np.geomspace(5e-4, 0.1, 20))
    best = vg.select(["gau", "exp", "gau + exp"], method=method).best()
    assert best.name == "Gaussian + Exponential"
    assert best.model.models[0].len_scale == pytest.approx(0.003, rel=0.25)
    assert best.model.models[0].var == pytest.approx(1, rel=0.35)


def test_the_three_angles_rebuild_the_axes():
    model = gs.Exponential(dim=3, len_scale=0.5, anis=[0.4, 0.2], angles=[2, 0.5, -1], nugget=0.1)
    azimuth, dip, roll = np.radians(
        parameter_table(model).set_index("parameter")["estimate"][["azimuth", "dip", "roll"]]
    )
    main = np.array([np.sin(azimuth) * np.cos(dip), np.cos(azimuth) * np.cos(dip), np.sin(dip)])
    second = Rotation.from_rotvec(roll * main).apply([-np.cos(azimuth), np.sin(azimuth), 0])
    assert_allclose(np.abs(model.main_axes()[:2] @ np.c_[main, second]), np.eye(2), atol=1e-9)


def test_repeated_rows_do_not_erase_the_nugget(meuse):
    once, twice = (
        ms.variogram("log(zinc) ~ 1", data).select("exp", anisotropy=False)
        for data in (meuse, pd.concat([meuse, meuse]))
    )
    assert twice.best().model == once.best().model and "155 row(s) that repeat" in twice.summary()


def test_too_few_bins_is_a_status(meuse):
    table = ms.variogram("zinc ~ 1", meuse, bins=3).select(method="wls").table.set_index("model")
    assert table.loc["Matern", "status"] == "too few bins" and np.isnan(table.loc["Matern", "WSSE"])
    assert table.loc["Spherical", "status"] == "ok"


def test_threads_and_processes_give_the_same_table(meuse):
    vg, models = ms.variogram("log(zinc) ~ 1", meuse), ["Exponential", "Gaussian"]
    expected = vg.select(models, n_jobs=1).table
    pd.testing.assert_frame_equal(vg.select(models, n_jobs=2).table, expected, check_exact=True)
    with joblib.parallel_config(backend="loky"):
        pd.testing.assert_frame_equal(vg.select(models, n_jobs=2).table, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": "Sperical"}, "Choose from"),
        ({"models": "Linear"}, "not a valid model in 2"),
        ({"models": [3]}, "GSTools model"),
        ({"models": []}, "empty"),
        ({"method": "ols"}, "reml, ml, wls"),
        ({"method": "wls", "criterion": "AIC"}, "WSSE, CV"),
    ],
)
def test_bad_choices_are_named(options, message, meuse):
    with pytest.raises(ValueError, match=message):
        ms.variogram("zinc ~ 1", meuse).select(**options)
