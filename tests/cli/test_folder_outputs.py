import numpy as np
import pytest

from mssr_stats import datasets, video
from mssr_stats.cli import main
from mssr_stats.frames.io.images import read_image


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("background", ["background.png", "report.html"]),
        ("superres", ["image.png", "motion.csv", "report.html", "sd.npy"]),
    ],
)
def test_a_folder_gets_the_image_and_the_other_outputs(command, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    picture = datasets.picture("gravel")
    video.write_video("in.mkv", [picture[t % 2 : t % 2 + 24, t : t + 32] for t in range(6)])
    assert main([command, "in.mkv", "--out", "run_0.5", "--start", "9"]) == 1
    assert [file.name for file in tmp_path.iterdir()] == ["in.mkv"]
    for out in ("run_0.5", "alone.png"):
        assert main([command, "in.mkv", "--out", out]) == 0
    files = sorted((tmp_path / "run_0.5").iterdir())
    assert [file.name for file in files] == names
    np.testing.assert_array_equal(read_image(files[0]), read_image(tmp_path / "alone.png"))
