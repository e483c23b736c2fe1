"""The classical methods by name, and how one is run over the tiles and channels of a burst."""

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from mssr_stats.runtime import job_map
from mssr_stats.superres.imaging.burst import Burst, TileData
from mssr_stats.superres.imaging.observations import Estimate
from mssr_stats.superres.imaging.tiles import Tile, blend
from mssr_stats.superres.result import Reconstruction

# Each is the function of that name in the module of that name. True if it undoes the blur.
METHODS = {
    "interpolation": False,
    "papoulis_gerchberg": False,
    "back_projection": True,
    "robust": True,
    "pocs": True,
    "normalized_convolution": False,
    "kriging": False,
}


def method_options(name: str) -> list[str]:
    """Return the names of a classical method's options."""
    return list(inspect.signature(_function(name)).parameters)[1:]


def _function(name: str) -> Callable[..., Estimate]:
    return getattr(import_module(f"mssr_stats.superres.classical.{name}"), name)


def run_classical(
    name: str,
    options: dict[str, Any],
    burst: Burst,
    tiles: list[Tile],
    psf: float | None,
    random_state: int,
    n_jobs: int,
    label: str | None,
) -> Reconstruction:
    """Reconstruct every tile, and blend them."""
    seed = {"random_state": random_state} if "random_state" in method_options(name) else {}
    method = partial(_function(name), **seed, **options)
    cuts = [burst.cut(tile, psf or 0.0) for tile in tiles]
    estimates = job_map(partial(_each_channel, method), cuts, n_jobs, label)
    image = blend(tiles, (np.stack([e.image for e in own]) for own in estimates), burst.box)
    sd = None
    if estimates[0][0].sd is not None:
        parts = (np.stack([np.asarray(e.sd) for e in own]) for own in estimates)
        sd = burst.units.restore_sd(blend(tiles, parts, burst.box))
    details = estimates[len(estimates) // 2][0].details
    return Reconstruction(burst, name, burst.units.restore(image), tiles[0].scale, psf, details, sd)


def _each_channel(method: Callable[..., Estimate], cut: TileData) -> list[Estimate]:
    return [method(channel) for channel in cut.channels]
