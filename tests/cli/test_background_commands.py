import numpy as np
import pytest

import mssr_stats as ms
from mssr_stats.cli import main
from mssr_stats.frames.io.images import read_image


@pytest.fixture(scope="module")
def road(tmp_path_factory):
    scene = ms.datasets.road_scene(16, (72, 96), shake=0)
    path = tmp_path_factory.mktemp("road") / "road.mkv"
    ms.video.write_video(path, scene.frames)
    return scene, path


def mssr(*words):
    return main(list(map(str, words)))


def test_background_writes_the_image_and_the_page(road, tmp_path, capsys):
    scene, video = road
    image, page = tmp_path / "road.png", tmp_path / "road.html"
    assert mssr("background", video, "--out", image, "--report", page, "--criterion", "sbc") == 0
    assert ms.video.score_background(read_image(image), scene.background).AGE < 1
    assert "under SBC" in capsys.readouterr().out and "mssr background" in page.read_text()


def test_a_16_bit_background_keeps_its_depth(road, tmp_path):
    frames = road[0].frames[:5].astype(np.uint16) * 4
    ms.video.write_video(tmp_path / "in", frames)
    assert (
        mssr("background", tmp_path / "in", "--out", tmp_path / "b.png", "--method", "median") == 0
    )
    np.testing.assert_array_equal(read_image(tmp_path / "b.png"), np.median(frames, axis=0))


def test_segment_names_its_masks_by_the_sources_frames(road, tmp_path, capsys):
    scene, video = road
    assert mssr("segment", video, "--start", 3, "--out", tmp_path / "masks") == 0
    assert min(file.name for file in (tmp_path / "masks").iterdir()) == "frame_000003.png"
    assert ms.video.score_masks(tmp_path / "masks", scene.masks[3:]).F > 0.9
    assert "frames 3 to 15" in capsys.readouterr().out


def test_segment_writes_probabilities(road, tmp_path):
    scene, video = road
    assert mssr("segment", video, "--probabilities", "--out", tmp_path / "p.mkv") == 0
    expected = ms.video.segment(scene.frames, probabilities=True)
    np.testing.assert_allclose(ms.video.read(tmp_path / "p.mkv") / 255, expected, atol=1e-6)


@pytest.mark.parametrize("command, name", [("background", "out.png"), ("segment", "out.mp4")])
def test_mistakes_give_one_message_and_no_output(road, tmp_path, capsys, command, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.mp4").write_text("not a video")
    mistakes = {
        "only one frame": [road[1], "--stop", 1],
        "Unknown method": [road[1], "--method", "knn"],
        "no images": [tmp_path / "empty"],
        "notes.mp4": [tmp_path / "notes.mp4"],
    }
    for message, words in mistakes.items():
        assert mssr(command, *words, "--out", tmp_path / name) == 1
        assert message in capsys.readouterr().err and not (tmp_path / name).exists()


def test_the_input_is_never_written_over(road, tmp_path):
    video = road[1]
    before = video.read_bytes()
    assert mssr("segment", video, "--out", video) == 1
    assert mssr("background", video, "--out", tmp_path / "b.png", "--report", video) == 1
    assert video.read_bytes() == before
