"""One table for formulas and fitted models: the same rows, and the same scale."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import mssr_stats as ms

MEUSE, BIRTHS = ms.datasets.load("meuse"), ms.datasets.load("birthwt")
SCORES = ["loglik", "n_params", "AIC", "AICc", "SBC", "ICOMP_IFIM", "ICOMP_PEU"]


def test_a_logged_response_is_scored_as_a_lognormal():
    sel = ms.compare(["zinc ~ dist", "log(zinc) ~ dist"], MEUSE)
    fit = sel.best()
    density = stats.lognorm.logpdf(MEUSE["zinc"], np.sqrt(fit.ssr / 155), 0, np.exp(fit.predict()))
    assert sel.table["loglik"][1] == pytest.approx(density.sum())
    assert "on the scale of zinc" in sel.summary()


def test_formulas_and_their_fits_in_statsmodels_get_the_same_scores():
    formulas = [
        "zinc ~ dist * elev",
        "np.log(zinc + 50) ~ dist + I(dist**2) + C(soil)",
        "np.sqrt(zinc) ~ dist",
        "I(1000 / zinc) ~ elev",
        "I(zinc**0.3) ~ elev",
    ]
    fitted = ms.compare([smf.ols(formula, MEUSE).fit() for formula in formulas])
    assert_allclose(fitted.table[SCORES], ms.compare(formulas, MEUSE).table[SCORES], rtol=1e-7)
    formulas = ["low ~ lwt", "low ~ lwt * smoke + race"]
    fits = [smf.logit(formulas[0], BIRTHS).fit(disp=False)]
    fits += [smf.glm(formulas[1], BIRTHS, family=sm.families.Binomial()).fit(tol=1e-13)]
    assert_allclose(
        ms.compare(fits).table[SCORES], ms.compare(formulas, BIRTHS).table[SCORES], 1e-6
    )


def test_formulas_share_the_rows_that_all_can_use():
    sel = ms.compare({"near": "zinc ~ dist", "organic": "zinc ~ om"}, MEUSE)
    assert sel["near"].nobs == sel["organic"].nobs == 153
    assert "153 of 155 rows" in sel.summary()


def test_distributions_of_counts_are_compared():
    sel = ms.compare(["ftv ~ age"] * 2, BIRTHS, ["poisson", "negative_binomial"])
    direct = smf.negativebinomial("ftv ~ age", BIRTHS).fit(disp=False, maxiter=200)
    assert sel.table["AIC"][1] == pytest.approx(direct.aic)
    assert sel.table["model"].is_unique


@pytest.mark.parametrize(
    ("other", "rows", "cause"),
    [
        ("zinc ~ om", slice(None), r"different rows \(154 and 152\)"),
        ("zinc ~ dist", slice(1, None), "different rows"),
        ("lead ~ dist", slice(None), "different values"),
    ],
)
def test_different_observations_are_refused(other, rows, cause):
    first = smf.ols("zinc ~ dist", MEUSE[:154]).fit()
    with pytest.raises(ValueError, match=cause):
        ms.compare([first, smf.ols(other, MEUSE.iloc[rows][:154]).fit()])


@pytest.mark.filterwarnings("ignore")
def test_only_maxima_of_likelihoods_compete():
    gamma = smf.glm("zinc ~ 1", MEUSE, family=sm.families.Gamma(sm.families.links.Log())).fit()
    direct = stats.gamma.logpdf(MEUSE["zinc"], *stats.gamma.fit(MEUSE["zinc"], floc=0)).sum()
    assert ms.compare([gamma]).table["loglik"][0] == pytest.approx(direct)
    poisson = smf.glm("ftv ~ age", BIRTHS, family=sm.families.Poisson())
    early = smf.negativebinomial("ftv ~ age", BIRTHS).fit(maxiter=1, disp=False)
    table = ms.compare([poisson.fit(), early]).table
    assert table["status"].tolist() == ["ok", "the fit did not converge"]
    assert table["model"].tolist() == ["ftv ~ age (Poisson)", "ftv ~ age (NegativeBinomial)"]
    with pytest.raises(ValueError, match="quasi-likelihood"):
        ms.compare([poisson.fit(scale="X2")])


def test_the_order_of_the_rows_does_not_matter():
    fits = [smf.ols("zinc ~ dist", table).fit() for table in (MEUSE, MEUSE[::-1])]
    assert_allclose(*ms.compare(fits).table["SBC"])


def test_densities_without_a_common_scale_are_refused():
    with pytest.raises(ValueError, match="only one is binomial"):
        ms.compare(["low ~ lwt"] * 2, BIRTHS, ["binomial", "gaussian"])
    with pytest.raises(ValueError, match="no finite slope"):
        ms.compare(["ftv ~ age", "sqrt(ftv) ~ age"], BIRTHS)
    with pytest.raises(ValueError, match="no likelihood"):
        ms.compare([smf.rlm("zinc ~ dist", MEUSE).fit()] * 2)


@pytest.mark.filterwarnings("ignore")
def test_reml_fits_need_the_same_trend():
    def mixed(formula, reml):
        return smf.mixedlm(formula, BIRTHS, groups=BIRTHS["race"]).fit(reml=reml, method="powell")

    with pytest.raises(ValueError, match="REML"):
        ms.compare([mixed("bwt ~ 1", True), mixed("bwt ~ lwt", True)])
    fit = mixed("bwt ~ lwt", False)
    assert ms.compare([fit, "bwt ~ lwt"], BIRTHS).table["AIC"][0] == pytest.approx(fit.aic)


def test_kriging_models_compare_by_maximum_likelihood_only():
    def kriged(formula, method):
        return ms.kriging(formula, MEUSE, model=["Exponential"], method=method, anisotropy=False)

    formulas = ["log(zinc) ~ 1", "log(zinc) ~ sqrt(dist)"]
    with pytest.raises(ValueError, match=r'REML.*method="ml"'):
        ms.compare([kriged(formula, "reml") for formula in formulas])
    fits = [kriged(formula, "ml") for formula in formulas]
    sel = ms.compare([*fits, formulas[1]], MEUSE)
    assert sel.best() is fits[1]
    assert sel.table["SBC"][0] == pytest.approx(fits[0].fit.scores["SBC"])
    assert 0 < sel.table["loglik"][1] - sel.table["loglik"][2] < 20  # the same scale


def test_a_mixture_of_one_component_scores_as_its_regression():
    mixture = ms.MixtureModel(1, formula="log(zinc) ~ dist", resolution=0).fit(MEUSE)
    sel = ms.compare([mixture, "log(zinc) ~ dist", "zinc ~ dist"], MEUSE)
    assert sel.table["SBC"][0] == pytest.approx(sel.table["SBC"][1])
    assert sel.criteria == ("AIC", "AICc", "SBC")
