"""The classical methods by name, and how one is run over the tiles and channels of a burst."""

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from mssr_stats.runtime import job_map
from mssr_stats.superres.burst import Burst, Cut
from mssr_stats.superres.observations import Estimate
from mssr_stats.superres.result import Reconstruction
from mssr_stats.superres.tiles import Tile, blend

# Each is the function of that name in the module of that name in `classical`: does it use the PSF?
METHODS = {
    "interpolation": False,
    "papoulis_gerchberg": False,
    "back_projection": True,
    "robust": True,
    "pocs": True,
    "normalized_convolution": False,
    "kriging": False,
}


def classical_method(
    name: str, options: dict[str, Any], random_state: int
) -> Callable[..., Estimate]:
    """Return a classical method with its options bound, or refuse an option that it lacks."""
    function = getattr(import_module(f"mssr_stats.superres.classical.{name}"), name)
    known = list(inspect.signature(function).parameters)[1:]
    if unknown := sorted(set(options) - set(known)):
        raise ValueError(
            f"The method {name!r} has no option {unknown[0]!r}. "
            f"Its options are: {', '.join(known) or 'none'}."
        )
    seed = {"random_state": random_state} if "random_state" in known else {}
    return partial(function, **seed, **options)


def run_classical(
    name: str,
    method: Callable[..., Estimate],
    burst: Burst,
    tiles: list[Tile],
    psf: float | None,
    n_jobs: int,
    label: str | None,
) -> Reconstruction:
    """Reconstruct every tile, and blend them."""
    cuts = [burst.cut(tile, psf or 0.0) for tile in tiles]
    estimates = job_map(partial(_each_channel, method), cuts, n_jobs, label)
    image = blend(tiles, (np.stack([e.image for e in own]) for own in estimates), burst.box)
    sd = None
    if estimates[0][0].sd is not None:
        parts = (np.stack([np.asarray(e.sd) for e in own]) for own in estimates)
        sd = burst.units.restore_sd(blend(tiles, parts, burst.box))
    details = estimates[len(estimates) // 2][0].details
    return Reconstruction(burst, name, burst.units.restore(image), tiles[0].scale, psf, details, sd)


def _each_channel(method: Callable[..., Estimate], cut: Cut) -> list[Estimate]:
    return [method(channel) for channel in cut.channels]
