import numpy as np
import pytest
from toy_scenes import TOP, WIDTH, f_measure, square

import mssr_stats as ms
from mssr_stats.runtime import TooLargeError
from mssr_stats.video.scene import windows

segment = ms.video.segment


def f_of(toy, noise=2.0):
    return f_measure(segment(toy.filmed(noise)), toy.masks)


@pytest.fixture(scope="module")
def road():
    scene = ms.datasets.road_scene(20, (72, 96), shake=2)
    return scene, segment(scene.frames)


def test_a_shaking_camera_gives_masks_in_each_frames_coordinates(road):
    scene, masks = road
    assert masks.dtype == bool and f_measure(masks, scene.masks) > 0.92


def test_8_bit_16_bit_and_float_frames_give_the_same_masks(road):
    scene, masks = road
    wide = scene.frames.astype(np.uint16)
    for frames in (wide * 257, wide << 4, scene.frames / 255, np.float32(scene.frames / 255)):
        np.testing.assert_array_equal(segment(frames), masks)


def test_the_masks_are_where_the_probability_passes_a_half(road):
    scene, masks = road
    chance = segment(scene.frames, probabilities=True, n_jobs=1)
    np.testing.assert_array_equal(chance > 0.5, masks)
    assert chance.min() >= 0 and chance.max() <= 1 and len(np.unique(chance)) > 20
    assert np.mean((chance - scene.masks) ** 2) < 0.015


def test_a_known_motion_is_used(road):
    scene, _ = road
    motion = ms.video.stabilize(scene.frames).motion
    assert f_measure(segment(scene.frames, motion=motion), scene.masks) > 0.92
    with pytest.raises(ValueError, match="these 10 frames"):
        segment(scene.frames[:10], motion=motion)


@pytest.mark.parametrize("name, noise", [("plain", 0), ("plain", 3), ("coffee", 0), ("grass", 12)])
def test_a_clip_with_nothing_moving_gives_empty_masks(name, noise):
    assert not segment(square(name, size=0).filmed(noise)).any()


def test_so_does_a_shaking_one():
    assert not segment(ms.datasets.road_scene(20, (72, 96), n_objects=0, shake=3).frames).any()


def test_three_equal_channels_give_the_masks_of_grey():
    toy = square(colour=(230, 230, 230))
    grey = toy.filmed()[..., 1]
    masks = segment(grey)
    np.testing.assert_array_equal(segment(np.stack([grey] * 3, axis=-1)), masks)
    assert f_measure(masks, toy.masks) > 0.97


def test_objects_are_found_over_saturated_and_constant_pixels():
    toy = square()
    frames = toy.filmed()
    frames[:, :, :25][~toy.masks[:, :, :25]] = 255
    frames[:, :, 55:][~toy.masks[:, :, 55:]] = 0
    assert f_measure(segment(frames), toy.masks) > 0.97


def test_a_thermal_cameras_offset_does_not_matter():
    toy = square("grass", colour=(230, 230, 230))
    assert f_measure(segment(toy.filmed()[..., 0] + np.uint16(30_000)), toy.masks) > 0.97


@pytest.mark.parametrize(
    "options",
    [
        {"size": 4},
        {"size": 34},
        {"count": 2},
        {"count": 5},
        {"name": "plain", "colour": (70, 70, 70)},  # as dark as a shadow, but nothing casts it
        {"name": "plain", "colour": (125, 125, 125)},
        {"standing": 0.7},  # and it leaves no ghost
    ],
    ids=str,
)
def test_objects_of_many_kinds(options):
    assert f_of(square(**options)) > 0.93


def test_heavy_noise_and_none():
    assert f_of(square(), noise=12) > 0.97 and f_of(square("plain"), noise=0) > 0.97


@pytest.mark.parametrize("name", ["plain", "grass"])
def test_shadows_are_background(name):
    assert f_of(square(name, shadow=0.55)) > 0.95


@pytest.mark.parametrize("change", ["ramp", "step", "offset", "cloud"])
def test_changes_of_light_are_background(change):
    toy = square("grass")
    time = np.linspace(0, 1, 24)[:, None, None, None]
    across = np.linspace(0, 1, WIDTH)[:, None]
    gain = {"ramp": 0.7 + 0.6 * time, "step": 1 + 0.6 * (time > 0.5), "offset": 1.0}
    gain["cloud"] = 1 - 0.35 * np.exp(-(((across - 1 + time) / 0.3) ** 2))
    toy.frames = toy.frames * gain[change] + 35 * (change == "offset") * (time > 0.3)
    assert f_of(toy) > 0.95


@pytest.mark.parametrize("kind", ["flutter", "sway", "blink"])
def test_a_restless_background_is_background(kind):
    toy, rng = square(count=40), np.random.default_rng(1)
    for t, frame in enumerate(toy.frames):
        if kind == "flutter":
            frame[3:20, 10:60][rng.random((17, 50)) < 0.4] = 40, 160, 40
        elif kind == "sway":
            frame[3:20, round(30 + 4 * np.sin(t)) :][:, :10] = 40, 160, 40
        elif t % 5 < 2:
            frame[3:20, 10:60] = 40, 160, 40
    assert f_of(toy) > 0.95


def test_a_stream_of_like_objects_is_not_background():
    toy = square(size=0, count=48)
    for t in range(48):
        toy.masks[t, TOP : TOP + 14, 9 * t % 66 :][:, :14] = True
    toy.frames[toy.masks] = 30, 60, 200
    assert f_of(toy) > 0.97


def test_blank_frames_hold_no_objects_and_spoil_no_others():
    toy = square()
    frames = toy.filmed()
    frames[[0, 9]], toy.masks[[0, 9]] = 0, False
    assert f_measure(segment(frames), toy.masks) > 0.97


def test_a_cut_starts_a_new_model():
    first, second = square("coffee", 10), square("astronaut", 16)
    masks = segment(np.concatenate([first.filmed(), second.filmed()]))
    assert f_measure(masks, np.concatenate([first.masks, second.masks])) > 0.95


def test_a_pan_over_three_frame_widths():
    scene = ms.datasets.road_scene(64, (72, 96), pan=4.5, speed=(7, 9), n_objects=1)
    assert f_measure(segment(scene.frames), scene.masks) > 0.85


def test_the_chosen_part_and_its_frame_numbers():
    toy = square()
    masks = segment(toy.filmed(), start=2, step=2, roi=(0, 10, 80, 60), ignore=(0, 0, 30, 64))
    truth = toy.masks[2::2, 10:60] & (np.arange(WIDTH) >= 30)
    assert masks.numbers.tolist() == list(range(2, 24, 2))
    assert not masks[:, :, :30].any() and f_measure(masks, truth) > 0.97


def test_large_frames_are_shrunk_and_their_masks_restored(monkeypatch):
    monkeypatch.setattr(windows, "MAX_PIXELS", 2000)
    toy = square(size=22)
    masks = segment(toy.filmed()[:, :63, :79])
    assert f_measure(masks, toy.masks[:, :63, :79]) > 0.9


def test_windows_follow_a_scene_that_changes_and_are_read_as_needed(monkeypatch):
    monkeypatch.setattr(windows, "_WINDOW_FRAMES", 12)
    first, second = square(count=12), square(count=12)
    second.frames[:, 2:16, 30:50] = 250  # a new sign
    frames = np.concatenate([first.filmed(), second.filmed()])
    stream = ms.video.iter_segment(frames)
    masks = [next(stream) for _ in range(12)]
    frames[12:] = frames[12:][::-1].copy()
    truth = np.concatenate([first.masks, second.masks[::-1]])
    assert f_measure(np.stack([*masks, *stream]), truth) > 0.97


@pytest.mark.parametrize("shape", [(2, 1, 1), (3, 2, 50), (4, 9, 7, 3)])
def test_tiny_frames(shape):
    assert not segment(np.full(shape, 9, np.uint8)).any()


def test_bad_input_is_refused_at_the_call():
    with pytest.raises(ValueError, match="only one frame"):
        segment(np.zeros((1, 40, 40)))
    with pytest.raises(ValueError, match="Unknown method"):
        ms.video.iter_segment(np.zeros((4, 40, 40)), "knn")
    with pytest.raises(TooLargeError, match="iter_segment"):
        segment(np.broadcast_to(np.uint8(0), (10**6, 2160, 3840)))
