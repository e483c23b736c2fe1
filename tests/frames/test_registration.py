import cv2
import numpy as np
import pytest
from scipy import ndimage

from mssr_stats.datasets import picture, simulate_burst
from mssr_stats.frames.align import motion, spline
from mssr_stats.frames.align.registration import register

SIZE = 80
PARAMETERS = {
    "translation": [2.3, -1.6],
    "rigid": [2.3, -1.6, 0.04],
    "similarity": [2.3, -1.6, 0.04, -0.05],
    "affine": [2.3, -1.6, 0.04, 0.03, -0.02, -0.03],
    "projective": [2.3, -1.6, 0.04, 0.03, -0.02, -0.03, 4e-4, -5e-4],
}


def view(name, where, seed=0, noise=0.005):
    """Photograph a picture at positions (H, W, 2), three of its pixels to one."""
    blurred = ndimage.gaussian_filter(np.atleast_3d(picture(name)).mean(axis=2) / 255, 1.8)
    values = ndimage.map_coordinates(
        blurred, np.moveaxis(3 * where + 100, -1, 0)[::-1], mode="reflect"
    )
    return values + np.random.default_rng(seed).normal(0, noise, values.shape)


def moved(matrix):
    grid = spline.pixel_grid((SIZE, SIZE))
    return motion.transform(matrix, grid.reshape(-1, 2)).reshape(grid.shape)


def pair(matrix, name="astronaut"):
    return np.stack([view(name, moved(np.eye(3))), view(name, moved(matrix), seed=1)])


def error(found, matrix):
    return motion.motion_error(found.matrices[1], matrix, (SIZE, SIZE))


@pytest.mark.parametrize("model", motion.MODELS)
def test_each_model_is_recovered_and_chosen(model):
    matrix = motion.to_matrix(model, PARAMETERS[model])
    assert error(register(pair(matrix), model), matrix) < 0.02
    chosen = register(pair(matrix))
    assert (chosen.model, chosen.scores[model]) == (model, 0)
    assert chosen.selection.best() == model
    assert error(chosen, matrix) < 0.02
    assert chosen.registered.all()


def test_a_large_shift_and_a_change_of_exposure():
    matrix = motion.to_matrix("rigid", [17.4, -13.2, 0.05])
    frames = pair(matrix)
    frames[1] = 0.8 * frames[1] + 0.1
    assert error(register(frames, "rigid"), matrix) < 0.03


def test_error_is_under_half_of_ecc():
    burst = simulate_burst("camera", scale=4, n_frames=16)
    frames, peer = burst.frames.astype(np.float32), np.tile(np.eye(3), (16, 1, 1))
    for frame, matrix in zip(frames, peer, strict=True):
        start = np.eye(2, 3, dtype=np.float32)
        matrix[:2] = cv2.findTransformECC(frame, frames[0], start, cv2.MOTION_EUCLIDEAN)[1]
    ours, theirs = (
        motion.motion_error(m, burst.matrices, (64, 64))[1:].mean()
        for m in (register(frames).matrices, peer)
    )
    assert ours < theirs / 2


def test_standard_errors_match_the_scatter():
    matrix = motion.to_matrix("rigid", [1.0, -2.0, 0.02])
    clean = [view("camera", moved(m), noise=0) for m in (np.eye(3), matrix)]
    rng = np.random.default_rng(0)
    fits = [register(clean + rng.normal(0, 0.03, (2, SIZE, SIZE)), "rigid") for _ in range(24)]
    scatter = np.std([fit.parameters[1] for fit in fits], axis=0, ddof=1)
    stated = np.mean([fit.standard_errors[1] for fit in fits], axis=0)
    assert np.all((stated > 0.6 * scatter) & (stated < 1.6 * scatter))
    assert {"dx_se", "angle_se", "registered"} <= set(fits[0].table)


def test_a_mask_follows_an_irregular_object_and_not_the_ground():
    matrix = motion.shift_matrix(-5.3, 3.4)

    def blob(where):
        x, y = np.moveaxis(where - 40, -1, 0)
        return np.hypot(x, y) < 15 + 4 * np.sin(3 * np.arctan2(y, x))

    masks = np.stack([blob(moved(m)) for m in (np.eye(3), matrix)])
    frames = np.where(masks, pair(matrix), pair(np.eye(3), "gravel"))
    for mask in (masks[0], masks):
        assert error(register(frames, "translation", mask=mask), matrix) < 0.1
    assert error(register(frames, "translation"), np.eye(3)) < 0.05


def test_flow_is_chosen_for_a_scene_that_bends():
    grid = spline.pixel_grid((SIZE, SIZE))
    bend = 1.2 * np.sin(grid[..., ::-1] / 9)
    found = register([view("gravel", grid), view("gravel", grid + bend, seed=1)])
    assert found.model == "flow"
    assert np.median(np.abs(found.flow[1] - bend)[8:-8, 8:-8]) < 0.1


def test_an_unrelated_frame_is_flagged_and_harms_no_other():
    burst = simulate_burst("camera", scale=4, n_frames=5)
    burst.frames[2] = simulate_burst("gravel", scale=4, n_frames=1).frames[0]
    found = register(burst.frames)
    assert found.registered.tolist() == [True, True, False, True, True]
    assert (
        motion.motion_error(found.matrices, burst.matrices, (64, 64))[found.registered].max() < 0.05
    )


def test_flat_frames_give_the_identity_and_are_flagged():
    found = register(np.full((3, 20, 20), 9, np.uint8), reference=-1)
    np.testing.assert_allclose(found.matrices, np.tile(np.eye(3), (3, 1, 1)), atol=1e-9)
    assert found.registered.tolist() == [False, False, True]


def test_the_fourier_method_gets_errors_and_flags_too():
    matrix = motion.shift_matrix(1.4, -0.7)
    found = register(pair(matrix), "translation", method="fourier")
    assert error(found, matrix) < 0.1
    assert found.registered.all()
    assert np.all(found.standard_errors[1] > 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "bendy"}, "Unknown motion model"),
        ({"method": "guess"}, "Unknown registration method"),
        ({"method": "fourier", "model": "affine"}, "whole frames"),
        ({"reference": 2}, "reference"),
        ({"mask": np.ones((3, 3))}, "mask must have shape"),
        ({"mask": np.zeros((16, 16))}, "no pixel"),
        ({"initial": np.zeros((2, 3, 3))}, "invertible"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        register(np.random.default_rng(0).random((2, 16, 16)), **options)
