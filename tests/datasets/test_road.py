import cv2
import numpy as np
import pytest

from mssr_stats import datasets
from mssr_stats.frames.align.motion import transform
from mssr_stats.frames.align.warp import coverage, warp


@pytest.fixture(scope="module")
def scene():
    return datasets.road_scene(12, noise=0, psf=0.8, colour=False)


def inner(mask):
    return cv2.erode(mask.astype(np.uint8), np.ones((7, 7), np.uint8), borderValue=0) > 0


def test_the_camera_matrices_lead_to_the_background(scene):
    matrix = scene.matrices[7]
    free = inner(coverage(matrix, (120, 160)) & ~warp(scene.masks[7], matrix))
    assert np.abs(warp(scene.frames[7], matrix) - scene.background)[free].mean() < 1
    assert np.abs(scene.frames[7] - scene.background)[free].mean() > 2


@pytest.mark.parametrize("label", [1, 2])
def test_objects_move_as_their_matrices_say(scene, label):
    matrices = scene.object_matrices(label, reference=6)
    moved = warp(scene.frames[4].astype(float), matrices[4])
    assert np.abs(moved - scene.frames[6])[inner(scene.labels[6] == label)].mean() < 2
    path = transform(scene.matrices @ np.linalg.inv(matrices), [[80, 60]])[:, 0]
    assert 2.9 < np.abs(np.diff(path[:, 0])).mean() < 8.1


def test_a_frame_is_its_truth_blurred_and_halved(scene):
    blurred = cv2.GaussianBlur(scene.truth(5), (0, 0), np.sqrt(1.6**2 - 0.25 - 1 / 16))
    halved = cv2.resize(blurred, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    assert np.abs(halved - scene.frames[5])[3:-3, 3:-3].mean() < 0.5
    assert (scene.truth_labels(5)[1::2, 1::2] == scene.labels[5]).all()


def test_a_standing_object_stands_for_its_share():
    masks = datasets.road_scene(20, (48, 64), n_objects=1, standing=0.6, shake=0).masks
    assert sum((mask == masks[10]).all() for mask in masks) == 13


def test_the_seed_decides_the_scene():
    first, again, other = (datasets.road_scene(2, (32, 48), random_state=s) for s in (1, 1, 2))
    assert (first.frames == again.frames).all() and (first.frames != other.frames).any()


def test_unknown_picture():
    with pytest.raises(ValueError, match="astronaut, brick"):
        datasets.picture("lena")
