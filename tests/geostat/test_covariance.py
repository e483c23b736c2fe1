import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from mssr_stats.geostat.covariance import FIT_BITS, Covariance, tabulate


def test_sites_may_carry_a_time_and_a_variable():
    rng = np.random.default_rng(0)
    sites = np.c_[rng.random((30, 4)), rng.integers(0, 2, 30)]
    tables = np.array([tabulate(lambda h: np.exp(-h)), tabulate(lambda h: np.exp(-h * h))])
    axes = np.array([np.diag([2.0, 2, 2, 0]), np.diag([0.0, 0, 0, 3])])
    sills = np.array([[[1, 0.5], [0.5, 2]], [[3, -1], [-1, 1]]])
    covariance = Covariance(tables, FIT_BITS, axes, sills, np.zeros(2), np.ones(2), product=0.7)

    space = np.exp(-2 * cdist(sites[:, :3], sites[:, :3]))
    time = np.exp(-((3 * cdist(sites[:, 3:4], sites[:, 3:4])) ** 2))
    a, b = sills[:, sites[:, 4].astype(int)][:, :, sites[:, 4].astype(int)]
    stretched = covariance.place(sites)
    found = covariance.between(stretched, stretched[:, None])
    assert_allclose(found, a * space + b * time + 0.7 * space * time, atol=1e-7)
