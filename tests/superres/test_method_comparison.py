import numpy as np
import pytest
from skimage import metrics

from mssr_stats.datasets import picture, simulate_burst
from mssr_stats.superres import compare_methods, psnr, ssim

SOME = ["interpolation", "back_projection", "bayes"]


@pytest.fixture(scope="module")
def burst():
    return simulate_burst(picture("camera")[64:192, 176:304])


@pytest.mark.parametrize("channels", [(), (3,)])
def test_the_scores_equal_scikit_images(channels):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 200, (30, 40, *channels), dtype=np.uint8)
    image = truth + rng.integers(0, 50, truth.shape, dtype=np.uint8)
    assert psnr(image, truth, 255) == pytest.approx(metrics.peak_signal_noise_ratio(truth, image))
    expected = metrics.structural_similarity(
        truth,
        image,
        gaussian_weights=True,
        use_sample_covariance=False,
        channel_axis=2 if channels else None,
    )
    assert ssim(image, truth, 255) == pytest.approx(expected)


def test_all_methods_are_scored_and_shown(burst, tmp_path):
    found = compare_methods(burst.frames, 2, burst.truth, psf=0.4)
    assert found.table.columns.tolist() == ["psnr", "ssim", "seconds"] and len(found.table) == 9
    assert (found.table["psnr"].idxmin(), found.table["psnr"].idxmax()) == ("bicubic", "bayes")
    inner = np.s_[8:-8, 8:-8]
    assert found.table.at["pocs", "psnr"] == psnr(found.images["pocs"][inner], burst.truth[inner])
    assert len(found.plot(box=(10, 10, 40, 30)).axes) == 10
    assert "normalized_convolution" in found.report(tmp_path / "page.html").read_text()


def test_held_out_frames_rank_the_methods_as_the_truth_does(burst):
    blind = compare_methods(burst.frames, 2, methods=SOME, psf=0.4).table["held_out_rmse"]
    assert blind.sort_values().index.tolist() == [*SOME[::-1], "bicubic"]
    assert blind["bayes"] > 2 / 255  # a frame that was fitted would be predicted within its noise


def test_a_repeat_of_a_held_out_frame_does_not_leak(burst):
    twice = np.repeat(np.arange(8), 2)
    errors = [
        compare_methods(
            burst.frames[rows], 2, None, "back_projection", 0.4, burst.matrices[rows]
        ).table
        for rows in (np.arange(8), twice)
    ]
    np.testing.assert_allclose(errors[0]["held_out_rmse"], errors[1]["held_out_rmse"], rtol=1e-3)


def test_colour_and_a_box():
    made = simulate_burst(picture("astronaut")[64:192, 160:288])
    for truth, score in ((made.truth, "psnr"), (None, "held_out_rmse")):
        found = compare_methods(made.frames, 2, truth, "back_projection", 0.4, box=(4, 6, 28, 26))
        assert found.images["bicubic"].shape == found.images["back_projection"].shape == (40, 48, 3)
        assert found.table[score].is_monotonic_increasing == (score == "psnr")


def test_mistakes_are_named(burst):
    with pytest.raises(ValueError, match=r"shape \(64, 64\)"):
        compare_methods(burst.frames, 2, burst.frames[0])
    with pytest.raises(ValueError, match="drizzle"):
        compare_methods(burst.frames, methods=["drizzle"])
    with pytest.raises(ValueError, match="held out"):
        compare_methods(burst.frames[[0, 0]], psf=0.4)
