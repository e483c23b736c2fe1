import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from mssr_stats.cli import main
from mssr_stats.datasets import simulate_letters
from mssr_stats.frames import write_video
from mssr_stats.frames.io.images import read_image


@pytest.fixture
def clip(tmp_path):
    letters = simulate_letters("rT", n_frames=20)
    frames = np.pad(letters.frames, ((0, 0), (2, 0), (4, 0)))
    write_video(tmp_path / "clip.mkv", np.rint(230 * frames).clip(0).astype(np.uint8))
    return letters, str(tmp_path / "clip.mkv")


def test_the_outputs_count_frames_and_pixels_as_the_source_does(clip, tmp_path, capsys):
    letters, video = clip
    out = tmp_path / "out"
    choice = ["--start", "2", "--roi", "4", "2", "12", "10", "--psf", "0.35"]
    assert main(["distill", video, "--out", str(out), *choice]) == 0
    assert "2 targets in 18 frames" in capsys.readouterr().out

    targets, frames = pd.read_csv(out / "targets.csv"), pd.read_csv(out / "frames.csv")
    assert frames["frame"].tolist() == list(range(2, 20))
    assert adjusted_rand_score(letters.labels[2:], frames["cluster"]) == 1
    for row in targets.itertuples():
        box = (row.x0 - 4, row.y0 - 2, row.x1 - 4, row.y1 - 2)
        image = read_image(out / f"target_{row.target}.png")
        assert letters.rms_error(image / 230, row.reference, box) < 0.1
        with np.load(out / f"target_{row.target}.npz") as saved:
            assert saved["sd"].shape == image.shape and saved["sd"].min() > 0
    page = (out / "report.html").read_text()
    assert "Before and after" in page and "mssr distill" in page and page.count("<img") == 5


def test_inputs_and_earlier_results_are_kept(clip, tmp_path, capsys):
    _, video = clip
    assert main(["distill", video, "--out", str(tmp_path / "out"), "--report", video]) == 1
    assert "replace an input" in capsys.readouterr().err
    (tmp_path / "target_5.png").write_bytes(b"earlier")
    assert main(["distill", video, "--out", str(tmp_path)]) == 1
    assert "earlier results" in capsys.readouterr().err


def test_a_mistake_leaves_nothing(clip, tmp_path, capsys):
    assert main(["distill", clip[1], "--out", str(tmp_path / "out"), "--clusters", "25"]) == 1
    assert "20 distinct frames" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_an_image_gets_the_best_target_and_a_video_is_refused(clip, tmp_path, capsys):
    letters, video = clip
    choice = ["--roi", "4", "2", "12", "10", "--psf", "0.35"]
    assert main(["distill", video, "--out", str(tmp_path / "a.png"), *choice]) == 0
    assert "folder for all of them" in capsys.readouterr().out
    image = read_image(tmp_path / "a.png") / 230
    assert min(letters.rms_error(image, frame, (0, 0, 8, 8)) for frame in range(20)) < 0.1
    assert main(["distill", video, "--out", str(tmp_path / "a.mp4")]) == 1
    assert "makes pictures" in capsys.readouterr().err and not (tmp_path / "a.mp4").exists()
