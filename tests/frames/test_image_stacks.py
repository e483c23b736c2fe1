"""TIFF stacks, animations and deep images are read as written, and written without loss."""

import pickle

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from mssr_stats import video
from mssr_stats.cli import main

RNG = np.random.default_rng(0)
DEEP = RNG.integers(100, 4000, (6, 20, 24, 3)).astype("u2")
GREY, BYTES = DEEP[..., 0], (DEEP // 16).astype("u1")
ALPHA = np.full((6, 20, 24, 1), 51, "u1")
RGB = {"photometric": "rgb"}
TIFFS = {  # what is written, how, and what is to be read
    "planes": (DEEP.transpose(0, 3, 1, 2), RGB | {"planarconfig": "separate"}, DEEP),
    "white is zero": (65535 - GREY, {"photometric": "miniswhite"}, GREY),
    "one directory": (GREY, {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}, GREY),
    "ImageJ without axes": (GREY, {"imagej": True}, GREY),
    "three channels": (
        DEEP.transpose(0, 3, 1, 2),
        {"imagej": True, "metadata": {"axes": "TCYX"}},
        DEEP,
    ),
    "big-endian": (GREY, {"byteorder": ">", "bigtiff": True}, GREY),
    "tiles": (GREY, {"tile": (16, 16), "compression": "lzw", "predictor": True}, GREY),
    "floats": (GREY / 7 - 99, {}, GREY / 7 - 99),
    "RGBA": (np.concatenate([BYTES, ALPHA], 3), RGB | {"extrasamples": ["unassalpha"]}, BYTES),
    "premultiplied": (
        np.concatenate([BYTES // 5, ALPHA], 3),
        RGB | {"extrasamples": ["assocalpha"]},
        BYTES // 5 * 5,
    ),
    "one bit": (GREY > 2000, {"photometric": "minisblack"}, 255 * (GREY > 2000)),
    "turned": (GREY, {"extratags": [(274, "H", 1, 6, False)]}, np.rot90(GREY, -1, (1, 2))),
    "palette": (
        BYTES[..., 0],
        {"photometric": "palette", "colormap": np.outer([257, 0, 257], range(256)).astype("u2")},
        BYTES[..., :1] * [1, 0, 1],
    ),
}


@pytest.mark.parametrize("way", TIFFS)
def test_a_tiff_gives_the_picture_that_was_written(tmp_path, way):
    values, options, expected = TIFFS[way]
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    np.testing.assert_array_equal(video.read(tmp_path / "a.tif"), expected)
    clip = pickle.loads(pickle.dumps(video.open_clip(tmp_path / "a.tif")))
    np.testing.assert_array_equal(clip[4], expected[4])


@pytest.mark.parametrize(
    ("name", "axes"), [("a.tif", "TCYX"), ("a.ome.tif", "TCYX"), ("a.ome.tif", "CTYX")]
)
def test_a_hyperstack_has_a_frame_for_each_time(tmp_path, name, axes):
    stack = np.stack([GREY, DEEP[..., 1]], axes.index("C"))
    tifffile.imwrite(tmp_path / name, stack, imagej=name == "a.tif", metadata={"axes": axes})
    with pytest.warns(UserWarning, match="2 channels.*channel="):
        np.testing.assert_array_equal(video.read(tmp_path / name), GREY)
    np.testing.assert_array_equal(video.read(tmp_path, channel=1), DEEP[..., 1])
    with pytest.raises(ValueError, match="no channel 2"):
        video.read(tmp_path / name, channel=2)


def test_slices_are_not_taken_for_times(tmp_path):
    stack = GREY.reshape(3, 2, 20, 24)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(ValueError, match="3 times x 2 slices"):
        video.read(tmp_path / "a.tif")


def test_one_colour_of_any_source(tmp_path):
    video.write_video(tmp_path / "frames", DEEP)
    for source in (DEEP, video.read(DEEP), tmp_path / "frames"):
        np.testing.assert_array_equal(video.read(source, channel=2), DEEP[..., 2])


def test_a_folder_gives_every_page_of_every_file(tmp_path):
    tifffile.imwrite(tmp_path / "run.tif", GREY[:2])
    tifffile.imwrite(tmp_path / "run_1.tif", GREY[2])
    with tifffile.TiffWriter(tmp_path / "run_2.tif") as tiff:
        for frame in GREY[3:]:
            tiff.write(frame)
        tiff.write(GREY[0, ::4, ::4], subfiletype=1)  # a thumbnail
    np.testing.assert_array_equal(video.read(tmp_path), GREY)
    np.testing.assert_array_equal(video.read(tmp_path, 1, None, 3), GREY[1::3])


def test_signed_colour_in_a_folder(tmp_path):
    signed = DEEP.astype("i2") - 500
    for number, frame in enumerate(signed):
        tifffile.imwrite(tmp_path / f"{number}.tif", frame, **RGB)
    np.testing.assert_array_equal(video.read(tmp_path), signed)


def animate(path, frames):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, duration=40, lossless=True)
    return path


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_every_frame_of_an_animation(tmp_path, name):
    clip = video.open_clip(animate(tmp_path / name, BYTES))
    np.testing.assert_array_equal(clip.read(), BYTES)
    assert clip.fps == pytest.approx(25)


CUT = {
    "contiguous.tif": lambda path: tifffile.imwrite(path, GREY),
    "imagej.tif": lambda path: tifffile.imwrite(path, GREY, imagej=True, metadata={"axes": "TYX"}),
    "one_directory.tif": lambda path: tifffile.imwrite(path, GREY, imagej=True, truncate=True),
    "truncated.tif": lambda path: tifffile.imwrite(path, GREY, truncate=True),
    "a.ome.tif": lambda path: tifffile.imwrite(path, GREY, metadata={"axes": "TYX"}),
    "packed.tif": lambda path: tifffile.imwrite(path, GREY, compression="zlib"),
    "libtiff.tif": lambda path: cv2.imwritemulti(str(path), list(GREY)),
    "ours.tif": lambda path: video.write_video(path, GREY),
    "a.mkv": lambda path: video.write_video(path, BYTES),
    "a.png": lambda path: animate(path, BYTES),
    "a.webp": lambda path: animate(path, BYTES),
    "a.gif": lambda path: animate(path, BYTES),
}


@pytest.mark.parametrize("name", CUT)
def test_a_cut_stack_is_an_error_or_loses_nothing(tmp_path, name):
    CUT[name](path := tmp_path / name)
    whole, content = np.array(video.read(path)), path.read_bytes()
    for share in (0.02, 0.3, 0.5, 0.7, 0.93):
        path.write_bytes(content[: int(share * len(content))])
        try:
            np.testing.assert_array_equal(video.read(path), whole)
        except ValueError as error:
            assert "damaged" in str(error)
            if n_good := str(error).partition("stop=")[2].partition(" ")[0]:
                np.testing.assert_array_equal(
                    video.read(path, stop=int(n_good)), whole[: int(n_good)]
                )


def test_a_pgm_has_the_white_that_it_declares(tmp_path):
    for number, frame in enumerate(GREY):
        header = b"P5\n# 12 bits\n24 20\n4095\n"
        (tmp_path / f"{number}.pgm").write_bytes(header + frame.astype(">u2").tobytes())
    frames = video.read(tmp_path)
    np.testing.assert_array_equal(frames, GREY)
    assert video.open_clip(tmp_path).white == video.open_clip(frames[1:]).white == 4095
    video.write_video(tmp_path / "out.mkv", frames)
    np.testing.assert_allclose(video.read(tmp_path / "out.mkv") / 65535, GREY / 4095, atol=1e-5)


def test_masked_pixels_are_not_read_as_values():
    frames = np.ma.masked_where(np.broadcast_to(np.arange(24) < 2, GREY.shape), GREY)
    with pytest.raises(ValueError, match="masked"):
        video.read(frames)
    assert video.read(frames, ignore=(0, 0, 2, 20))[0, 0, 5] == GREY[0, 0, 5]


HELD = {"a.tif": "u1 u2 i1 i2 i4 u4 f2 f4 f8", "a.npy": "u1 i2 i8 f4 f8", "a.mkv": "u1 u2"}
HELD |= {"a.avi": "u1 u2", "folder": "u1 u2"}


@pytest.mark.parametrize("name", HELD)
@settings(max_examples=15)
@given(data=st.data())
def test_any_stack_survives_a_format_that_claims_to_hold_it(tmp_path_factory, name, data):
    dtype = np.dtype(data.draw(st.sampled_from(HELD[name].split())))
    sizes = st.tuples(st.integers(1, 5), st.integers(1, 20), st.integers(4, 20))
    shape = data.draw(sizes) + data.draw(st.sampled_from([(), (3,)]))
    finite = {"allow_nan": False, "allow_infinity": False} if dtype.kind == "f" else None
    frames = data.draw(arrays(dtype, shape, elements=finite))
    path = tmp_path_factory.mktemp("stack") / name
    video.write_video(path, data.draw(st.sampled_from([frames, iter(frames)])))
    np.testing.assert_array_equal(video.read(path), frames, strict=True)


UNIT = (GREY - 100) / 3900
REFUSED = {
    "kelvin": (280 + 30 * UNIT, ["a.mkv", "a.mp4", "folder"]),
    "negative": (GREY.astype("i2") - 500, ["a.mkv", "a.mp4", "folder"]),
    "long": (GREY.astype("i4") * 99, ["a.avi"]),
    "gaps": (np.where(GREY > 3000, np.nan, UNIT), ["a.mkv", "folder"]),
    "faint": (UNIT / 1e4, ["a.mkv"]),
    "a few units": (5 * UNIT, ["a.mkv"]),
    "ten bits": (GREY // 4, ["a.mp4"]),
}


@pytest.mark.parametrize("kind", REFUSED)
def test_values_that_a_format_would_spoil_are_refused(tmp_path, kind):
    frames, names = REFUSED[kind]
    for name in names:
        for given_as in (frames, iter(frames)):
            with pytest.raises(ValueError, match=r"\.tif"):
                video.write_video(tmp_path / name, given_as)
    with pytest.raises(ValueError, match=r"\.tif"):
        video.write_image(tmp_path / ("a.jpg" if kind == "ten bits" else "a.png"), frames[0])
    assert not list(tmp_path.iterdir())
    video.write_image(tmp_path / "a.tif", frames[0])
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), frames[0], strict=True)


def test_masked_pixels_are_written_as_nan_or_refused(tmp_path):
    frames = np.ma.masked_greater(GREY, 3000)
    video.write_video(tmp_path / "a.tif", frames)
    np.testing.assert_array_equal(np.isnan(tifffile.imread(tmp_path / "a.tif")), frames.mask)
    with pytest.raises(ValueError, match="masked"):
        video.write_video(tmp_path / "a.mkv", frames)


def test_whole_numbers_above_255_keep_their_values(tmp_path):
    video.write_video(tmp_path / "a.mkv", (GREY // 11).astype("i2"))
    np.testing.assert_array_equal(video.read(tmp_path / "a.mkv"), GREY // 11)


def test_a_pictures_slight_overshoot_is_clipped(tmp_path):
    video.write_image(tmp_path / "a.png", 265 * UNIT[0] - 5)
    expected = np.rint(265 * UNIT[0] - 5).clip(0, 255)
    np.testing.assert_allclose(video.read(tmp_path / "a.png")[0], expected, atol=1)


def test_commands_keep_measured_values_or_refuse_before_the_work(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scene = cv2.GaussianBlur(RNG.normal(size=(48, 48)), (0, 0), 2).astype("f4") * 50 + 295
    tifffile.imwrite("in.tif", np.stack([scene] * 5))
    assert main(["stabilize", "in.tif", "--out", "out.mkv"]) == 1
    assert "Write a .tif file" in capsys.readouterr().err
    assert main(["stabilize", "in.tif", "--out", "out.tif"]) == 0
    np.testing.assert_allclose(tifffile.imread("out.tif")[3], scene, atol=0.01)
    assert main(["background", "in.tif", "--method", "median", "--out", "run"]) == 0
    np.testing.assert_allclose(tifffile.imread("run/background.tif"), scene, atol=0.01)
