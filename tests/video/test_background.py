import numpy as np
import pytest
from sklearn.mixture import GaussianMixture
from toy_scenes import TOP, ground, square

import mssr_stats as ms
from mssr_stats.criteria import CRITERIA
from mssr_stats.runtime import TooLargeError
from mssr_stats.video.background import pixels

fit = ms.video.fit_background


@pytest.fixture(scope="module")
def parked():
    toy = square(count=40, standing=0.6)
    frames = toy.filmed()
    return toy, frames, fit(frames)


def error(image, truth):
    return np.abs(image - truth).mean()


def test_an_object_that_stands_for_most_of_the_clip_is_removed(parked):
    toy, frames, background = parked
    assert error(background.image, toy.ground) < 0.2 * error(np.median(frames, 0), toy.ground)
    assert background.component[TOP + 7, 10] == 1


@pytest.mark.parametrize("name", ["plain", "grass"])
def test_it_is_removed_also_from_grey_video_when_it_arrives_late(name):
    toy = square(name, 30, colour=(210, 210, 210), standing=0.75)
    image = fit(toy.filmed()[::-1, ..., 0]).image
    assert np.abs(image - toy.ground[..., 0]).max() < 5


def test_the_dissertations_rule_keeps_the_heaviest_component(parked):
    _, frames, _ = parked
    background = fit(frames, rule="heaviest")
    np.testing.assert_allclose(background.image[TOP + 7, 10], [30, 60, 200], atol=1.5)
    np.testing.assert_allclose(background.image, background.means[:, :, 0], atol=1e-4)


def test_the_maps_show_where_objects_passed(parked):
    toy, _, background = parked
    share = toy.masks.mean(axis=0)
    assert np.mean(background.n_components[share == 0] == 1) > 0.9
    assert np.all(background.n_components[share > 0.2] > 1)
    assert background.table.to_numpy().sum() == share.size
    np.testing.assert_allclose(background.weights.sum(axis=2), 1, atol=1e-6)


def test_a_pixels_fit_matches_scikit_learn(parked):
    _, frames, background = parked
    history = background.history(TOP + 7, 10)
    np.testing.assert_array_equal(history, frames[:, TOP + 7, 10])
    peer = GaussianMixture(2, reg_covar=0, random_state=0).fit(history.to_numpy(float))
    table = background.pixel(TOP + 7, 10).table.set_index(["family", "n_components"])
    assert len(table) == 27
    assert table.SBC["VVV", 2] == pytest.approx(peer.bic(history.to_numpy(float)), abs=0.05)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_each_pixels_selection_agrees_with_the_maps(parked, criterion):
    background = fit(parked[1], criterion=criterion, roi=(14, TOP - 2, 30, TOP + 2))
    for row, col in np.ndindex(4, 3):
        best = background.pixel(row, 5 * col).best()
        assert best.family == background.family[row, 5 * col]
        assert best.n_components == background.n_components[row, 5 * col]
        weights = background.weights[row, 5 * col, : best.n_components]
        np.testing.assert_allclose(best.weights_, weights, atol=1e-5)


def test_three_equal_channels_are_grey(parked):
    grey = parked[1][:, 20:44, :32, 1]
    one, three = fit(grey), fit(np.stack([grey] * 3, axis=-1))
    assert set(np.unique(three.family)) <= {"E", "V"}
    np.testing.assert_array_equal(three.image, np.dstack([one.image] * 3))
    np.testing.assert_array_equal(three.n_components, one.n_components)


@pytest.mark.parametrize("factor, dtype", [(257, np.uint16), (1 / 255, np.float32)])
def test_the_units_change_only_the_images_scale(parked, factor, dtype):
    frames = parked[1][:, 20:44, :32]
    plain, scaled = fit(frames), fit((frames.astype(float) * factor).astype(dtype))
    np.testing.assert_allclose(scaled.image / factor, plain.image, atol=1e-3)
    np.testing.assert_array_equal(scaled.n_components, plain.n_components)


def test_constant_and_saturated_pixels_have_one_component():
    frames = square(size=0).filmed()[:, :24, :24]
    frames[:, :8], frames[:, 8:16] = 255, 0
    background = fit(frames)
    assert np.all(background.n_components[:16] == 1)
    np.testing.assert_array_equal(background.image[:16], frames[0, :16])
    np.testing.assert_array_equal(fit(np.full((3, 1, 2), 7.5)).image, [[7.5, 7.5]])


@pytest.mark.parametrize("level", [2, 110])
def test_rounded_noise_is_one_component(level):
    frames = np.rint(np.random.default_rng(0).normal(level, 0.6, (100, 12, 12))).clip(0)
    for scaled in (frames.astype(np.uint8), frames / 255):
        assert np.all(fit(scaled, criterion="SBC").n_components == 1)


def test_one_coloured_frame_makes_the_clip_colour():
    frames = np.full((40, 8, 8, 3), 90, np.uint8)
    frames[1, :4, :, 2] = 200
    assert fit(frames).means.shape[-1] == 3


def test_a_shaking_camera_gives_a_sharp_background():
    scene = ms.datasets.road_scene(24, (72, 96), shake=2)
    steadied, blurred = fit(scene.frames), fit(scene.frames, stabilize=False)
    assert np.abs(steadied.matrices - scene.matrices)[:, :2, 2].max() < 0.5
    assert error(steadied.image, scene.background) < 0.3 * error(blurred.image, scene.background)
    best = steadied.pixel(0, 0).best()
    assert best.n_components == steadied.n_components[0, 0]
    assert len(steadied.history(0, 0)) < 24


def test_a_cut_gives_the_longest_shot_or_the_chosen_one():
    frames = np.concatenate([square("coffee", 8, 0).filmed(), square("astronaut", 14, 0).filmed()])
    with pytest.warns(UserWarning, match="2 shots.*frames 8 to 21"):
        assert error(fit(frames).image, ground("astronaut")) < 1
    with pytest.warns(UserWarning, match="frames 0 to 7"):
        assert error(fit(frames, reference=3).image, ground("coffee")) < 1


def test_frames_regions_and_ignored_pixels_are_honoured(parked):
    frames = parked[1]
    background = fit(frames, start=4, max_frames=8, roi=(0, 0, 16, 12), ignore=(0, 0, 4, 4))
    assert background.image.shape == (12, 16, 3) and np.isfinite(background.image).all()
    assert background.frames.tolist() == [4, 9, 14, 19, 24, 29, 34, 39]
    assert not background.n_components[:4, :4].any() and background.n_components[4:].all()
    with pytest.raises(ValueError, match="ignored"):
        background.pixel(1, 1)


def test_tiles_and_threads_do_not_change_the_result(parked, monkeypatch):
    _, frames, background = parked
    monkeypatch.setattr(pixels, "_TILE_SAMPLES", 40 * 80 * 7)
    again = fit(frames, n_jobs=3)
    np.testing.assert_allclose(again.image, background.image, atol=1e-9)
    np.testing.assert_array_equal(again.family, background.family)


def test_plots_summary_and_report(parked, tmp_path):
    background = parked[2]
    assert len(background.plot().axes) == 3
    drawn = background.plot("n_components").images[0].get_array()
    np.testing.assert_array_equal(drawn + 1, background.n_components)
    assert "40 frames of 80 x 64" in background.summary()
    assert "ICOMP_PEU" in background.report(tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"method": "mog"}, "Unknown method.*median"),
        ({"rule": "first"}, "Unknown rule"),
        ({"criterion": "DIC"}, "DIC"),
        ({"max_frames": 1}, "max_frames"),
        ({"learning_rate": 0.1}, "no learning rate"),
        ({"method": "running_average", "learning_rate": 2}, "at most 1"),
        ({"stabilize": "yes"}, "stabilize"),
        ({"reference": 99}, "reference"),
        ({"stop": 1}, "only one frame"),
    ],
)
def test_mistakes_are_named(parked, options, message):
    with pytest.raises(ValueError, match=message):
        fit(parked[1], **options)


def test_maps_need_the_mixture_method_and_a_real_pixel(parked):
    with pytest.raises(ValueError, match='method="mixture"'):
        fit(parked[1], "median").pixel(0, 0)
    with pytest.raises(ValueError, match="64 rows"):
        parked[2].pixel(64, 0)


def test_a_request_too_large_for_memory_is_refused():
    frames = np.broadcast_to(np.uint8(0), (10**6, 2160, 3840))
    with pytest.raises(TooLargeError, match="max_frames"):
        fit(frames, max_frames=10**6)
