"""Refuse a job that cannot fit in memory, before it starts."""

from pathlib import Path

import psutil

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALWAYS_FITS = 2**24


class TooLargeError(ValueError):
    """The input is past a size limit."""


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Raise `TooLargeError` unless `n_bytes` more fit in memory.

    The message reads "`what` needs about 30 GB, and 8 GB are free. `remedy`".
    """
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := _free_bytes()):
        raise TooLargeError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB of memory, "
            f"and {max(free, 0) / 1e9:,.1f} GB are free. {remedy}"
        )


def _free_bytes() -> float:
    """Return the least that the machine, the container and `ulimit -v` leave."""
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available]
    if psutil.LINUX:
        cap, _ = process.rlimit(psutil.RLIMIT_AS)
        if cap != psutil.RLIM_INFINITY:
            free.append(cap - used.vms)
        if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()) != "max":
            free.append(int(limit) - used.rss)
    return min(free)
