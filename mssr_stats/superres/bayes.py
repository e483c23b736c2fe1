"""The Bayesian method over the tiles and channels of a burst."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from mssr_stats.runtime import job_map
from mssr_stats.superres.burst import Burst, Cut
from mssr_stats.superres.evidence import PRIORS, ChannelFit, Fitter, Settings
from mssr_stats.superres.operator import ORDERS
from mssr_stats.superres.posterior import Posterior
from mssr_stats.superres.tiles import Tile, relative

_ROUNDS = 8
_WARM_ROUNDS = 3  # from an earlier image, or for colour once the brightness is known


def check_settings(
    prior: str = "edge",
    noise: float | None = None,
    strength: float | None = None,
    length: float | None = None,
    robust: bool | Literal["all"] = True,
    order: str = "blur-warp",
    rounds: int | None = None,
    cautious: bool = True,
    **unknown: Any,
) -> Settings:
    """Return the options of the Bayesian method, still in the input's units."""
    if unknown:
        raise ValueError(f"The method 'bayes' has no option {next(iter(unknown))!r}.")
    for name, value, choices in (
        ("prior", prior, PRIORS),
        ("order", order, ORDERS),
        ("robust", robust, (True, False, "all")),
        ("cautious", cautious, (True, False)),
    ):
        if value not in choices:
            raise ValueError(
                f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}."
            )
    for name, number in (("noise", noise), ("strength", strength), ("length", length)):
        if number is not None and not 0 < number < np.inf:
            raise ValueError(f"{name} must be positive, or None to estimate it; got {number}.")
    if rounds is not None and (not isinstance(rounds, int | np.integer) or not 0 <= rounds <= 100):
        raise ValueError(f"rounds must be a whole number from 0 to 100; got {rounds!r}.")
    if length is not None and prior == "edge":
        raise ValueError("The edge prior has no length. Leave it out, or choose another prior.")
    return Settings(
        prior, noise, strength, length, robust, order=order, rounds=rounds, cautious=cautious
    )


def run_bayes(
    burst: Burst,
    tiles: list[Tile],
    psf: float,
    settings: Settings,
    start: np.ndarray | None,
    n_jobs: int,
    label: str | None,
) -> Posterior:
    """Fit every tile, each with its own noise level and prior strength unless those are given."""
    jobs = [(burst.cut(tile, psf), _start(burst, tile, start)) for tile in tiles]
    fits = job_map(partial(_fit_tile, settings), jobs, n_jobs, label)
    cuts = [replace(cut, channels=[]) for cut, _ in jobs]
    return Posterior(burst, cuts, fits, n_jobs, label)


def _fit_tile(settings: Settings, job: tuple[Cut, np.ndarray | None]) -> list[ChannelFit]:
    cut, start = job
    starts = [None] * len(cut.channels) if start is None else list(start)
    rounds = _ROUNDS if start is None else _WARM_ROUNDS
    rounds = rounds if settings.rounds is None else settings.rounds
    fits = [Fitter(cut.channels[0], settings, starts[0]).run(rounds)]
    following = replace(
        settings, refine=None, strength=None if settings.prior == "edge" else settings.strength
    )
    for channel, own in zip(cut.channels[1:], starts[1:], strict=True):
        moved = replace(channel, positions=fits[0].data.positions)
        fits.append(Fitter(moved, following, own, fits[0]).run(min(rounds, _WARM_ROUNDS)))
    return fits


def _start(burst: Burst, tile: Tile, start: np.ndarray | None) -> np.ndarray | None:
    """Cut an earlier image to a tile's grid, repeating its edge where the grid is larger."""
    if start is None:
        return None
    x0, y0, x1, y1 = np.multiply(relative(tile.grid, burst.box), tile.scale)
    rows, columns = (
        np.arange(y0, y1).clip(0, len(start) - 1),
        np.arange(x0, x1).clip(0, start.shape[1] - 1),
    )
    return burst.units.standardise(np.atleast_3d(start)[np.ix_(rows, columns)])
