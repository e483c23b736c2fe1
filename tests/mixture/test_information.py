"""Observed information against numerical derivatives of a plain log-likelihood, and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.linalg import expm
from scipy.special import log_softmax, logsumexp
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import mssr_stats as ms
from mssr_stats.mixture import FAMILIES
from mssr_stats.runtime import TooLargeError

TIGHT = {"tol": 1e-14, "max_iter": 20_000, "resolution": 0}


def two_groups(n=240, seed=0):
    """Overlapping groups whose covariances suit no family but VVV, with a predictor."""
    rng = np.random.default_rng(seed)
    x, z = rng.normal(3, 2, n), rng.normal(size=n)
    second = rng.random(n) < 1 / (1 + np.exp(0.5 - z))
    noise = np.einsum("nij,nj->ni", rng.normal(size=(2, 3, 3))[second * 1], rng.normal(size=(n, 3)))
    y = noise + 0.5 * rng.normal(size=(n, 3)) + np.outer(second, [4, -3, 2]) + 0.2 * x[:, None]
    return pd.DataFrame(y * [1, 2, 0.7], columns=list("abc")).assign(x=x, z=z)


class Plain:
    """The model about its fit, by volume, shape and rotation, with the density written out."""

    def __init__(self, fit):
        self.fit, self.table = fit, fit.data_.table
        self.k, self.q, self.d = fit.coefficients_.shape
        n = len(self.table.weights)
        ones = np.ones((n, 1))
        self.x = ones if self.table.predictors is None else self.table.predictors
        self.z = ones if self.table.covariates is None else self.table.covariates
        shares = fit.mixture_.shares
        self.gate = fit.mixture_.gate_coefficients if fit.mixing else np.log(shares)[None]
        copies = [{"I": 0, "E": 1, "V": self.k}[letter] for letter in fit.family.ljust(3, "I")]
        self.shapes = [
            (self.z.shape[1], len(shares) - 1),
            fit.coefficients_.shape,
            *zip(copies, (1, self.d - 1, self.d * (self.d - 1) // 2), strict=True),
        ]
        self.zero = np.zeros(sum(np.prod(shape) for shape in self.shapes))

    def unpacked(self, theta):
        parts = np.split(theta, np.cumsum([np.prod(shape) for shape in self.shapes])[:-1])
        odds, moved, *free = (p.reshape(s) for p, s in zip(parts, self.shapes, strict=True))
        volume, shape, angles = (
            np.broadcast_to(part if len(part) else 0.0, (self.k, part.shape[1])) for part in free
        )
        skew = np.zeros((self.k, self.d, self.d))
        skew[(slice(None), *np.triu_indices(self.d, 1))] = angles
        own = self.fit.mixture_.parameters
        axes = own.unit[:, None] * (own.axes @ expm(skew - skew.swapaxes(1, 2)))
        variances = own.variances * np.exp(volume + np.c_[shape, -shape.sum(axis=1)])
        gate = self.gate + np.c_[np.zeros(len(odds)), odds]
        return gate, self.fit.coefficients_ + moved, axes * variances[:, None] @ axes.swapaxes(1, 2)

    def rows(self, theta):
        gate, coefficients, covariances = self.unpacked(theta)
        joint, seen = log_softmax(self.z @ gate, axis=1), ~np.isnan(self.table.response)
        residuals = self.table.response - self.x @ coefficients
        codes = seen @ 2 ** np.arange(self.d)
        for code in np.unique(codes):
            own = codes == code
            pattern = seen[own][0]
            part, r = covariances[:, pattern][..., pattern], residuals[:, own][..., pattern]
            distance = np.sum(r @ np.linalg.inv(part) * r, axis=2).T
            joint[own, : self.k] -= (distance + np.linalg.slogdet(2 * np.pi * part)[1]) / 2
        if self.fit.noise:
            joint[:, -1] += seen @ self.fit.mixture_.coordinates.noise.log_density
        return logsumexp(joint, axis=1)

    def objective(self, theta):
        total = self.table.weights @ self.rows(theta)
        if self.fit.prior:  # Fraley and Raftery's, for VVV
            _, means, covariances = self.unpacked(theta)
            y = self.table.response
            scale = np.cov(y.T) / self.k ** (2 / self.d)
            for mean, covariance in zip(means[:, 0] - y.mean(axis=0), covariances, strict=True):
                scatter = scale + 0.01 * np.outer(mean, mean)
                total -= np.trace(np.linalg.solve(covariance, scatter)) / 2
                total -= (self.d + 2) * np.linalg.slogdet(covariance)[1]
        return total

    def reported(self, theta):
        gate, coefficients, covariances = self.unpacked(theta)
        shares = np.average(np.exp(log_softmax(self.z @ gate, axis=1)), 0, self.table.weights)
        variances = np.diagonal(covariances, axis1=1, axis2=2)
        upper = covariances[(slice(None), *np.triu_indices(self.d))]
        parts = [shares, coefficients.swapaxes(1, 2), np.sqrt(variances)]
        parts.append(variances if self.fit.family.ljust(3, "I")[2] == "I" else upper)
        parts += [(gate - gate[:, :1])[:, 1:].T] if self.fit.mixing else []
        return np.concatenate([part.ravel() for part in parts])

    def errors(self, filling=None):
        covariance = np.linalg.inv(-approx_hess(self.zero, self.objective, 1e-4))
        if filling is not None:
            scores = approx_fprime(self.zero, self.rows, 1e-6, centered=True)
            covariance = covariance @ (scores.T * filling) @ scores @ covariance
        slopes = approx_fprime(self.zero, self.reported, 1e-6, centered=True)
        return np.sqrt(np.diag(slopes @ covariance @ slopes.T))


def with_gaps(frame):
    lost = np.random.default_rng(1).random((len(frame), 2)) < 0.2
    return frame.assign(a=frame["a"].mask(lost[:, 0]), c=frame["c"].mask(lost[:, 1]))


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_matches_numerical_derivatives(family):
    fit = ms.MixtureModel(2, family, formula="~ a + b + c", **TIGHT).fit(two_groups())
    plain, table = Plain(fit), fit.information().table
    assert len(plain.zero) == fit.n_params_
    assert plain.objective(plain.zero) == pytest.approx(fit.loglik_)
    np.testing.assert_allclose(table["estimate"], plain.reported(plain.zero), atol=1e-9)
    np.testing.assert_allclose(table["std_error"], plain.errors(), rtol=5e-4)


@pytest.mark.parametrize(
    ("formula", "family", "settings"),
    [
        ("~ a + b + c", "VEV", {"missing": "em"}),
        ("~ a + b", "VVV", {"prior": True}),
        ("~ a + b", "EVE", {"noise": True}),
        ("~ a", "V", {}),
        ("a ~ x + z", "E", {}),
        ("a + c ~ x", "VVE", {"missing": "em"}),
        ("a + b ~ x", "EEE", {"mixing": "~ z", "noise": True}),
    ],
)
def test_untidy_models_match_numerical_derivatives(formula, family, settings):
    frame = with_gaps(two_groups()) if "missing" in settings else two_groups()
    if "noise" in settings:
        frame.loc[:24, ["a", "b"]] = np.random.default_rng(2).uniform(-30, 30, (25, 2))
    weights = None if "prior" in settings else np.arange(len(frame)) % 3 + 1
    fit = ms.MixtureModel(2, family, formula=formula, **settings, **TIGHT)
    plain = Plain(fit.fit(frame, sample_weight=weights))
    # With covariates, a mean weight also carries their sampling error.
    rows = slice(len(fit.mixture_.shares) if fit.mixing else 0, None)
    for robust, filling in ((False, None), (True, plain.table.weights)):
        errors = fit.information(robust=robust).table["std_error"]
        np.testing.assert_allclose(errors[rows], plain.errors(filling)[rows], rtol=1e-3)


def test_one_regression_has_the_errors_of_least_squares():
    frame = two_groups()
    fit, ols = ms.MixtureModel(formula="a ~ x * z").fit(frame), smf.ols("a ~ x * z", frame)
    usual = fit.information().table.query("parameter == 'coefficient'")
    shrunk = ols.fit().bse * np.sqrt(ols.df_resid / len(frame))
    np.testing.assert_allclose(usual["std_error"], shrunk, rtol=1e-8)
    robust = fit.information(robust=True).table.query("parameter == 'coefficient'")
    sandwich = ols.fit(cov_type="HC0")
    np.testing.assert_allclose(robust["std_error"], sandwich.bse, rtol=1e-8)
    np.testing.assert_allclose(robust["p_value"], sandwich.pvalues, rtol=1e-6)
    np.testing.assert_allclose(robust[["conf_low", "conf_high"]], sandwich.conf_int(), rtol=1e-7)


def test_survey_weights_get_the_sandwich_at_any_scale():
    frame = two_groups()
    weights = np.exp(frame["z"]).to_numpy()
    expected = smf.wls("a ~ x", frame, weights=weights).fit(cov_type="HC0").bse
    for scale in (1e-4, 1e5):
        fit = ms.MixtureModel(formula="a ~ x", weight_type="survey")
        result = fit.fit(frame, sample_weight=weights * scale).information()
        assert result.method == "sandwich"
        np.testing.assert_allclose(result.table["std_error"][1:3], expected, rtol=1e-8)


def test_frequency_weights_are_repeated_rows():
    frame, counts = two_groups(100), np.arange(100) % 4
    model = ms.MixtureModel(2, formula="~ a + b")
    weighted = model.fit(frame, sample_weight=counts).information(robust=True).table
    repeated = model.fit(frame.loc[frame.index.repeat(counts)]).information(robust=True).table
    pd.testing.assert_frame_equal(weighted, repeated, rtol=1e-6)


def test_errors_follow_the_units():
    frame, model = two_groups(), ms.MixtureModel(2, formula="~ a + b")
    before = model.fit(frame).information().table.query("parameter == 'mean'")
    changed = frame.assign(a=frame["a"] * 1e-9, b=frame["b"] * 1e7 + 1e12)
    after = model.fit(changed).information().table.query("parameter == 'mean'")
    np.testing.assert_allclose(
        after["std_error"], before["std_error"] * [1e-9, 1e7, 1e-9, 1e7], 1e-5
    )


def test_intervals_stay_in_range_and_the_covariance_matches():
    result = ms.MixtureModel(3, formula="~ a + b").fit(two_groups(60)).information(level=0.999)
    table = result.table
    assert (table.query("parameter in ('weight', 'sd')")["conf_low"] > 0).all()
    assert (table.query("parameter == 'weight'")["conf_high"] < 1).all()
    assert (result.tidy(0.5)["conf_low"] > table["conf_low"]).all()
    covariance = result.covariance().to_numpy()
    np.testing.assert_allclose(np.sqrt(np.diag(covariance)), table["std_error"])
    assert covariance[:3, :3].sum() == pytest.approx(0, abs=1e-12)  # the weights sum to 1


def test_a_level_that_a_component_lacks_has_no_error():
    rng = np.random.default_rng(0)
    second, x = np.arange(200) >= 120, rng.normal(size=200)
    g = np.where(second, rng.choice(["u", "v"], 200), rng.choice(["u", "v", "w"], 200))
    frame = pd.DataFrame({"y": 100.0 * second + x + rng.normal(size=200), "x": x, "g": g})
    result = ms.MixtureModel(2, formula="y ~ x + g", init=second * 1).fit(frame).information()
    unknown = result.table[result.table["std_error"].isna()]
    assert unknown[["component", "term"]].values.tolist() == [[1, "g[T.w]"]]
    assert "no peak" in result.summary()


def test_a_floored_variance_has_no_error():
    values = np.r_[np.zeros(80), np.random.default_rng(0).normal(20, 4, 200).round()]
    result = ms.MixtureModel(2, resolution=0).fit(values[:, None]).information()
    unknown = result.table[result.table["std_error"].isna()]
    assert unknown[["component", "parameter"]].values.tolist() == [[1, "sd"], [1, "covariance"]]
    assert "rounding floor" in result.summary()


def test_a_fit_that_stopped_short_is_carried_on():
    frame = two_groups()
    early = ms.MixtureModel(2, formula="~ a + b", init=(frame["x"] > 3) * 1, tol=1e-2).fit(frame)
    late = ms.MixtureModel(2, formula="~ a + b", init=(frame["x"] > 3) * 1, **TIGHT).fit(frame)
    assert early.loglik_ < late.loglik_ - 1
    assert "carried on" in early.summary("information")
    ours, exact = (np.sort(fit.information().table["std_error"]) for fit in (early, late))
    np.testing.assert_allclose(ours, exact, rtol=0.01)


def test_too_many_variables_are_refused():
    fit = ms.MixtureModel(1, "EEI").fit(np.random.default_rng(0).normal(size=(80, 51)))
    with pytest.raises(TooLargeError, match="Use the bootstrap"):
        fit.information()
