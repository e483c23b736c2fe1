import cv2
import joblib
import numpy as np
import pandas as pd
import pytest

from mssr_stats import datasets, video
from mssr_stats.cli import main
from mssr_stats.frames.io.regions import box_slices

SMALL = {"n_frames": 20, "shape": (48, 96), "n_objects": 1, "colour": False}


def bicubic(frame):
    return cv2.resize(frame.astype(np.float32), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)


def gain(image, frame, truth, where=np.s_[:]):
    """Decibels over bicubic."""
    before, after = (np.mean((x - truth)[where] ** 2) for x in (bicubic(frame), image))
    return 10 * np.log10(before / after)


def film(truths, noise=1.5):
    """Blur by 0.47 coarse pixels, halve, and add noise."""
    blurred = [cv2.GaussianBlur(truth.astype(np.float32), (0, 0), 0.8) for truth in truths]
    halved = [cv2.resize(x, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for x in blurred]
    return halved + np.random.default_rng(0).normal(0, noise, np.shape(halved))


def ground(count):
    return np.tile(40 + 0.4 * datasets.picture("gravel")[:112, :192], (count, 1, 1))


@pytest.fixture(scope="module")
def small():
    return datasets.road_scene(**SMALL)


@pytest.fixture(scope="module")
def enhanced(small):
    return video.enhance(small.frames, 2, 10, psf=0.4)


def test_two_objects_that_cross_come_back_as_two():
    scene = datasets.road_scene(26, (90, 140), crossing=True)
    assert cv2.connectedComponents(scene.masks[13].view(np.uint8))[0] == 2  # one merged region
    out = video.enhance(scene.frames, scale=2, reference=13)
    truth, labels = scene.truth(13), scene.truth_labels(13)
    assert out.image.shape == truth.shape and gain(out.image, scene.frames[13], truth) > 3
    assert len(out.objects) == 2
    for found in out.objects:
        label = 1 if found.velocity[0] > 0 else 2
        shown = scene.labels[13] == label
        shared = (shown[box_slices(found.box)] & found.mask).sum()
        assert shared / (shown.sum() + found.mask.sum() - shared) > 0.7
        assert gain(out.image, scene.frames[13], truth, labels == label) > 3
    assert out.table["dx"].prod() < 0


def test_an_object_has_its_picture_spread_and_frames(small, enhanced):
    [found] = enhanced.objects
    truth = small.truth(10)[box_slices(found.box, 2)]
    assert found.image.shape == found.sd.shape == truth.shape
    assert np.mean(np.abs(found.image - truth) < 1.96 * found.sd) > 0.88
    assert 0.88 < np.mean(np.abs(enhanced.image - small.truth(10)) < 1.96 * enhanced.sd) < 0.995
    assert 10 in found.frames and len(found.frames) > 4
    assert "Frame 10" in enhanced.summary() and len(enhanced.plot().axes) == 4


def test_there_is_no_halo(small, enhanced):
    inside = small.truth_labels(10)
    distance = cv2.distanceTransform(1 - inside, cv2.DIST_L2, 3)
    for near in range(0, 16, 4):
        ring = (distance > near) & (distance <= near + 4)
        assert gain(enhanced.image, small.frames[10], small.truth(10), ring) > 0.5


def test_a_fast_object_that_grows():
    scene = datasets.road_scene(
        16, (72, 200), n_objects=1, speed=(14, 15), growth=0.03, colour=False
    )
    out = video.enhance(scene.frames, 2, 8, psf=0.4)
    assert len(out.objects) == 1 and 14 < out.objects[0].velocity[0] < 15.5
    assert gain(out.image, scene.frames[8], scene.truth(8), scene.truth_labels(8) > 0) > 3


def test_repeated_frames_do_not_break_the_track(small):
    out = video.enhance(small.frames.repeat(3, axis=0), 2, 31, psf=0.4)
    [found] = out.objects
    assert len({t // 3 for t in found.frames}) == len(found.frames) > 4
    assert gain(out.image, small.frames[10], small.truth(10), small.truth_labels(10) > 0) > 3


def test_nothing_moving_gives_an_enlarged_frame_and_no_objects():
    scene = datasets.road_scene(**SMALL | {"n_objects": 0, "n_frames": 10})
    out = video.enhance(scene.frames, psf=0.4)
    assert out.objects == [] and out.table.empty and "Nothing moves" in out.summary()
    assert gain(out.image, scene.frames[5], scene.truth(5)) > 3


def test_a_blank_clip_stays_blank():
    out = video.enhance(np.full((4, 24, 32, 3), 90, np.uint8), scale=3)
    assert out.image.shape == (72, 96, 3) and not out.objects
    np.testing.assert_allclose(out.image, 90, atol=0.01)


def test_an_object_seen_in_one_frame_is_no_worse_than_bicubic():
    truths, where = ground(9), np.s_[30:78, 60:130]
    truths[4][where] = datasets.picture("camera")[100:196:2, 180:320:2]
    frames = film(truths)
    out = video.enhance(frames, 2, 4)
    assert [found.frames for found in out.objects] == [[4]]
    assert gain(out.image, frames[4], truths[4], where) >= 0


def test_frames_where_the_object_no_longer_fits_are_left_out():
    truths, picture = ground(17), datasets.picture("camera")
    for t, truth in enumerate(truths):
        face = picture[100:196:2, 180:280:2] if t < 12 else picture[300:348, 260:310]
        truth[30 + t % 2 : 78 + t % 2, 8 * t - t % 2 :][:, :50] = face
    out = video.enhance(film(truths), 2, 8, psf=0.47)
    assert out.objects[0].frames == list(range(12))


def test_a_part_that_bends_falls_back_on_the_reference_frame():
    truths, body = ground(17), datasets.picture("camera")[100:228:2, 180:280:2]
    rng = np.random.default_rng(0)
    for t, truth in enumerate(truths):
        bent = body.copy()
        for row, shift in enumerate(np.cumsum(rng.integers(-2, 3, 24)), 40):
            bent[row] = np.roll(body[row], shift)
        truth[20 + t // 2 % 2 : 84 + t // 2 % 2, 7 * t :][:, :50] = bent
    frames = film(truths)
    out = video.enhance(frames, 2, 8, psf=0.47)
    assert gain(out.image, frames[8], truths[8], np.s_[22:56, 58:104]) > 3
    assert gain(out.image, frames[8], truths[8], np.s_[62:84, 56:106]) > 0


def test_a_frame_blurred_by_motion_is_no_worse_than_bicubic():
    scene = datasets.road_scene(**SMALL | {"n_objects": 0, "n_frames": 9})
    truths = [scene.truth(t) for t in range(9)]
    truths = [cv2.blur(truth, (3 + 2 * (t % 3), 3)) for t, truth in enumerate(truths)]
    frames = film(truths, noise=0.5)
    assert gain(video.enhance(frames).image, frames[4], truths[4]) > 0


def test_an_ignored_clock_comes_from_the_reference_frame_alone():
    scene = datasets.road_scene(**SMALL, overlay=True)
    frames = scene.frames.copy()
    out = video.enhance(frames, 2, 10, psf=0.4, ignore=scene.overlay)
    frames[(np.arange(20) != 10, *box_slices(scene.overlay))] = 255
    other = video.enhance(frames, 2, 10, psf=0.4, ignore=scene.overlay)
    clock = box_slices(scene.overlay, 2)
    assert np.abs(out.image - other.image)[clock].mean() < 0.5
    assert (out.sources[box_slices(scene.overlay)] == -1).all() and len(out.objects) == 1


def test_units_and_threads_do_not_change_the_result(small, enhanced):
    alone = video.enhance(small.frames, 2, 10, psf=0.4, n_jobs=1)
    np.testing.assert_array_equal(alone.image, enhanced.image)
    scaled = video.enhance(small.frames / 255, 2, 10, psf=0.4)
    assert np.abs(255 * scaled.image - enhanced.image).mean() < 0.3


@pytest.mark.parametrize("method", ["back_projection", "interpolation"])
def test_classical_methods(small, method):
    out = video.enhance(small.frames, 2, 10, method=method, psf=0.4)
    assert out.method == method and out.sd is None and out.objects[0].sd is None
    assert gain(out.image, small.frames[10], small.truth(10)) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stop": 1}, "only one frame"),
        ({"scale": 1.5}, "whole number"),
        ({"method": "magic"}, "Unknown method"),
        ({"reference": 20}, "from 0 to 19"),
        ({"colour": True}, "no option 'colour'"),
        ({"mask": np.ones((48, 96))}, "by itself"),
    ],
)
def test_mistakes_are_named(small, options, message):
    with pytest.raises(ValueError, match=message):
        video.enhance(small.frames, **options)


def test_a_request_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="roi"):
        video.enhance(np.broadcast_to(np.uint8(0), (9, 8000, 16000, 3)), scale=16)


def test_the_video_is_sharp_in_every_frame_and_keeps_its_objects_numbers():
    scene = datasets.road_scene(16, (72, 128), speed=(5, 6), crossing=True, colour=False)
    frames = list(video.iter_enhance(scene.frames, psf=0.4))
    assert [frame.number for frame in frames] == list(range(16))
    assert min(gain(f.image, scene.frames[f.number], scene.truth(f.number)) for f in frames) > 3
    table = pd.concat(frame.table for frame in frames)
    leading = table[table["area"] > 150].groupby("object")["dx"]
    assert len(leading) == 2 and (leading.min() * leading.max() > 0).all()


def test_the_video_does_not_flicker():
    scene = datasets.road_scene(**SMALL | {"shake": 0, "n_frames": 18})
    wall = np.s_[:, :22]
    images = np.stack([frame.image for frame in video.iter_enhance(scene.frames, psf=0.4)])
    plain = np.stack([bicubic(frame) for frame in scene.frames])
    changes = np.diff(images[wall], axis=0).std(axis=(1, 2))
    assert changes.max() < 0.5 * np.diff(plain[wall], axis=0).std()


def test_the_video_crosses_a_cut_and_is_the_same_through_joblib(small):
    frames = np.concatenate([small.frames[:3], small.frames[10:13, ::-1]])
    images = [frame.image for frame in video.iter_enhance(frames, psf=0.4)]
    assert gain(images[2], frames[2], small.truth(2)) > 0
    assert gain(images[3], frames[3], small.truth(10)[::-1]) > 0
    with joblib.parallel_config(backend="sequential"):
        again = [frame.image for frame in video.iter_enhance(frames, psf=0.4)]
    np.testing.assert_array_equal(images, again)


def test_the_command_writes_a_folder_an_image_or_a_video(small, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    video.write_video("<b>.mkv", small.frames, fps=10)
    command = ["enhance", "<b>.mkv", "--psf", "0.4", "--start", "2"]
    assert main([*command, "--out", "result", "--reference", "00:01"]) == 0
    names = {file.name for file in (tmp_path / "result").iterdir()}
    assert names == {"enhanced.png", "enhanced_sd.npy", "background.png", "objects.csv"} | {
        "object_1.png",
        "object_1_sd.npy",
        "report.html",
    }
    image = video.read("result/enhanced.png")[0]
    assert gain(image, small.frames[10], small.truth(10)) > 3
    assert pd.read_csv("result/objects.csv")["frame"].tolist() == [10]
    page = (tmp_path / "result/report.html").read_text()
    assert page.count("data:image/png") >= 7 and "<b>" not in page
    assert "Frame 10 (00:01.00)" in capsys.readouterr().out

    assert main([*command, "--out", "result"]) == 1
    assert "earlier result" in capsys.readouterr().err
    assert main([*command, "--out", "frame.png", "--reference", "10"]) == 0
    np.testing.assert_array_equal(video.read("frame.png")[0], image)
    assert main([*command, "--stop", "6", "--out", "large.mkv", "--table", "all.csv"]) == 0
    clip = video.open_clip("large.mkv")
    assert clip.shape == (4, 96, 192) and clip.fps == pytest.approx(10)
    assert set(pd.read_csv("all.csv")["frame"]) <= {2, 3, 4, 5}


def test_an_object_on_a_blank_ground_is_deblurred():
    texture = cv2.resize(datasets.picture("gravel")[:40, :40], (64, 64))
    views = np.full((14, 160, 256), 90, np.float32)
    for time, view in enumerate(views):
        view[40 + time : 104 + time, 20 + 11 * time : 84 + 11 * time] = texture
    frames = [
        cv2.resize(cv2.GaussianBlur(view, (0, 0), 1.2), (64, 40), interpolation=cv2.INTER_AREA)
        for view in views
    ]
    out = video.enhance(frames + np.random.default_rng(0).normal(0, 1.5, (14, 40, 64)))
    assert len(out.objects) == 1 and out.psf == pytest.approx(np.hypot(0.3, 0.29), abs=0.04)


def test_a_sharp_object_before_a_background_out_of_focus_does_not_ring():
    random = np.random.default_rng(0)
    ground = cv2.GaussianBlur(datasets.picture("gravel")[:200, :300].astype(np.float32), (0, 0), 3)
    texture = datasets.picture("grass")[:64, :64]
    views = []
    for time, (x, y) in enumerate(random.integers(0, 12, (14, 2))):
        view = ground.copy()
        view[50 + time : 114 + time, 30 + 11 * time : 94 + 11 * time] = texture
        views.append(view[y : y + 160, x : x + 256])
    frames = [
        cv2.resize(cv2.GaussianBlur(view, (0, 0), 1.2), (64, 40), interpolation=cv2.INTER_AREA)
        for view in views
    ]
    out = video.enhance(frames + random.normal(0, 1.5, (14, 40, 64)))
    truth = cv2.resize(views[7], (128, 80), interpolation=cv2.INTER_AREA)
    assert out.psf < 0.52
    assert np.std(out.image - truth) < np.std(bicubic(out.frame) - truth)
