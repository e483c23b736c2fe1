import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from mssr_stats.datasets import picture, simulate_burst
from mssr_stats.frames.align import motion
from mssr_stats.frames.align.registration import positions_under
from mssr_stats.superres.imaging.operator import ORDERS, ImagingOperator


def operator_of(matrices, size, scale, psf, order):
    positions = np.stack([positions_under(m, (0, 0, size, size)) for m in matrices])
    return ImagingOperator(positions, (size, size), scale, psf, order)


@given(st.sampled_from(ORDERS), st.integers(1, 5), st.floats(0, 2), st.integers(0, 99))
def test_adjoint_identity(order, scale, psf, seed):
    rng = np.random.default_rng(seed)
    operator = ImagingOperator(rng.uniform(-2, 9, (3, 4, 5, 2)), (6, 7), scale, psf, order)
    image, frames = rng.normal(size=operator.fine_shape), rng.normal(size=(3, 4, 5))
    forward, back = operator.forward(image), operator.adjoint(frames)
    assert np.vdot(forward, frames) == pytest.approx(np.vdot(image, back), abs=1e-10)
    weights = frames**2
    np.testing.assert_allclose(
        operator.normal(weights)(image), operator.adjoint(weights * forward), atol=1e-10
    )


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_it_reproduces_frames_made_without_it(order, scale):
    scene = gaussian_filter(
        picture("camera")[64:256, 160:352] / 255, 2
    )  # so the truth is not aliased
    burst = simulate_burst(scene, scale, 3, psf=0.6, noise=0)
    # The truth's pixels are means of two samples a side, with variance 1/16 and not an area's 1/12.
    psf = np.sqrt(0.6**2 + (1 / 12 - 1 / 16) / scale**2)
    operator = operator_of(burst.matrices, burst.frames.shape[1], scale, psf, order)
    gap = (operator.forward(burst.truth) - burst.frames)[:, 6:-6, 6:-6]
    assert gap.std() < (2e-4 if order == "blur-warp" else 4e-4)  # the other interpolates twice


@pytest.mark.parametrize(("order", "width"), [("blur-warp", 0.5), ("warp-blur", 0.25)])
def test_a_wave_is_damped_by_the_blur_of_the_right_frame(order, width):
    """In a frame that magnifies by two, its own blur is half as wide on the scene."""
    zoom = motion.to_matrix("similarity", [8, 8, 0, np.log(0.5)])
    operator = operator_of([zoom], 32, 8, 0.5, order)
    wave = np.tile(np.cos(2 * ((np.arange(256) + 0.5) / 8 - 0.5)), (256, 1))
    expected = np.exp(-2 * width**2) * np.cos(2 * operator.positions[..., 0])
    np.testing.assert_allclose(operator.forward(wave)[..., 4:-4], expected[..., 4:-4], atol=3e-3)
