import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mssr_stats.frames.align import spline


def test_interpolation_equals_scipy():
    rng = np.random.default_rng(0)
    image, where = rng.random((20, 31)), rng.uniform(-0.5, (30.5, 19.5), (500, 2))
    expected = ndimage.map_coordinates(image, where.T[::-1], mode="reflect")
    np.testing.assert_allclose(spline.resample(image, where), expected, atol=2e-5)


def test_gradient_of_a_cubic_is_exact():
    x, y = np.moveaxis(spline.pixel_grid((40, 40)) / 40, -1, 0)
    where = np.random.default_rng(0).uniform(12, 28, (50, 2))
    found = spline.sample_with_gradient(spline.coefficients(x**3 + x * y**2), where)
    u, v = where.T / 40
    np.testing.assert_allclose(
        found, [u**3 + u * v**2, (3 * u**2 + v**2) / 40, u * v / 20], atol=1e-5
    )


def test_positions_past_the_edge_read_the_edge():
    image = np.random.default_rng(0).random((6, 6))
    far = np.array([[-1e9, 2], [np.inf, 2], [np.nan, 2]])
    edge = np.array([[-0.5, 2], [5.5, 2], [-0.5, 2]])
    np.testing.assert_array_equal(spline.resample(image, far), spline.resample(image, edge))


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_stencil_equals_sampling_and_spreading(height, width, seed):
    rng = np.random.default_rng(seed)
    padded = spline.pad(rng.random((height, width), np.float32))
    where, weights = rng.uniform(-2, 11, (30, 2)), rng.random(30, np.float32)
    direct = spline.spread(weights * spline.sample(padded, where), where, (height, width))
    summed = spline.apply_gram(spline.gram(weights, where, (height, width)), padded)
    np.testing.assert_allclose(summed, direct, atol=1e-5)
