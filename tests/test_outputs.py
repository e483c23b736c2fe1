"""No output harms another file, and a process that is stopped or has no terminal behaves."""

import errno
import io
import os
import signal
import subprocess
import sys

import joblib
import numpy as np
import pandas as pd
import pytest

import mssr_stats as ms
from mssr_stats.cli import main
from mssr_stats.runtime import atomic_output, job_map, progress
from mssr_stats.tables import write_table

TABLE = pd.DataFrame({"δ13C": np.random.default_rng(0).normal(size=30)})
FRAMES = np.random.default_rng(0).integers(0, 256, (4, 24, 32), np.uint8)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "words",
    [
        "select absent.csv --report other.csv",
        "select absent.csv --labels rows.json",
        "select absent.csv --table t.html",
        "select absent.csv --save other.csv",
        "select absent.csv --report link.html",
        "krige absent.csv z~1 --report other.csv",
        "stabilize absent.mp4 --out a.mkv --table t.pdf",
        "background absent.mp4 --out a.png --report other.csv",
        "superres absent.mp4 --out a.png --table other.png",
        "enhance absent.mp4 --out a.png --report other.csv",
        "distill absent.mp4 --out run --report other.csv",
    ],
)
def test_a_wrong_suffix_is_refused_before_the_input_is_opened(tmp_path, capsys, words):
    (tmp_path / "other.csv").write_text("a\n1\n")
    (tmp_path / "link.html").symlink_to("other.csv")
    assert main(words.split()) == 1
    said = capsys.readouterr().err
    assert "End the name in" in said or "another kind" in said
    assert (tmp_path / "other.csv").read_text() == "a\n1\n" and len(os.listdir()) == 2


def test_a_report_is_only_written_as_html():
    with pytest.raises(ValueError, match=r"End the name in \.html"):
        ms.select_mixture("~ .", TABLE, 1).report("r.pdf")


def test_the_suffix_decides_the_format_of_a_commands_table():
    ms.video.write_video("in.mkv", [ms.datasets.picture("gravel")[:40, :40]] * 3)
    assert main(["stabilize", "in.mkv", "--out", "out.mkv", "--table", "t.xlsx"]) == 0
    assert len(pd.read_excel("t.xlsx")) == 3


def test_masks_never_replace_a_folders_frames(capsys):
    ms.video.write_video("frames", FRAMES)
    ms.video.write_video("in.mkv", FRAMES)
    assert main(["segment", "in.mkv", "--out", "frames"]) == 1
    assert "other images" in capsys.readouterr().err
    np.testing.assert_array_equal(ms.video.read("frames"), FRAMES)


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    (tmp_path / "t.csv").touch()
    (tmp_path / "t.csv").chmod(mode)
    write_table(TABLE, "t.csv")
    assert os.stat("t.csv").st_mode & 0o777 == mode


def test_stale_sidecars_go_and_new_ones_come(tmp_path):
    for name in ("map.tif", "map.tif.ovr", "map.tif.aux.xml", "map.tfw", "map.tif.txt", "map.prj"):
        (tmp_path / name).write_text("old")
    with atomic_output("map.tif") as draft:
        draft.write_text("new")
        draft.with_name("map.tif.aux.xml").write_text("new")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        **dict.fromkeys(["map.tif", "map.tif.aux.xml"], "new"),
        **dict.fromkeys(["map.tif.txt", "map.prj"], "old"),
    }


FULL_DISK = """
import resource, signal, numpy as np, pandas as pd, mssr_stats as ms, av, cv2, openpyxl, tifffile
from mssr_stats.tables import write_table
noise = np.random.default_rng(0).integers(0, 256, (9, 64, 64), np.uint8)
write_video = ms.video.write_video
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for name in "a.csv a.xlsx a.parquet a.mkv a.mp4 a.tif a.npy a".split():
    try:
        table = name[2:] in ("csv", "xlsx", "parquet")
        write_table(pd.DataFrame(noise[0]), name) if table else write_video(name, noise)
    except OSError as error:
        print(error)
"""


def test_a_full_disk_gives_one_message_and_no_draft():
    done = subprocess.run([sys.executable, "-B", "-c", FULL_DISK], capture_output=True, text=True)
    assert done.stdout.count(f"[Errno {errno.EFBIG}] There is no room for a") == 8, done.stdout
    assert not done.stderr and not os.listdir()


STOPPED = """
import os, signal, sys
from mssr_stats import cli
from mssr_stats.cli import select
from mssr_stats.runtime import atomic_output

def run(args):
    with atomic_output("t.csv") as draft:
        draft.write_text("half")
        signal.raise_signal(signal.SIGTERM)

select.run = run
sys.exit(cli.main(["select", "faithful"]) if sys.argv[1] == "command" else run(None))
"""


@pytest.mark.parametrize(("caller", "said"), [("command", "mssr: terminated\n"), ("script", "")])
def test_sigterm_leaves_no_draft(caller, said):
    done = subprocess.run([sys.executable, "-c", STOPPED, caller], capture_output=True, text=True)
    assert (done.returncode, done.stderr, os.listdir()) == (128 + signal.SIGTERM, said, [])


def test_a_terminal_that_lacks_a_letter(monkeypatch):
    write_table(TABLE, "t.csv")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert main(["select", "t.csv", "--components", "1"]) == 0
    assert rb"\u03b413C" in sys.stdout.buffer.getvalue()


def test_a_program_without_standard_streams(monkeypatch):
    for stream in ("stdout", "stderr"):
        monkeypatch.setattr(sys, stream, None)
    assert list(progress(range(3), "Counting")) == [0, 1, 2]
    assert main(["select", "faithful", "--components", "1"]) == 0
    assert main(["select", "absent.csv"]) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_joblibs_multiprocessing_backend():
    fit = ms.MixtureModel(1).fit(TABLE)
    expected = fit.bootstrap(16).table
    with joblib.parallel_config(backend="multiprocessing"):
        assert job_map(abs, [-1, 2], n_jobs=2, label="Jobs") == [1, 2]
        pd.testing.assert_frame_equal(fit.bootstrap(16, n_jobs=2).table, expected)
