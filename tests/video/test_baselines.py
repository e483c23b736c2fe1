import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from toy_scenes import f_measure, square

import mssr_stats as ms
from mssr_stats.video.background.stauffer_grimson import StaufferGrimson
from mssr_stats.video.scene import windows

fit = ms.video.fit_background


@given(arrays(np.uint8, (6, 3, 4, 3)))
def test_the_plain_statistics(frames):
    running = pd.DataFrame(frames.reshape(6, -1)).ewm(alpha=0.05, adjust=False).mean()
    expected = {
        "median": np.median(frames, axis=0),
        "mean": frames.mean(axis=0),
        "fixed_frame": frames[0],
        "previous_frame": frames[-1],
        "running_average": running.to_numpy()[-1].reshape(3, 4, 3),
    }
    for method, image in expected.items():
        np.testing.assert_allclose(fit(frames, method).image, image, atol=1e-9, err_msg=method)


@pytest.mark.parametrize("unit", [1, 257, 1 / 255])
def test_the_approximate_median_moves_one_grey_level_a_frame(unit):
    first = np.arange(200).reshape(10, 20)
    frames = np.stack([first, first + 9, first + 9, first + 9, first]) * unit
    np.testing.assert_allclose(fit(frames, "approximate_median").image, (first + 2) * unit)


def test_a_learning_rate_of_one_gives_the_previous_frame():
    frames = square().filmed()
    np.testing.assert_allclose(fit(frames, "running_average", learning_rate=1).image, frames[-1])


def test_stauffer_grimson_learns_two_modes_and_flags_a_third():
    rng, model = np.random.default_rng(0), StaufferGrimson(1.0)
    for _ in range(400):
        flagged = model.update(rng.choice([60, 180], (20, 20, 1), p=[0.6, 0.4]) + rng.normal(0, 2))
    assert flagged.mean() < 0.02
    assert np.mean(np.abs(model.image - 60) < 1) > 0.9
    assert model.update(np.full((20, 20, 1), 120.0)).all()


@pytest.mark.parametrize("method", ["median", "mean", "fixed_frame", "stauffer_grimson"])
def test_baselines_can_be_stabilised(method):
    scene = ms.datasets.road_scene(10, (72, 96), n_objects=0, shake=2)
    assert np.abs(fit(scene.frames, method, stabilize=True).image - scene.background).mean() < 3


@pytest.mark.parametrize("method", ms.video.METHODS)
def test_every_method_finds_a_fast_object_and_nothing_in_an_empty_clip(method):
    toy = square(size=0, count=30)
    assert not ms.video.segment(toy.filmed(), method).any()
    for t in range(25, 30):
        toy.masks[t, 20:32, 15 * (t - 25) : 15 * (t - 25) + 12] = True
    toy.frames[toy.masks] = 30, 60, 200
    least = 0.65 if method == "previous_frame" else 0.9  # it also marks where the object was
    assert f_measure(ms.video.segment(toy.filmed(), method), toy.masks) > least


@pytest.mark.parametrize("method", ["fixed_frame", "running_average", "stauffer_grimson"])
def test_online_methods_carry_on_from_window_to_window(method, monkeypatch):
    frames = square().filmed()
    whole = ms.video.segment(frames, method)
    monkeypatch.setattr(windows, "_WINDOW_FRAMES", 8)
    np.testing.assert_array_equal(ms.video.segment(frames, method), whole)
