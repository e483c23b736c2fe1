"""The decorator that compiles kernels."""

import contextlib
import gc
import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event

_PACKAGE = __name__.partition(".")[0]
_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(rf"^from ({_PACKAGE}[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_LAZY_IMPORT = re.compile(r"^from \.([\w.]*) import (\w+)", re.MULTILINE)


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


class _PausedCollector(event.Listener):
    """Keep Python's garbage collector from walking the compiler's objects again and again."""

    depth, collecting = 0, True

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if self.depth == 0 and module.startswith(_PACKAGE):
            self.depth, self.collecting = 1, gc.isenabled()
            gc.disable()
        elif self.depth:
            self.depth += 1

    def on_end(self, ended: Any) -> None:
        if self.depth == 1 and self.collecting:
            gc.enable()
        self.depth = max(self.depth - 1, 0)


event.register("numba:compile", _CompileNotice())
event.register("numba:compile", _PausedCollector())


class _MendingCache(caching.FunctionCache):
    """numba's cache on disk, for which a damaged file or a full disk only costs a compilation."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # unpickling a cut file can fail in any way
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)


@cache
def _imported_files(path: Path) -> list[Path]:
    """Return the package's files from which a file takes names at its top level."""
    files = []
    for module, names in _IMPORT.findall(path.read_text(encoding="utf-8")):
        home = _ROOT.joinpath(*module.split(".")[1:])
        stub = home / "__init__.pyi"
        exports = _LAZY_IMPORT.findall(stub.read_text(encoding="utf-8")) if stub.exists() else []
        lazy = {name: source.replace(".", "/") for source, name in exports}
        files += [home.with_suffix(".py"), home / "__init__.py"]
        files += [home / f"{lazy.get(name) or name}.py" for name in re.findall(r"\w+", names)]
    return [file for file in dict.fromkeys(files) if file.is_file()]


@cache
def _edition(path: Path) -> str:
    """Return a digest of a source file and of all that it imports, directly or not.

    numba renews a cached kernel only when its own file changes, but a kernel has the code and
    the constants of other files compiled into it.
    """
    files = [path] if path.is_file() else []
    for file in files:  # the list grows as it is read
        files += [imported for imported in _imported_files(file) if imported not in files]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:10]


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a function with numba: `@kernel`, or `@kernel(fastmath=True)`.

    A kernel releases the GIL, divides as NumPy does, and is cached on disk wherever a folder
    is writable. Run kernels side by side with `thread_map`: numba's own `parallel=True` is
    unsafe after a fork and from several threads.
    """

    def compiled(function: Callable[..., Any]) -> Any:
        source = Path(function.__code__.co_filename)
        function.__qualname__ += f"_{_edition(source)}"  # which names its cache files
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        dispatcher = numba.njit(**settings)(function)
        with contextlib.suppress(RuntimeError):  # raised where no folder is writable
            dispatcher._cache = _MendingCache(function)
        return dispatcher

    return compiled if function is None else compiled(function)
