"""The criteria against Table 4.3 of Mercimek (2013)."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mssr_stats as ms
from mssr_stats.criteria import matrix_complexity, scores

TABLE = [  # AIC3, SBC, ICOMP_IFIM and ICOMP_PEU of VVV with K = 1 to 9, at N = 525
    (3097.90, 3114.22, 3085.94, 3097.42),
    (3070.81, 3106.70, 3046.79, 3076.95),
    (2684.17, 2739.65, 2655.44, 2719.91),
    (2504.67, 2579.73, 2467.35, 2557.87),
    (2515.52, 2610.16, 2468.25, 2581.95),
    (2532.19, 2646.41, 2484.77, 2642.55),
    (2542.77, 2676.57, 2503.19, 2722.02),
    (2541.60, 2694.98, 2495.02, 2743.29),
    (2549.47, 2722.43, 2499.62, 2785.30),
]


def test_row_one_from_data_with_the_papers_covariance():
    covariance = [[2.18617495, 0.10850543], [0.10850543, 0.56207371]]
    rows = np.random.default_rng(0).normal(size=(525, 2))
    rows = np.linalg.qr(rows - rows.mean(axis=0))[0] * 525**0.5 @ np.linalg.cholesky(covariance).T
    found = ms.MixtureModel(1, icomp_scale="raw").fit(rows).criteria_
    ours = [found[name] for name in ("AIC3", "SBC", "ICOMP_IFIM", "ICOMP_PEU")]
    assert ours == pytest.approx(TABLE[0], abs=0.03)


@pytest.mark.parametrize("k", range(1, 10))
def test_sbc_and_the_peu_identity_on_every_row(k):
    aic3, sbc, ifim, peu = TABLE[k - 1]
    m = 6 * k - 1
    deviance = aic3 - 3 * m
    ours = scores(-deviance / 2, m, 525, (ifim - deviance) / 2, 0.0)
    assert (ours[2], ours[5]) == pytest.approx((sbc, peu), abs=0.04)


def test_icomp_of_a_mixture_equals_the_written_formula():
    data = ms.datasets.load("iris").iloc[:, :4]
    fit = ms.MixtureModel(3, "VEV").fit(data)
    sd, m, n, p = data.std(ddof=0).to_numpy(), fit.n_params_, 150, 4
    total, rest = 0.0, -3 * p * np.log(2 * n)
    for w, s in zip(fit.weights_, fit.covariances_ / np.outer(sd, sd), strict=True):
        total += (
            np.trace(s) / w + (np.trace(s @ s) + np.trace(s) ** 2) / 2 + np.sum(np.diag(s) ** 2)
        )
        rest += p * np.log(w * n) - (p + 2) * np.linalg.slogdet(s)[1]
    expected = -2 * fit.loglik_ + m * np.log(total / m) + rest
    assert fit.criteria_["ICOMP_IFIM"] == pytest.approx(expected)


@given(st.integers(1, 6), st.floats(1e-6, 1e6), st.integers(0, 999))
def test_complexity_is_not_negative_and_ignores_a_common_scale(size, scale, seed):
    factor = np.random.default_rng(seed).normal(size=(size, size + 2))
    value = matrix_complexity(factor @ factor.T)
    assert value > -1e-12
    assert matrix_complexity(scale * factor @ factor.T) == pytest.approx(value, abs=1e-8)
