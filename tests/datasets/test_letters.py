import numpy as np
import pytest
from scipy import ndimage

from mssr_stats.datasets import simulate_letters


def test_a_frame_is_its_truth_blurred_and_sampled():
    letters = simulate_letters("rk", n_frames=4, shape=(10, 12), scale=3, noise=0)
    for index, frame in enumerate(letters.frames):
        sd = np.sqrt((3 * letters.psf) ** 2 - 1 / 12)
        np.testing.assert_allclose(
            frame, ndimage.gaussian_filter(letters.truth(index), sd)[1::3, 1::3], atol=0.02
        )


def test_the_letter_moves_by_its_shifts():
    letters = simulate_letters(n_frames=5)
    centres = np.array([ndimage.center_of_mass(1 - letters.truth(t))[::-1] for t in range(5)]) / 4
    assert np.ptp(centres - letters.shifts, axis=0).max() < 0.02


def test_only_the_textured_ground_changes():
    corners = {
        ground: simulate_letters(ground=ground, noise=0).frames[:, 0, 0]
        for ground in ("clean", "texture")
    }
    assert corners["clean"].std() < 0.001 and corners["texture"].std() > 0.05


@pytest.mark.parametrize("options", [{"ground": "grass"}, {"letters": " "}, {"n_frames": 0}])
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        simulate_letters(**options)
