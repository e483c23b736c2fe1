import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mssr_stats.datasets import picture, simulate_burst
from mssr_stats.frames.align.fourier import register_fourier
from mssr_stats.frames.align.motion import motion_error
from mssr_stats.superres import register

SCENE = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(96, 112)), 1.5)


@given(st.floats(-10, 10), st.floats(-10, 10))
def test_a_shift_of_many_pixels_is_found_to_a_fraction_of_one(dx, dy):
    frames = np.array([SCENE, ndimage.shift(SCENE, (-dy, -dx))])[:, 16:-16, 16:-16]
    np.testing.assert_allclose(
        register_fourier(frames, 0, "translation")[1, :2, 2], (dx, dy), atol=0.02
    )


@pytest.mark.parametrize(("rotation", "shift"), [(1.0, 1.5), (15.0, 5.0)])
def test_rigid_motion_of_aliased_oblong_frames(rotation, shift):
    burst = simulate_burst(picture("astronaut")[:384], n_frames=4, rotation=rotation, shift=shift)
    found = register(burst.frames, "rigid", reference=1, method="fourier")
    expected = np.linalg.inv(burst.matrices[1]) @ burst.matrices
    assert np.max(motion_error(found.matrices, expected, burst.frames.shape[1:])) < 0.1
    assert found.registered.all()


def test_flat_frames_do_not_move():
    found = register_fourier(np.zeros((2, 8, 8)), 0, "rigid")
    np.testing.assert_allclose(found, [np.eye(3)] * 2, atol=1e-12)
