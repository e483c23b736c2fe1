"""Model selection at every pixel: the mixture engine, run on tiles of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from mssr_stats.mixture.families import CLOSED_FORM, family_names
from mssr_stats.mixture.search.small_tables import select_many
from mssr_stats.runtime import job_map
from mssr_stats.video.background.components import average_background, pack
from mssr_stats.video.scene.images import enlarge

if TYPE_CHECKING:
    from mssr_stats.selection import Selection

_TILE_SAMPLES = 400_000


@dataclass
class Histories:
    """The samples `frames` (T, H, W, channels) of every pixel, and how their model is selected.

    `valid` (T, H, W) is False at missing samples, and `step` is the recording step.
    """

    frames: np.ndarray
    valid: np.ndarray | None
    step: float
    criterion: str
    max_components: int = 3

    @property
    def floor(self) -> np.ndarray:
        """The least variance of each channel."""
        return np.full(self.frames.shape[3], self.step**2 / 2)

    @property
    def families(self) -> tuple[str, ...]:
        """The covariance families that are tried."""
        return family_names(CLOSED_FORM, self.frames.shape[3])

    @property
    def names(self) -> list[str]:
        """The channels' names."""
        return ["grey"] if self.frames.shape[3] == 1 else ["red", "green", "blue"]

    def at(self, row: int, col: int) -> tuple[np.ndarray, np.ndarray]:
        """Return one pixel's samples (T, channels), and which of them are valid."""
        count, height, width = self.frames.shape[:3]
        whole = all(isinstance(index, int | np.integer) for index in (row, col))
        if not (whole and -height <= row < height and -width <= col < width):
            raise ValueError(
                f"There is no pixel at row {row}, column {col}. The frames have {height} rows "
                f"and {width} columns, counted from 0."
            )
        valid = np.ones(count, bool) if self.valid is None else self.valid[:, row, col]
        return self.frames[:, row, col].astype(float), valid

    def select(self, row: int, col: int) -> Selection:
        """Return one pixel's full selection."""
        from mssr_stats.mixture.small_selection import select_one

        samples, valid = self.at(row, col)
        if not valid.any():
            raise ValueError(f"The pixel at row {row}, column {col} is ignored, and has no model.")
        return select_one(
            samples,
            valid.astype(float),
            self.floor,
            criterion=self.criterion,
            names=self.names,
            title=f"Mixtures for the pixel at row {row}, column {col}",
        )


@dataclass
class PixelMixtures:
    """The mixture selected at each pixel, heaviest component first, and its background.

    A pixel without samples has no components, and NaN in `image`.
    """

    n_components: np.ndarray  # (H, W)
    family: np.ndarray  # (H, W)
    weights: np.ndarray  # (H, W, 3)
    means: np.ndarray  # (H, W, 3, channels)
    covariances: np.ndarray  # (H, W, 3, channels, channels)
    component: np.ndarray  # (H, W)
    image: np.ndarray  # (H, W, channels)


def select_pixels(
    histories: Histories,
    n_jobs: int,
    label: str | None = None,
    clean: np.ndarray | None = None,
    factor: int = 1,
) -> PixelMixtures:
    """Select every pixel's mixture.

    The background is the heaviest component or, given the `clean` samples on a grid `factor` times
    coarser, the component that holds most of those.
    """
    count, height, width = histories.frames.shape[:3]
    rows = max(1, _TILE_SAMPLES // (count * width))
    tiles = []
    for top in range(0, height, rows):
        band = np.s_[:, top : top + rows]
        valid = None if histories.valid is None else histories.valid[band]
        part = replace(histories, frames=histories.frames[band], valid=valid)
        blocks = None if clean is None else clean[:, top // factor : (top + rows) // factor + 1]
        tiles.append(_Tile(part, blocks, factor, top % factor))
    parts = [vars(part) for part in job_map(_select_tile, tiles, n_jobs, label)]
    return PixelMixtures(*(np.concatenate([p.pop(name) for p in parts]) for name in list(parts[0])))


@dataclass
class _Tile:
    histories: Histories
    clean: np.ndarray | None
    factor: int
    skip: int  # the rows of the first block that lie above the tile


def _select_tile(tile: _Tile) -> PixelMixtures:
    histories = tile.histories
    count, height, width, d = histories.frames.shape
    samples = np.array(histories.frames.reshape(count, -1, d).swapaxes(0, 1), float, order="C")
    valid = None if histories.valid is None else histories.valid.reshape(count, -1).T
    weights = None if valid is None else valid.astype(float, order="C")
    fit = select_many(
        samples,
        weights,
        histories.floor,
        CLOSED_FORM,
        histories.max_components,
        histories.criterion,
    )
    component = np.zeros(len(samples), np.uint8)
    image = np.where(fit.n_components[:, None] > 0, fit.means[:, 0], np.nan)
    if tile.clean is not None:
        clean = enlarge(tile.clean, tile.factor, (tile.skip + height, width))[:, tile.skip :]
        clean = clean.reshape(count, -1).T
        # Counted in steps from the heaviest mean, the numbers suit single precision.
        origin = np.nan_to_num(image)
        components = pack(
            fit.weights,
            (fit.means - origin[:, None]) / histories.step,
            fit.covariances / histories.step**2,
        )
        clean = np.ascontiguousarray(clean if valid is None else clean & valid)
        average_background(samples, clean, components, histories.step, component, image)
    maps = [fit.n_components, np.array([*fit.families, ""])[fit.family]]
    maps += [values.astype(np.float32) for values in (fit.weights, fit.means, fit.covariances)]
    return PixelMixtures(
        *(m.reshape(height, width, *m.shape[1:]) for m in [*maps, component, image])
    )
