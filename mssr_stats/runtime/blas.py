"""Keep BLAS on one thread while our own threads do the sharing."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock, _limits, _users = threading.Lock(), ExitStack(), 0


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401 - loads SciPy's BLAS, which the controller must find
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def single_blas() -> Iterator[None]:
    """Limit BLAS to one thread. The setting is the process's, so the last to leave restores it.

    On small matrices BLAS's threads cost more than they save, and they change the rounding.
    """
    global _users
    with _lock:
        if _users == 0:
            _limits.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _limits.close()
