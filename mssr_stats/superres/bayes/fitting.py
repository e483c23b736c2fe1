"""The Bayesian method over the tiles and channels of a burst."""

from dataclasses import replace
from functools import partial

import numpy as np

from mssr_stats.runtime import job_map
from mssr_stats.superres.bayes.channel import ChannelFit
from mssr_stats.superres.bayes.evidence import EvidenceMaximiser
from mssr_stats.superres.bayes.posterior import Posterior
from mssr_stats.superres.bayes.settings import BayesOptions
from mssr_stats.superres.compressed.errors import CodecErrors
from mssr_stats.superres.compressed.fitting import fit_compressed
from mssr_stats.superres.imaging.burst import Burst, TileData
from mssr_stats.superres.imaging.tiles import Tile, relative


def run_bayes(
    burst: Burst,
    tiles: list[Tile],
    psf: float,
    errors: CodecErrors | None,
    options: BayesOptions,
    start: np.ndarray | None,
    label: str | None,
) -> Posterior:
    """Fit every tile, each with its own noise level and prior strength unless those are given."""
    fit = partial(_fit_tile, options)
    if errors is not None:
        burst.units, fit = burst.units.as_coded(), partial(fit_compressed, errors, options)
    jobs = [(burst.cut(tile, psf), _start(burst, tile, start)) for tile in tiles]
    fits = job_map(fit, jobs, options.n_jobs, label)
    cuts = [replace(cut, channels=[]) for cut, _ in jobs]
    return Posterior(burst, cuts, fits, errors, label)


def _fit_tile(options: BayesOptions, job: tuple[TileData, np.ndarray | None]) -> list[ChannelFit]:
    cut, start = job
    starts = [None] * len(cut.channels) if start is None else list(start)
    rounds = options.settings.rounds if start is None else options.settings.warm_rounds
    rounds = rounds if options.rounds is None else options.rounds
    fits = [EvidenceMaximiser(cut.channels[0], options, starts[0]).run(rounds)]
    following = replace(
        options, refine=None, strength=None if options.prior == "edge" else options.strength
    )
    for channel, own in zip(cut.channels[1:], starts[1:], strict=True):
        moved = replace(channel, positions=fits[0].data.positions)
        fits.append(
            EvidenceMaximiser(moved, following, own, fits[0]).run(
                min(rounds, options.settings.warm_rounds)
            )
        )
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
