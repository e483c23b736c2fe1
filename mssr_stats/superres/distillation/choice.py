"""Choose the number of clusters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.criteria import Statistics
from mssr_stats.frames.io.clip import Clip
from mssr_stats.selection import Candidate, Selection, candidate_table
from mssr_stats.superres.distillation.clustering import Clustering
from mssr_stats.superres.distillation.clusters import FrameSample
from mssr_stats.superres.distillation.search import MixtureFit, search
from mssr_stats.superres.distillation.settings import DEFAULTS, DistillSettings
from mssr_stats.superres.distillation.transformed import Spectra

SCORES = ("held_out", "AIC", "SBC")
MOST = 30


def select_clusters(
    clip: Clip,
    n_clusters: int | Iterable[int] | None,
    criterion: str,
    random_state: int | None,
    n_jobs: int,
    progress: bool,
    settings: DistillSettings = DEFAULTS,
) -> Selection[Clustering]:
    """Fit transformed mixtures to the frames, and return the selection over their sizes."""
    wanted = _check_sizes(n_clusters)
    sample = FrameSample.of(clip, settings)
    n_frames = len(sample.frames)
    if wanted and wanted[0] > n_frames:
        raise ValueError(
            f"{n_frames} distinct frames cannot form {wanted[0]} clusters. Lower n_clusters."
        )
    most = (
        min(wanted[-1], n_frames)
        if wanted
        else int(np.clip(n_frames // settings.fewest_members, 1, settings.most_clusters))
    )
    spectra = Spectra.of(sample.frames, sample.detail.steps, settings)
    rng, label = np.random.default_rng(random_state), "Clustering" if progress else None
    found = search(spectra, sample.levels, most if wanted else 1, most, rng, n_jobs, label)
    fits = [fit for size, fit in found.items() if not wanted or size in wanted]
    if not fits:
        raise ValueError(
            f"The frames do not fall into {wanted[0]} clusters. Lower n_clusters, or leave it out."
        )

    forced = all(fit.status != "ok" for fit in fits)
    notes = [
        f"With {len(fit.templates)} clusters, as asked, the fit is doubtful: {fit.status}."
        for fit in fits
        if forced
    ]
    table = candidate_table([_candidate(fit, forced) for fit in fits], ["n_clusters"], SCORES)
    separations = [fit.separation if len(fit.looks) > 1 else np.nan for fit in fits]
    table.insert(table.shape[1] - 1, "separation", separations)
    return _Clusterings(
        table,
        fits,
        sample=sample,
        keys=["n_clusters"],
        criteria=SCORES,
        criterion=criterion,
        title="Transformed mixtures of the frames",
        description=_description(sample),
        notes=notes,
        size_key="n_clusters",
        inputs=[clip.name],
    )


class _Clusterings(Selection[Clustering]):
    """Applies a fit to all frames when it is first asked for."""

    def __init__(
        self, table: pd.DataFrame, fits: list[MixtureFit], sample: FrameSample, **kwargs: Any
    ) -> None:
        super().__init__(table, fits, **kwargs)
        self._fits, self._sample, self._made = fits, sample, dict[int, Clustering]()

    def _model(self, position: int) -> Clustering:
        if position not in self._made:
            self._made[position] = Clustering(self._sample, self._fits[position])
        return self._made[position]


def _check_sizes(n_clusters: int | Iterable[int] | None) -> list[int]:
    if n_clusters is None:
        return []
    sizes = list(n_clusters) if isinstance(n_clusters, Iterable) else [n_clusters]
    if not sizes or not all(
        isinstance(size, int | np.integer) and 1 <= size <= MOST for size in sizes
    ):
        raise ValueError(
            f"n_clusters must be a whole number from 1 to {MOST}, several of them, or None to "
            f"choose; got {n_clusters!r}."
        )
    return sorted({int(size) for size in sizes})


def _candidate(fit: MixtureFit, forced: bool) -> Candidate:
    size, loglik = len(fit.templates), fit.assignment.loglik
    n_params = 2 * fit.templates.means.size + size - 1
    statistics = Statistics(loglik.sum(), n_params, len(loglik))
    status = "ok" if forced else fit.status
    return Candidate((size,), n_params, statistics, {"held_out": -2 * fit.held_out}, status)


def _description(sample: FrameSample) -> list[str]:
    (height, width), steps, settings = (
        sample.detail.shape,
        sample.detail.steps,
        sample.detail.settings,
    )
    return [
        f"The mixtures were fitted to the detail of {len(sample.frames):,} distinct frames out of "
        f"{len(sample.clip):,}, at {width} x {height} pixels, over all "
        f"{height * width * steps**2:,} shifts in steps of {1 / steps:.2g} pixel.",
        "held_out is minus twice the log-likelihood of each frame under templates made without it "
        f"({settings.folds} folds).",
        "A candidate cannot win if two of its clusters show the same target (separation under "
        f"{settings.distinct:g}), or if one has fewer than {settings.fewest_members} frames.",
    ]
