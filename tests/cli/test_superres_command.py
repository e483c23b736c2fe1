import cv2
import numpy as np
import pandas as pd
import pytest

from mssr_stats.cli import main
from mssr_stats.datasets import picture, simulate_burst

BURST = simulate_burst(picture("camera")[96:224, 192:320], n_frames=6)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    for index, frame in enumerate(BURST.frames):
        cv2.imwrite(f"in/f{index}.png", np.rint(255 * frame.clip(0, 1)).astype(np.uint8))
    return tmp_path


def test_it_writes_image_sd_motion_and_report(folder, capsys):
    outputs = "--out sharp.png --sd sd.npy --table motion.csv --report page.html"
    assert main(f"superres in --psf 0.4 --compare {outputs}".split()) == 0
    error = cv2.imread("sharp.png", cv2.IMREAD_UNCHANGED) - 255 * BURST.truth
    assert np.mean(np.abs(error) < 2 * np.load("sd.npy") + 0.5) > 0.9
    assert error.std() < 10
    np.testing.assert_allclose(pd.read_csv("motion.csv")["dx"], BURST.matrices[:, 0, 2], atol=0.05)
    assert "data:image/png" in (folder / "page.html").read_text()
    printed = capsys.readouterr().out
    assert "from 6 of 6 frames" in printed
    assert "back_projection" in printed


def test_the_reference_is_a_frame_number_of_the_source(folder, capsys):
    command = "superres in --start 2 --reference 4 --scale 3 --method interpolation --out a.npy"
    assert main(command.split()) == 0
    assert np.load("a.npy").shape == (96, 96)
    assert "reference is frame 4" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--out in/f0.png", "replace an input"),
        ("--out a.png --sd a.png", "different names"),
        ("--out a.png --sd b.png --method pocs", "bayes or kriging"),
        ("--out a.png --scale 0", "scale"),
        ("--out a.png --quantiser 0.1", "from 0.5 up"),
        ("--out a.doc", "End the name"),
    ],
)
def test_a_mistake_gives_one_message_and_no_file(folder, capsys, words, message):
    assert main(f"superres in {words}".split()) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in folder.iterdir()] == ["in"]
