import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from skimage.metrics import peak_signal_noise_ratio
from sklearn.metrics import precision_recall_fscore_support
from toy_scenes import square

import mssr_stats as ms


@given(arrays(bool, (2, 4, 5)), arrays(bool, (2, 4, 5)))
def test_mask_scores_match_scikit_learn(masks, truth):
    expected = precision_recall_fscore_support(
        truth.ravel(), masks.ravel(), average="binary", zero_division=np.nan
    )
    scores = ms.video.score_masks(masks, truth)
    np.testing.assert_allclose(scores[["precision", "recall", "F"]], expected[:3])


def test_cdnet_coding_from_a_folder(tmp_path):
    truth = np.array([[[0, 50, 85, 170, 255, 255]]] * 2, np.uint8)
    ms.video.write_video(tmp_path / "truth", truth)
    chance = np.array([[[0.1, 0.9, 0.9, 0.9, 0.9, 0.4]]] * 2)
    scores = ms.video.score_masks(chance, tmp_path / "truth")
    assert scores[["TP", "FP", "FN", "TN"]].tolist() == [2, 2, 2, 2]


def test_background_scores_are_in_grey_levels_whatever_the_units():
    truth = np.full((10, 10, 3), 100, np.uint8)
    image = truth.copy()
    image[0, :, 1] += 50
    for scaled in (image, image / 255, image.astype(np.uint16) * 257):
        scores = ms.video.score_background(scaled, truth)
        np.testing.assert_allclose(scores[["AGE", "pEPs"]], [0.587 * 5, 10], rtol=1e-4)
    grey = ms.video.score_background(image[..., 1], truth[..., 1]).PSNR
    assert grey == pytest.approx(peak_signal_noise_ratio(truth[..., 1], image[..., 1]))


def test_the_comparison_has_a_row_for_every_method():
    toy = square(standing=0.6)
    table = ms.video.compare_methods(toy.filmed(), toy.masks, toy.ground, roi=(0, 10, 70, 60))
    assert tuple(table.index) == ms.video.METHODS and table.notna().all(axis=None)
    assert table.F.idxmax() == table.AGE.idxmin() == "mixture"


def test_the_truth_must_be_given_and_fit():
    frames = np.zeros((4, 8, 8))
    with pytest.raises(ValueError, match="nothing to compare"):
        ms.video.compare_methods(frames)
    with pytest.raises(ValueError, match=r"\(4, 8, 8\).*\(3, 8, 8\)"):
        ms.video.compare_methods(frames, frames[:3])
    with pytest.raises(ValueError, match="same frames and region"):
        ms.video.score_background(frames[0], frames[0, :4])
