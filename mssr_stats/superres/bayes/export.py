"""Lay out posterior draws, replicated frames and the observed frames for ArviZ."""

from typing import Any

import numpy as np

from mssr_stats.frames.io.regions import Box
from mssr_stats.report.draws import to_arviz
from mssr_stats.runtime import require_memory
from mssr_stats.superres.bayes.channel import ChannelFit, deviations
from mssr_stats.superres.imaging.burst import Standardisation, TileData
from mssr_stats.superres.imaging.operator import ImagingOperator
from mssr_stats.superres.imaging.tiles import blend, overlap

_CHAINS = 4


def export(
    solved: list[tuple[TileData, list[ChannelFit]]],
    units: Standardisation,
    numbers: np.ndarray | None,
    n_draws: int,
    box: Box,
    seed: int,
) -> Any:
    """Return ArviZ's container for a box; `Posterior.to_arviz` describes the groups."""
    cuts, fits = zip(*solved, strict=True)
    n_draws += -n_draws % _CHAINS
    chosen = [index for index, cut in enumerate(cuts) if overlap(cut.tile.shown, box)]
    scale, area = cuts[0].tile.scale, (box[2] - box[0]) * (box[3] - box[1])
    held = sum(fits[i][0].image.size for i in chosen) + 5 * area * (scale**2 + len(cuts[0].frames))
    require_memory(
        4 * n_draws * len(units.centre) * held,
        f"{n_draws:,} draws of the image and of the frames",
        "Ask for fewer draws, or give a box.",
    )

    drawn, labels, observed, replicated = [], [], [], []
    for index in chosen:
        cut, own = cuts[index], fits[index]
        drawn.append(np.concatenate(list(deviations(n_draws, own, (seed, index))), axis=1))
        if core := overlap(cut.tile.core, box):
            inside = own[0].within(core, cut.tile)
            k, row, column = np.nonzero(inside)
            left, top = np.array(cut.windows)[k, :2].T
            labels.append(np.stack([np.array(cut.frames)[k], top + row, left + column]))
            observed.append(np.stack([fit.data.values[inside] for fit in own]))
            rng = np.random.default_rng((seed, index, 0, 1))
            pairs = zip(own, drawn[-1], strict=True)
            replicated.append(np.stack([_replicate(fit, d, inside, rng) for fit, d in pairs]))

    tiles = [cuts[index].tile for index in chosen]
    mean = blend(tiles, (np.stack([fit.image for fit in fits[i]]) for i in chosen), box)
    images = units.restore(mean[:, None] + blend(tiles, drawn, box, power=0.5))
    frames = units.restore(np.concatenate(replicated, axis=-1))
    colour = ["channel"] if len(units.centre) == 3 else []
    frame, row, column = np.concatenate(labels, axis=1)
    frame = frame if numbers is None else numbers[frame]
    return to_arviz(
        {
            "posterior": {"image": images.reshape(_CHAINS, -1, *images.shape[1:])},
            "posterior_predictive": {
                "frames": frames.reshape(_CHAINS, n_draws // _CHAINS, *frames.shape[1:])
            },
            "observed_data": {"frames": units.restore(np.concatenate(observed, axis=-1))},
            "constant_data": {"frame": frame, "row": row, "column": column},
        },
        {"image": ["y", "x", *colour], "frames": ["observation", *colour]}
        | {name: ["observation"] for name in ("frame", "row", "column")},
        {
            "y": np.arange(box[1] * scale, box[3] * scale),
            "x": np.arange(box[0] * scale, box[2] * scale),
            "channel": ["red", "green", "blue"],
        },
    )


def _replicate(
    fit: ChannelFit, offsets: np.ndarray, chosen: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Photograph each draw again at the chosen observations, each with its own noise."""
    data = fit.data
    if fit.options.order == "blur-warp":  # which can be read at any list of positions
        operator = ImagingOperator(
            data.positions[chosen][None, None], data.shape, data.scale, data.psf
        )
        clean = np.stack([operator.forward(fit.image + offset)[0, 0] for offset in offsets])
    else:
        operator = data.operator(fit.options.order)
        clean = np.stack([operator.forward(fit.image + offset)[chosen] for offset in offsets])
    spread = fit.noise / np.sqrt((data.weights * fit.trust)[chosen])
    return clean + spread * rng.standard_normal(clean.shape, np.float32)
