"""The public-domain pictures that the simulations are built from."""

from functools import cache

import numpy as np

from mssr_stats.datasets.folder import data_folder
from mssr_stats.frames.io.images import read_image


def picture(name: str) -> np.ndarray:
    """Return a bundled picture as a uint8 array, grey (H, W) or RGB (H, W, 3).

    The names are astronaut, brick, camera, chelsea, coffee, grass, gravel, rocket and text. Their
    credits are in ``datasets/pictures/README.md``.

    >>> picture("coffee").shape
    (400, 600, 3)
    """
    return _read(name).copy()


@cache
def _read(name: str) -> np.ndarray:
    folder = data_folder() / "pictures"
    files = {file.stem: file for file in sorted(folder.iterdir()) if file.suffix != ".md"}
    if name not in files:
        raise ValueError(f"There is no picture {name!r}. Choose from {', '.join(files)}.")
    return read_image(files[name])
