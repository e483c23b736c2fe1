"""The decorator that compiles kernels."""

import contextlib
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import event

_PACKAGE = __name__.partition(".")[0]


class _CompileNotice(event.Listener):
    """Explain the pause, once, when a kernel is not in the cache."""

    said = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if not self.said and module.startswith(_PACKAGE):
            self.said = True
            print("mssr-stats: compiling kernels; later runs reuse them.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())


@cache
def _edition() -> str:
    """Return a digest of the source files that have to do with kernels.

    numba renews a cached kernel only when its own file changes, but a kernel has the code and
    the constants of other files compiled into it.
    """
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    related = b"".join(text for text in sources if b"kernel" in text or b"numba" in text)
    return hashlib.sha256(related).hexdigest()[:10]


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function with numba: `@kernel`, or `@kernel(fastmath=True)`.

    A kernel releases the GIL, divides as NumPy does, and is cached on disk wherever a folder
    is writable. Run kernels side by side with `thread_map`: numba's own `parallel=True` is
    unsafe after a fork and from several threads.
    """

    def compiled(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{_edition()}"  # which names its cache files
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        dispatcher = numba.njit(**settings)(function)
        with contextlib.suppress(RuntimeError):  # raised where no folder is writable
            dispatcher.enable_caching()
        return dispatcher

    return compiled if function is None else compiled(function)
