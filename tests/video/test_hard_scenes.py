import itertools

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from toy_scenes import HEIGHT, TOP, WIDTH, f_measure, foliage, ground, square

import mssr_stats as ms
from mssr_stats.cli import main
from mssr_stats.video.background.continuity import _label
from mssr_stats.video.scene.stillness import light_steps

segment = ms.video.segment


@settings(max_examples=20, deadline=None)
@given(st.integers(0, 10**6), st.booleans())
def test_the_labels_of_a_line_of_pixels_have_the_least_cost(seed, upright):
    rng = np.random.default_rng(seed)
    shape = (5, 1) if upright else (1, 5)
    costs, pairs = rng.random((*shape, 3)), rng.random((*shape, 2, 3, 3))

    def total(labels):
        links = pairs.reshape(5, 2, 3, 3)[range(4), int(upright), labels[:-1], labels[1:]]
        return costs.reshape(5, 3)[range(5), labels].sum() + links.sum()

    least = min(total(list(labels)) for labels in itertools.product(range(3), repeat=5))
    assert total(_label(costs, pairs, 20).ravel()) == pytest.approx(least)


def test_a_background_that_is_seldom_seen():
    toy = foliage()
    frames = toy.filmed()
    assert f_measure(segment(frames), toy.masks) > 0.95
    errors = [
        np.abs(ms.video.fit_background(frames, m).image - toy.ground) for m in ("mixture", "median")
    ]
    assert errors[0].mean() < 0.1 * errors[1].mean()


def test_the_ground_darkens_and_the_sky_does_not():
    toy = square("grass", count=48)
    cloud = np.interp(range(48), [0, 14, 22, 34, 40, 47], [1, 1, 0.45, 0.45, 1, 1])
    toy.frames[:, 20:] *= cloud[:, None, None, None]
    toy.frames[:, :20] = ground("rocket")[:20] / 3 + 160
    assert f_measure(segment(toy.filmed()), toy.masks) > 0.95


def test_an_object_that_fills_the_view_is_no_cut():
    scene = ms.datasets.road_scene(56, (HEIGHT, WIDTH), n_objects=0, shake=1)
    lorry = cv2.resize(ms.datasets.picture("coffee"), (200, HEIGHT), interpolation=cv2.INTER_AREA)
    frames, masks = scene.frames.copy(), np.zeros((56, HEIGHT, WIDTH), bool)
    for t in range(12, 46):
        front = 8 * (t - 11)
        columns = np.arange(max(front - 200, 0), min(front, WIDTH))
        frames[t][:, columns], masks[t][:, columns] = lorry[:, columns - front], True
    motion = ms.video.camera_motion(frames)
    assert masks.all(axis=(1, 2)).sum() > 10 and not motion.shots.any()
    assert np.abs(motion.matrices - scene.matrices)[46:, :2, 2].max() < 0.3
    assert f_measure(segment(frames, motion=motion), masks) > 0.95


def test_a_zoom_is_followed():
    picture, toy = ms.datasets.picture("coffee").astype(np.float32), square(count=40)
    for t, zoom in enumerate(np.geomspace(1, 1.6, 40)):
        view = cv2.getRotationMatrix2D((300, 200), 0, zoom) - [[0, 0, 140], [0, 0, 72]]
        fine = cv2.warpAffine(picture, view, (4 * WIDTH, 4 * HEIGHT))
        toy.frames[t] = cv2.resize(fine, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    toy.frames[toy.masks] = 30, 60, 200
    assert f_measure(segment(toy.filmed()), toy.masks) > 0.9


def test_a_clip_without_a_background_says_so(tmp_path, capsys):
    frames = foliage(24, cover=1).filmed()
    with pytest.warns(UserWarning, match="no lasting background"):
        ms.video.fit_background(frames)
    ms.video.write_video(tmp_path / "in.mkv", frames)
    words = ["segment", str(tmp_path / "in.mkv"), "--out", str(tmp_path / "out.mkv")]
    assert main([*words, "--sensitivity", "0.1"]) == 1  # the masks would be empty
    message = capsys.readouterr().err
    assert "warning: From frame 0 on" in message and "error: No object can be told" in message
    assert not (tmp_path / "out.mkv").exists()


@pytest.mark.parametrize("options", [{}, {"live": True}, {"method": "median"}], ids=str)
def test_sensitivity_and_min_size_trade_misses_for_false_alarms(options):
    toy = square("plain", count=30, size=0)
    for t in range(20, 30):
        toy.frames[t, 5:17, 7 * t - 138 :][:, :12] += 6, -6, 6  # faint
        toy.frames[t, 50:55, 7 * t - 138 :][:, :5] = 240  # small
        toy.frames[t, TOP : TOP + 12, 7 * t - 138 :][:, :12] = 20, 200, 20

    def found(**more):
        masks = segment(toy.filmed(), stabilize=False, **options, **more)[20:]
        return [bool(masks[:, row].any(axis=1).mean() > 0.5) for row in (10, 52, TOP + 6)]

    assert found(sensitivity=0.5) == [False, True, True]
    assert found(sensitivity=3) == [True, True, True]
    assert found(sensitivity=0.5, min_size=80) == [False, False, True]


@pytest.mark.parametrize(
    "options", [{"sensitivity": 0}, {"sensitivity": "high"}, {"min_size": 0.5}]
)
def test_they_are_checked(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        segment(np.zeros((4, 20, 20)), **options)


def test_hot_pixels_do_not_hide_a_jump_of_a_dim_scene():
    rng = np.random.default_rng(0)
    cells = np.zeros((160, 160))
    cells[tuple(rng.integers(0, 160, (2, 120)))] = rng.uniform(0.5, 1, 120)
    cells = gaussian_filter(cells, 2.5)
    cells *= 10 / np.percentile(cells, 99.5)
    sensor = 100 + rng.normal(size=(128, 128))
    sensor[tuple(rng.integers(0, 128, (2, 30)))] += 150
    views = [rng.poisson(cells[16:144, 16 - s : 144 - s]) for s in [0] * 6 + [5] * 6]
    frames = np.rint(sensor + views + rng.normal(0, 1.5, (12, 128, 128))).astype(np.uint16)
    shifts = (ms.video.camera_motion(frames).matrices[6:] @ [63.5, 63.5, 1])[:, 0] - 63.5
    np.testing.assert_allclose(shifts, -5, atol=0.5)
    assert ms.video.fit_background(frames, rule="heaviest").matrices is not None


@pytest.mark.parametrize("live, share", [(False, 0.5), (False, 0.7), (True, 0.3), (True, 0.7)])
def test_a_part_of_the_view_darkens(live, share):
    toy = square("grass", count=60)
    toy.frames[20:, :, : round(share * WIDTH)] *= 0.45
    first = 50 if live else 0  # a live model needs about a second
    assert f_measure(segment(toy.filmed(), live=live)[first:], toy.masks[first:]) > 0.93


def test_a_smooth_object_that_stops_before_leaves_is_not_the_background():
    toy, rng = square("grass", count=40, size=0), np.random.default_rng(0)
    for frame in toy.frames:
        shifts = cv2.GaussianBlur(rng.normal(0, 5, (HEIGHT, WIDTH, 2)), (0, 0), 1.5)
        places = np.dstack(np.meshgrid(range(WIDTH), range(HEIGHT))) + shifts
        frame[:] = cv2.remap(toy.ground, np.float32(places), None, 1, None, cv2.BORDER_REFLECT)
    toy.masks[30:, 14:50, 20:60] = True
    toy.frames[toy.masks] = 240, 120, 20
    assert f_measure(segment(toy.filmed(), stabilize=False), toy.masks) > 0.95


def test_objects_that_sweep_over_the_picture_are_no_change_of_light():
    floor = ground("astronaut").astype(np.float32)
    leaves = foliage(1, cover=0.9).frames[0].astype(np.float32) / 4
    steps = light_steps(np.stack([floor, 0.8 * floor, leaves]))
    assert steps[0] > 5 and steps[1] == 0
