"""Run pieces of work side by side, with progress, and stop them on Ctrl-C."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from itertools import chain, islice
from numbers import Integral
from typing import Any, TypeVar

import joblib
from tqdm import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")

_LOG_SECONDS = 30.0
_QUIET_SECONDS = 2.0
_CORES = joblib.cpu_count()
_worker = threading.local()  # in a pool's thread, `stop` is the event that cancels its work


def worker_count(n_jobs: int | None = -1) -> int:
    """Return the threads that `n_jobs` allows here: -1 is all cores, -2 all but one."""
    if n_jobs == 0 or not isinstance(n_jobs, Integral | None):
        raise ValueError(f"n_jobs is {n_jobs!r}. Give a number of threads, or -1 for all cores.")
    if n_jobs is None or hasattr(_worker, "stop"):  # the enclosing pool already fills the cores
        return 1
    return n_jobs if n_jobs > 0 else max(_CORES + 1 + n_jobs, 1)


def checkpoint() -> None:
    """Leave a job whose pool was interrupted. Long loops inside a job call this each turn."""
    stop = getattr(_worker, "stop", None)
    if stop is not None and stop.is_set():
        raise CancelledError


class _LogLines(tqdm):
    """A bar for a log file, where nothing can be redrawn."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self.format_meter(**self.format_dict | {"ncols": 0}), file=self.fp, flush=True)
        return False


def progress(
    items: Iterable[Item] | None = None,
    label: str | None = None,
    total: float | None = None,
    unit: str = "step",
) -> Any:
    """Return a tqdm bar on standard error that shows the time left once a job proves long.

    Outside a terminal or notebook it writes an occasional line instead.
    There is no bar without a label, inside another job, or when `MSSR_QUIET` is set.
    """
    quiet = sys.stderr is None or bool(os.environ.get("MSSR_QUIET"))  # a windowed program has none
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return (tqdm if watched else _LogLines)(
        items,
        desc=label,
        total=total,
        unit=unit,
        delay=_QUIET_SECONDS if watched else _LOG_SECONDS,
        mininterval=0.2 if watched else _LOG_SECONDS,
        maxinterval=_LOG_SECONDS,
        leave=False,
        disable=quiet or label is None or hasattr(_worker, "stop"),
    )


def thread_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None = -1,
    label: str | None = None,
) -> list[Result]:
    """Return `[function(item) for item in items]`, computed on this machine's threads.

    For work that releases the GIL, and that may write into shared arrays.

    >>> thread_map(abs, [-1, 2, -3])
    [1, 2, 3]
    """
    return _collect(_on_threads(function, items, n_jobs, ahead=None), items, label)


def job_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    n_jobs: int | None = -1,
    label: str | None = None,
) -> list[Result]:
    """Like `thread_map`, but on the backend of `joblib.parallel_config`, if one is set.

    A job may then run on another machine, so it must pickle and must return its result.
    """
    if on_this_process():
        return thread_map(function, items, n_jobs, label)
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    parallel = joblib.Parallel(n_jobs=n_jobs, return_as="generator" if streams else "list")
    return _collect(parallel(joblib.delayed(function)(item) for item in items), items, label)


def job_stream(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None = -1
) -> Iterator[Result]:
    """Like `job_map`, but lazy: it holds about one item and one result for each worker."""
    if on_this_process():
        yield from _on_threads(function, items, n_jobs, ahead=worker_count(n_jobs))
        return
    remaining = iter(items)
    while batch := list(islice(remaining, joblib.effective_n_jobs(n_jobs))):
        yield from job_map(function, batch, n_jobs)


def on_this_process() -> bool:
    """Say whether jobs run on this process's threads, and so share its memory."""
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    return bool(getattr(backend, "supports_sharedmem", False))


def _collect(results: Iterable[Result], items: Iterable[Any], label: str | None) -> list[Result]:
    if label is None:
        return list(results)
    return list(progress(results, label, len(items) if isinstance(items, Sized) else None))


def _on_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None, ahead: int | None
) -> Iterator[Result]:
    """Yield results in order, with at most `ahead` jobs waiting to be collected."""
    workers = worker_count(n_jobs)
    remaining = iter(items)
    first = list(islice(remaining, 2 if workers > 1 else 0))
    alone = len(first) < 2  # a single job keeps the cores for the maps inside it
    remaining = chain(iter(first), remaining)
    del first
    if alone:
        for item in remaining:
            checkpoint()
            yield function(item)
        return
    stop = threading.Event()
    pool = ThreadPoolExecutor(workers, initializer=setattr, initargs=(_worker, "stop", stop))
    waiting: deque[Future[Result]] = deque()
    try:
        for item in remaining:
            waiting.append(pool.submit(function, item))
            if ahead is not None and len(waiting) >= ahead:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        stop.set()
        pool.shutdown(wait=not waiting, cancel_futures=True)
