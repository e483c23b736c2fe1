import cv2
import numpy as np
import pandas as pd
import pytest

from mssr_stats import datasets, video
from mssr_stats.cli import main
from mssr_stats.frames.align.motion import motion_error, shift_matrix, to_matrix
from mssr_stats.frames.align.warp import warp


@pytest.fixture(scope="module")
def scene():
    return datasets.road_scene(16, shake=3)


def errors(motion, scene):
    return motion_error(motion.matrices, scene.matrices, scene.frames.shape[1:])


def test_the_error_stays_small_over_300_frames_with_objects_and_an_overlay():
    scene = datasets.road_scene(300, overlay=True, colour=False, random_state=1)
    error = errors(video.camera_motion(scene.frames), scene)
    assert error.max() < 0.1
    assert error[200:].mean() < error[1:100].mean() + 0.005


def test_frames_stand_still_and_missing_pixels_are_marked(scene):
    steady = video.stabilize(scene.frames)
    assert steady.frames.dtype == np.uint8 and steady.frames.shape == scene.frames.shape
    wall = np.s_[:, 5:35, 5:-5]
    assert steady.frames[wall].std(axis=0).mean() < 0.25 * scene.frames[wall].std(axis=0).mean()
    assert steady.valid[0].all() and 0.9 < steady.valid.mean() < 0.99
    shift = scene.matrices[:, 0, 2]
    assert not steady.valid[shift > 1.5, :, 0].any() and steady.valid[shift > 1.5, 60, -1].all()
    assert np.median(np.abs(steady.frames - scene.background)[~steady.valid]) < 5


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("still", None),
        ("translation", [2.3, -1.6]),
        ("rigid", [3, -2, 0.02]),
        ("similarity", [1, -3, 0.01, 0.02]),
        ("affine", [1, -3, 0.02, -0.01, 0, -0.015]),
        ("projective", [1, -3, 0.01, 0, 0, 0.01, 1e-4, -5e-5]),
    ],
)
def test_the_simplest_model_that_fits_is_chosen(model, parameters):
    truth = np.eye(3) if parameters is None else to_matrix(model, parameters)
    picture = cv2.GaussianBlur(datasets.picture("gravel").astype(float), (0, 0), 1)
    views = [np.linalg.inv(shift_matrix(40, 40) @ matrix) for matrix in (np.eye(3), truth)]
    frames = np.stack([warp(picture, view, (200, 260), "linear") for view in views])
    motion = video.camera_motion(frames + np.random.default_rng(0).normal(0, 2, frames.shape))
    assert motion.models[1] == model
    assert motion_error(motion.matrices[1], truth, (200, 260)) < 0.03


def test_a_pan_over_three_frame_widths_re_anchors():
    scene = datasets.road_scene(97, pan=5, colour=False)
    steady = video.stabilize(scene.frames)
    assert errors(steady.motion, scene).max() < 0.5
    assert len(set(steady.motion.anchors)) > 5 and not steady.motion.shots.any()
    assert steady.valid.mean(axis=(1, 2)).min() > 0.55
    assert "pans" in steady.summary()


def test_a_cut_starts_a_new_shot(scene):
    other = datasets.road_scene(10, random_state=5)
    frames = np.concatenate([scene.frames, other.frames[:, ::-1]])
    steady = video.stabilize(frames, start=2)
    assert steady.motion.shots.tolist() == [0] * 14 + [1] * 10
    flip = np.array([[1, 0, 0], [0, -1, 119], [0, 0, 1]])
    error = motion_error(steady.motion.matrices[14:], flip @ other.matrices @ flip, (120, 160))
    assert error.max() < 0.1
    assert "frames 16" in steady.summary()


def test_a_flash_or_a_change_of_light_is_no_cut(scene):
    frames = scene.frames.astype(float)
    frames[5:7] = 255
    frames[10:] = 0.4 * frames[10:] + 20
    motion = video.camera_motion(frames)
    assert np.flatnonzero(~motion.registered).tolist() == [5, 6] and not motion.shots.any()
    assert errors(motion, scene)[motion.registered].max() < 0.1


def test_a_scene_that_slowly_becomes_another_is_followed():
    first = datasets.road_scene(40, n_objects=0, colour=False)
    grass = cv2.GaussianBlur(datasets.picture("grass").astype(float), (0, 0), 1)
    views = np.linalg.inv(shift_matrix(40, 40) @ first.matrices)
    second = np.stack([warp(grass, view, (120, 160), "linear") for view in views])
    blend = np.linspace(0, 1.3, 40).clip(0, 1)[:, None, None]
    motion = video.camera_motion((1 - blend) * first.frames + blend * second)
    assert motion.registered.all() and errors(motion, first).max() < 0.3


def test_large_jolts_and_large_frames():
    scene = datasets.road_scene(6, shake=18, colour=False)
    assert errors(video.camera_motion(scene.frames), scene).max() < 0.15
    picture = np.tile(datasets.picture("gravel"), (2, 3))
    motion = video.camera_motion([picture[:900, :1300], picture[7:907, 12:1312]])
    assert motion_error(motion.matrices[1], shift_matrix(12, 7), (900, 1300)) < 0.1


def test_an_object_on_a_blank_ground_is_not_taken_for_the_camera():
    frames = np.random.default_rng(0).normal(100, 2, (10, 90, 120))
    for time, frame in enumerate(frames):
        frame[30:54, 10 + 4 * time : 34 + 4 * time] = datasets.picture("grass")[:24, :24]
    for clip in (frames, np.full((4, 40, 40), 7, np.uint8)):
        steady = video.stabilize(clip)
        np.testing.assert_array_equal(steady.frames, clip)
        assert not steady.motion.shots.any()


def test_units_and_threads_do_not_change_the_result(scene):
    frames = scene.frames[:6]
    first = video.stabilize(frames, n_jobs=1)
    np.testing.assert_array_equal(video.stabilize(frames, n_jobs=2).frames, first.frames)
    for other in (frames / 255, frames.astype(np.uint16) * 257, frames * 1e-9):
        matrices = video.camera_motion(other).matrices
        assert motion_error(matrices, first.motion.matrices, (120, 160)).max() < 0.005


def test_reference_model_and_ignored_region(scene):
    frames = scene.frames.copy()
    frames[:, 45:] = frames[0, 45:]  # an overlay that would win the vote
    steady = video.stabilize(frames, "rigid", 3, start=4, ignore=(0, 45, 160, 120))
    truth = np.linalg.solve(scene.matrices[7], scene.matrices[4:])
    assert motion_error(steady.motion.matrices, truth, (45, 160)).max() < 0.1
    assert steady.numbers.tolist() == list(range(4, 16)) and steady.motion.model == "rigid"
    np.testing.assert_array_equal(steady.frames[3], frames[7])
    assert not steady.valid[:, 45:].any()


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (np.zeros((1, 40, 40)), {}, "only one frame"),
        (np.zeros((3, 8, 40)), {}, "too small"),
        (np.zeros((3, 40, 40)), {"model": "wobbly"}, "Choose from auto"),
        (np.zeros((3, 40, 40)), {"reference": 3}, "from 0 to 2"),
        (np.broadcast_to(np.uint8(0), (10**6, 1080, 1920)), {}, "mssr stabilize"),
    ],
)
def test_mistakes_are_named(frames, options, message):
    with pytest.raises(ValueError, match=message):
        video.stabilize(frames, **options)


def test_the_command_writes_what_the_function_returns(scene, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    video.write_video("in.mkv", scene.frames, fps=10)
    part = "--span 0.4 1.2 --roi 3 0 160 111 --ignore 0 0 20 10 --reference 6"
    assert main(f"stabilize in.mkv --out a.mkv --valid v --table a.csv {part}".split()) == 0
    steady = video.stabilize(
        scene.frames, reference=2, start=4, stop=12, roi=(3, 0, 160, 111), ignore=(0, 0, 20, 10)
    )
    np.testing.assert_array_equal(video.read("a.mkv"), steady.frames)
    np.testing.assert_array_equal(video.read("v") > 0, steady.valid)
    assert pd.read_csv("a.csv")["frame"].tolist() == list(range(4, 12))
    assert "8 frames of 157 x 111" in capsys.readouterr().out

    assert main(["stabilize", "in.mkv", "--out", "in.mkv"]) == 1
    assert "replace an input" in capsys.readouterr().err


@pytest.mark.parametrize("shake", [0, 1])
def test_a_large_object_in_a_tight_region_is_not_taken_for_the_camera(shake):
    random = np.random.default_rng(1)
    shifts = shake * random.integers(-2, 3, (20, 2))
    frames = []
    for time, (dx, dy) in enumerate(shifts):
        view = 0.6 * datasets.picture("gravel")[:272, :400] + 40
        left = 46 + 9 * time
        view[62 + time : 190 + time, left : left + 128] = datasets.picture("grass")[:128, :128]
        view = view[40 + 4 * dy : 232 + 4 * dy, 40 + 4 * dx : 360 + 4 * dx]
        frames.append(cv2.resize(view, (80, 48), interpolation=cv2.INTER_AREA))
    motion = video.camera_motion(frames + random.normal(0, 1.5, (20, 48, 80)))
    error = np.abs(motion.matrices[:, :2] @ [40, 24, 1] - [40, 24] - (shifts - shifts[0]))
    assert not motion.shots.any() and motion.registered.mean() >= 0.8
    assert error[motion.registered].max() < 0.3
