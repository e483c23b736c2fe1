"""Jobs, output files and the memory guard."""

import multiprocessing
import runpy
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import count, islice

import pytest

import mssr_stats as ms
from mssr_stats.runtime import (
    TooLargeError,
    atomic_output,
    check_output,
    checkpoint,
    compiling,
    job_stream,
    jobs,
    require_memory,
    thread_map,
)


def test_an_interrupt_stops_the_jobs_that_are_running():
    started, stopped = threading.Event(), threading.Event()

    def job(item):
        if item == 0:
            started.wait(30)
            raise KeyboardInterrupt
        started.set()
        try:
            while True:
                checkpoint()
        except CancelledError:
            stopped.set()

    with pytest.raises(KeyboardInterrupt):
        thread_map(job, range(2), n_jobs=2)
    assert stopped.wait(30)


def test_a_stream_reads_only_a_little_ahead():
    source = count()
    assert list(islice(job_stream(str, source, n_jobs=2), 3)) == ["0", "1", "2"]
    assert next(source) <= 5


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_output(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_folder_keeps_its_other_files_and_its_inputs(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with atomic_output(tmp_path, folder=True) as draft:
        (draft / "new.txt").write_text("new")
    with (
        pytest.raises(ValueError, match="replace an input"),
        atomic_output(tmp_path, [tmp_path / "mine.txt"], folder=True) as draft,
    ):
        (draft / "mine.txt").write_text("lost")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {
        "mine.txt": "mine",
        "new.txt": "new",
    }


def test_an_image_is_not_written_among_the_input_frames(tmp_path):
    with pytest.raises(ValueError, match="join the frames"):
        check_output(tmp_path / "background.png", [tmp_path])
    assert check_output(tmp_path / "report.html", [tmp_path]) == tmp_path / "report.html"


def test_a_job_too_large_is_refused_with_a_remedy():
    with pytest.raises(TooLargeError, match=r"The job needs about 1,000,000\.0 GB.*Use less"):
        require_memory(1e15, "The job", "Use less.")


def results(_=None):
    mixture = ms.select_mixture("~ .", ms.datasets.load("faithful"), range(1, 4))
    kriged = ms.kriging("log(zinc) ~ 1", ms.datasets.load("meuse"), coords=("x", "y"), neighbors=16)
    return mixture.table["SBC"].sum(), kriged.predict(ms.datasets.load("meuse_grid"))["mean"].sum()


def test_calls_from_several_threads_agree():
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(results, range(3))) == {results()}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_call_after_a_fork_agrees():
    before = results()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(results).get(timeout=120) == before


def test_a_log_file_gets_whole_lines_and_no_bar(capsys, monkeypatch):
    monkeypatch.delenv("MSSR_QUIET", raising=False)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    assert list(jobs.progress(range(3), "Short")) == [0, 1, 2]
    assert not capsys.readouterr().err
    monkeypatch.setattr(jobs, "_LOG_SECONDS", 0.01)
    for _ in jobs.progress(range(3), "Long"):
        time.sleep(0.02)
    log = capsys.readouterr().err
    assert log.startswith("Long:") and log.endswith("\n") and "\r" not in log


def test_a_cut_cache_file_is_compiled_again(tmp_path):
    source = "from mssr_stats.runtime import kernel\n@kernel\ndef twice(x):\n    return 2 * x\n"
    (tmp_path / "doubling.py").write_text(source)

    def fresh_kernel():
        return runpy.run_path(str(tmp_path / "doubling.py"), run_name=__name__)["twice"]

    assert fresh_kernel()(2) == 4
    for pattern in ("*.nbc", "*.nbi"):
        (file,) = tmp_path.rglob(pattern)
        file.write_bytes(file.read_bytes()[:60])
        assert fresh_kernel()(3) == 6
        again = fresh_kernel()
        assert again(4) == 8 and again.stats.cache_hits


def test_a_constant_in_an_imported_file_renews_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(compiling, "_ROOT", tmp_path)
    (tmp_path / "a.py").write_text("from mssr_stats.b import (\n    TWICE,\n)\n")
    (tmp_path / "b.py").write_text("from mssr_stats.c import ONCE\nTWICE = 2 * ONCE\n")
    editions = set()
    for value in (1, 2):
        (tmp_path / "c.py").write_text(f"ONCE = {value}\n")
        editions.add(compiling._edition.__wrapped__(tmp_path / "a.py"))
    assert len(editions) == 2
