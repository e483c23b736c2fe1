"""What `joblib.dump` adds to a pickle: compression, and arrays written between its instructions.

joblib's own reader is no help with a file that is not trusted, since some of its releases hand
arrays of objects to an unrestricted `pickle.load`.
"""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np

# The first bytes of each kind of compressed file, by the module that expands it.
_COMPRESSIONS = {
    "zlib": (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
    "gzip": (b"\x1f\x8b",),
    "bz2": (b"BZh",),
    "lzma": (b"\xfd7zXZ", b"\x5d\x00"),
    "lz4.frame": (b"\x04\x22\x4d\x18",),
}
COMPRESSED = tuple(start for starts in _COMPRESSIONS.values() for start in starts)
ARRAY_HEADER = ("joblib.numpy_pickle", "NumpyArrayWrapper")


def expanded(content: bytes) -> bytes:
    """Return a file's content without its compression, if it has any."""
    for module, starts in _COMPRESSIONS.items():
        if content.startswith(starts):
            return import_module(module).decompress(content)
    return content


class ArrayHeader:
    """Stands for joblib's description of an array, whose cells come next in the file."""

    shape: tuple[int, ...]
    order: Any
    dtype: np.dtype
    numpy_array_alignment_bytes: int | None = None

    def read(self, file: BinaryIO, unpickle: Callable[[], Any]) -> Any:
        """Return the array. One of objects is a pickle of its own, which `unpickle` reads."""
        if self.dtype.hasobject:
            return unpickle()
        if self.numpy_array_alignment_bytes is not None:
            file.read(file.read(1)[0])  # the length of the padding, and the padding
        cells = bytearray(file.read(math.prod(self.shape) * self.dtype.itemsize))
        return np.frombuffer(cells, self.dtype).reshape(self.shape, order=self.order)
