import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import least_squares

from mssr_stats.frames.align import motion as mo
from mssr_stats.frames.align.warp import coverage, warp

POINTS = np.random.default_rng(0).uniform(0, 200, (30, 2))
SIZES = np.array([5, 5, 0.1, 0.1, 0.1, 0.1, 1e-4, 1e-4])
models = st.sampled_from(mo.MODELS)
seeds = st.integers(0, 1000)


def draw(model, seed):
    return (np.random.default_rng(seed).uniform(-1, 1, 8) * SIZES)[: mo.n_parameters(model)]


def test_degrees_of_freedom_are_those_of_table_3_1():
    assert [mo.n_parameters(model) for model in mo.MODELS] == [2, 3, 4, 6, 8]


@given(models, seeds)
def test_parameters_survive_the_matrix(model, seed):
    values = draw(model, seed)
    assert mo.to_parameters(model, 3 * mo.to_matrix(model, values)) == pytest.approx(values)


@given(models, seeds)
def test_jacobian_matches_finite_differences(model, seed):
    values = draw(model, seed)
    moved = [
        [mo.transform(mo.to_matrix(model, values + sign * step), POINTS) for sign in (1, -1)]
        for step in 1e-7 * np.eye(len(values))
    ]
    numeric = np.stack([(ahead - behind) / 2e-7 for ahead, behind in moved], axis=-1)
    np.testing.assert_allclose(mo.jacobian(model, values, POINTS), numeric, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("model", mo.MODELS)
def test_fit_points_is_the_weighted_least_squares_fit(model):
    rng = np.random.default_rng(1)
    truth = draw(model, 1)
    target = mo.transform(mo.to_matrix(model, truth), POINTS) + rng.normal(0, 0.5, POINTS.shape)
    weights = rng.uniform(0.1, 2, len(POINTS))

    def residuals(values):
        gaps = mo.transform(mo.to_matrix(model, values), POINTS) - target
        return (np.sqrt(weights)[:, None] * gaps).ravel()

    best = mo.to_matrix(model, least_squares(residuals, truth, x_scale="jac", ftol=1e-14).x)
    assert mo.motion_error(mo.fit_points(model, POINTS, target, weights), best, (200, 200)) < 1e-4


def test_transform_agrees_with_opencv():
    matrix = mo.to_matrix("projective", draw("projective", 2))
    expected = cv2.perspectiveTransform(POINTS[None], matrix)[0]
    np.testing.assert_allclose(mo.transform(matrix, POINTS), expected)


def test_rescale_follows_the_grid_convention():
    matrix = mo.to_matrix("affine", draw("affine", 3))
    fine = mo.transform(mo.rescale(matrix, 4), (POINTS + 0.5) * 4 - 0.5)
    np.testing.assert_allclose((fine + 0.5) / 4 - 0.5, mo.transform(matrix, POINTS))


def test_table_is_indexed_by_source_frame():
    motion = mo.Motion([np.eye(3), mo.shift_matrix(2, -1)], "rigid", numbers=np.array([7, 9]))
    assert motion.table.loc[9].to_dict() == {"dx": 2, "dy": -1, "angle": 0}
    assert motion.plot().lines[0].get_xdata().tolist() == [7, 9]


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="Choose from translation"):
        mo.n_parameters("euclid")
    with pytest.raises(ValueError, match="3 x 3"):
        mo.Motion(np.zeros((4, 2, 3)))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.float16, np.float64, bool])
def test_warp_moves_pixels_and_keeps_the_type(dtype):
    image = np.random.default_rng(0).integers(0, 2, (12, 14)).astype(dtype)
    matrix = mo.shift_matrix(3, -2)
    moved, valid = warp(image, matrix), coverage(matrix, image.shape)
    assert moved.dtype == dtype
    assert valid[:-2, 3:].all() and valid.sum() == 10 * 11
    np.testing.assert_allclose(moved[:-2, 3:], image[2:, :-3], atol=1e-6)
