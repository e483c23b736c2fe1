"""Jobs, output files and the memory guard."""

import multiprocessing
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import count, islice

import pytest

import mssr_stats as ms
from mssr_stats.runtime import (
    TooLargeError,
    atomic_output,
    check_output,
    checkpoint,
    job_stream,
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
