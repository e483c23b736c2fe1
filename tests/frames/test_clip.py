import copy
import pickle
from datetime import timedelta

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mssr_stats import video

FRAMES = np.random.default_rng(0).integers(0, 256, (12, 21, 31, 3), np.uint8)


def save_folder(folder, frames, suffix=".png"):
    for number, frame in enumerate(frames):
        cv2.imwrite(str(folder / f"f{number}{suffix}"), frame[..., ::-1])
    return folder


def smooth(dtype, colour):
    y, x = np.mgrid[:47, :65]
    frames = 0.5 + 0.4 * np.sin(x / 9 + np.arange(6)[:, None, None] / 3) * np.cos(y / 7)
    frames = frames[..., None] * [1, 0.8, 0.5] if colour else frames
    return (frames * np.iinfo(dtype).max).astype(dtype)


def test_a_folder_is_read_in_counting_order_and_rgb(tmp_path):
    save_folder(tmp_path, FRAMES)
    (tmp_path / "notes.txt").write_text("not a frame")
    (tmp_path / "._f1.png").write_text("left by a file manager")
    np.testing.assert_array_equal(video.read(tmp_path), FRAMES)


def test_stacks_in_one_file(tmp_path):
    deep = FRAMES.astype(np.uint16) * 200
    cv2.imwritemulti(str(tmp_path / "a.tif"), list(deep[..., ::-1]))
    np.save(tmp_path / "a.npy", deep)
    for name in ("a.tif", "a.npy"):
        np.testing.assert_array_equal(video.read(tmp_path / name, step=2), deep[::2])


def test_the_chosen_part_keeps_its_numbers_and_ignored_region():
    part = video.read(
        FRAMES, fps=2, span=(1, "00:05"), step=3, roi=(10, 5, 99, 15), ignore=(0, 0, 12, 8)
    )
    np.testing.assert_array_equal(part, FRAMES[2:10:3, 5:15, 10:])
    clip = video.open_clip(part[1:])
    assert clip.numbers.tolist() == [5, 8] and clip.roi == (10, 5, 31, 15)
    assert clip.ignore[:3, :2].all() and clip.ignore.sum() == 6
    assert type(part / 2) is np.ndarray and np.isscalar(part.mean())
    assert video.open_clip(part.astype(float)).dtype == float


def test_ignore_takes_boxes_masks_and_files(tmp_path):
    mask = np.zeros((21, 31), bool)
    mask[1:4, 2:9] = mask[10:, 20:] = True
    video.write_image(tmp_path / "mask.png", mask)
    for region in ([(2, 1, 9, 4), (20, 10, 40, 40)], mask, tmp_path / "mask.png"):
        np.testing.assert_array_equal(video.open_clip(FRAMES, ignore=region).ignore, mask)


@given(st.integers(1, 14), st.integers(0, 13))
def test_windows_cover_the_clip_with_the_given_overlap(length, overlap):
    overlap %= length
    windows = list(video.open_clip(FRAMES).windows(length, overlap))
    later = [number for window in windows[1:] for number in window.numbers[overlap:]]
    assert [*windows[0].numbers, *later] == list(range(12))
    for window in windows:
        assert len(window) <= length
        np.testing.assert_array_equal(window.read(), FRAMES[window.numbers])


@pytest.mark.parametrize(
    ("frames", "options", "message"),
    [
        (FRAMES[0], {}, "one frame"),
        (FRAMES[0, ..., 0], {}, "one frame"),
        ([FRAMES[0], FRAMES[1, :9]], {}, "differ in size: frame 1"),
        (np.zeros((3, 8, 8, 2)), {}, r"\(T, H, W, 3\)"),
        (np.full((3, 8, 8), np.nan), {}, "Frame 0 holds NaN"),
        (FRAMES, {"start": 50}, "has 12 frames"),
        (FRAMES, {"start": "03:10"}, "use span"),
        (FRAMES, {"step": 0}, "at least 1"),
        (FRAMES, {"span": (0, 1)}, "frame rate"),
        (FRAMES, {"span": ("noon", 1), "fps": 5}, "MM:SS"),
        (FRAMES, {"span": (10, 20), "fps": 5}, "to 00:02.20"),
        (FRAMES, {"roi": (20, 5, 10, 10)}, "not a width and height"),
        (FRAMES, {"ignore": np.ones((5, 5), bool)}, r"shape \(21, 31\)"),
        (FRAMES, {"ignore": (0, 0, 31, 21)}, "every pixel"),
    ],
)
def test_mistakes_are_named(frames, options, message):
    with pytest.raises(ValueError, match=message):
        video.read(frames, **options)


def test_bad_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        video.read(tmp_path / "absent")
    with pytest.raises(ValueError, match="holds no images"):
        video.read(tmp_path)
    with pytest.raises(ValueError, match=r"differ in size.*f2\.png"):
        video.read(save_folder(tmp_path, [*FRAMES[:2], FRAMES[2, :9]]))


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_cut_image_names_the_last_good_frame(tmp_path, suffix):
    file = save_folder(tmp_path, FRAMES, suffix) / f"f4{suffix}"
    file.write_bytes(file.read_bytes()[:-300])
    with pytest.raises(ValueError, match=rf"f4\{suffix} is damaged.*last good frame is 3"):
        video.read(tmp_path)


def test_a_clip_too_large_for_memory_is_refused():
    huge = np.broadcast_to(np.uint8(0), (2_000_000, 1080, 1920, 3))
    with pytest.raises(ValueError, match=r"GB.*fewer frames"):
        video.read(huge, step=2)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "folder"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("colour", [False, True])
def test_lossless_formats_keep_odd_sizes_and_every_value(tmp_path, name, dtype, colour):
    frames = smooth(dtype, colour)
    video.write_video(tmp_path / name, frames)
    again = video.read(tmp_path / name)
    assert again.dtype == dtype
    np.testing.assert_array_equal(again, frames)


@pytest.mark.parametrize("trim", [0, 1])
def test_h264_keeps_size_colour_and_rate(tmp_path, trim):
    frames = smooth(np.uint8, True)[:, trim:, trim:]
    video.write_video(tmp_path / "a.mp4", frames / 255, fps=12.5)
    clip = video.open_clip(tmp_path / "a.mp4")
    error = clip.read().astype(float) - frames
    assert clip.fps == pytest.approx(12.5)
    assert np.abs(error).mean() < 2.5 and np.abs(error.mean(axis=(0, 1, 2))).max() < 1


def test_masks_stay_exact_in_h264(tmp_path):
    masks = FRAMES[..., 0] > 128
    video.write_video(tmp_path / "a.mp4", masks)
    np.testing.assert_array_equal(video.read(tmp_path / "a.mp4")[..., 0], 255 * masks)


def test_a_folder_is_named_by_source_frame_and_never_mixes_runs(tmp_path):
    video.write_video(tmp_path / "out", video.read(FRAMES, 10))
    with pytest.raises(ValueError, match="other images"):
        video.write_video(tmp_path / "out", FRAMES[:2])
    names = sorted(file.name for file in (tmp_path / "out").iterdir())
    assert names == ["frame_000010.png", "frame_000011.png"]


@pytest.mark.parametrize("name", ["a.mp4", "folder"])
def test_an_interrupted_writer_leaves_nothing(tmp_path, name):
    def frames():
        yield from FRAMES[:5]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        video.write_video(tmp_path / name, frames())
    assert not list(tmp_path.iterdir())


def test_writers_refuse_inputs_and_unknown_formats(tmp_path):
    path = tmp_path / "a.mkv"
    video.write_video(path, FRAMES)
    with pytest.raises(ValueError, match="replace an input"):
        video.write_video(path, FRAMES[:2], inputs=[path])
    with pytest.raises(ValueError, match="replace an input"):
        video.write_video(path, video.open_clip(path, stop=2))
    with pytest.raises(ValueError, match=r"\.mp4"):
        video.write_video(tmp_path / "a.xyz", FRAMES)
    with pytest.raises(ValueError, match=r"\.png"):
        video.write_image(tmp_path / "a.xyz", FRAMES[0])
    assert len(video.read(path)) == 12


def test_copies_keep_the_frame_numbers_and_the_ignored_region():
    part = video.read(FRAMES, fps=1, span=(timedelta(seconds=9), None), ignore=(0, 0, 3, 2))
    pickled = pickle.dumps(part)
    assert len(pickled) < 1.5 * part.nbytes
    for other in (part.copy(), part.astype(float), copy.deepcopy(part), pickle.loads(pickled)):
        clip = video.open_clip(other)
        assert clip.numbers.tolist() == [9, 10, 11] and clip.ignore.sum() == 6
        assert not np.shares_memory(other, part)
        np.testing.assert_array_equal(clip.read(), FRAMES[9:])


def test_a_black_first_frame_does_not_set_the_white_of_floats(tmp_path):
    frames = FRAMES.astype(float)
    frames[0] = 0
    for given_as in (video.open_clip(frames), list(frames)):
        video.write_video(tmp_path / "a.mkv", given_as)
        np.testing.assert_array_equal(video.read(tmp_path / "a.mkv"), frames)
    with pytest.raises(ValueError, match="white=255"):
        video.write_video(tmp_path / "a.mkv", iter(frames))


def test_a_folder_of_other_images_is_refused_before_any_frame_is_made(tmp_path):
    frames = iter(FRAMES)
    with pytest.raises(ValueError, match="other images"):
        video.write_video(save_folder(tmp_path, FRAMES[:1]), frames, like=video.open_clip(FRAMES))
    assert len(list(frames)) == 12


@pytest.mark.parametrize("content", [b"", b"some words"])
def test_a_damaged_array_file_is_named(tmp_path, content):
    (tmp_path / "a.npy").write_bytes(content)
    with pytest.raises(ValueError, match=r"a\.npy is cut short"):
        video.read(tmp_path / "a.npy")


def test_a_high_speed_camera_keeps_its_rate(tmp_path):
    video.write_video(tmp_path / "a.mp4", video.open_clip(FRAMES, fps=200_000))
    assert video.open_clip(tmp_path / "a.mp4").fps == pytest.approx(200_000, rel=0.01)
