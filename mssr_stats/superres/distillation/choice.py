"""Choose the number of clusters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.criteria import Statistics, complexity
from mssr_stats.frames.io.clip import Clip
from mssr_stats.selection import Candidate, Selection, candidate_table
from mssr_stats.superres.distillation.clustering import Clustering
from mssr_stats.superres.distillation.clusters import FrameSample
from mssr_stats.superres.distillation.search import MixtureFit, search
from mssr_stats.superres.distillation.settings import DEFAULTS, DistillSettings
from mssr_stats.superres.distillation.transformed import Spectra, Templates

SCORES = ("held_out", "AIC", "SBC", "ICOMP_IFIM")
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
        f"With {len(fit.templates)} clusters, as asked, the fit is doubtful: "
        f"{'duplicate target' if fit.status == 'ok' else fit.status}."
        for fit in fits
        if all(each.doubtful for each in fits)
    ]
    table = candidate_table([_candidate(fit, forced) for fit in fits], ["n_clusters"], SCORES)
    charges = [fit.charge for fit in fits]
    table[list(SCORES)] = table[list(SCORES)].add(charges, axis=0)
    least = [min(fit.separations.values()) if len(fit.looks) > 1 else np.nan for fit in fits]
    table.insert(table.shape[1] - 1, "charge", charges)
    table.insert(table.shape[1] - 1, "separation", least)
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
    statistics = Statistics(loglik.sum(), n_params, len(loglik), _complexity(fit.templates))
    status = "ok" if forced else fit.status
    return Candidate((size,), n_params, statistics, {"held_out": -2 * fit.held_out}, status)


def _complexity(templates: Templates) -> float:
    """Return C1 of the inverse information, which given the clusters and shifts is diagonal.

    From n frames, a pixel's mean has the variance v / n, and its variance 2 v^2 / n.
    """
    counts, total = templates.counts.astype(float), templates.counts.sum()
    of_means = templates.variances / counts[:, None, None, None]
    of_weights = (counts / total * (1 - counts / total) / total)[1:]
    parts = [of_means.ravel(), (2 * templates.variances * of_means).ravel(), of_weights]
    diagonal = np.concatenate(parts)
    return float(complexity(diagonal.size, diagonal.sum(), np.log(diagonal).sum()))


def _description(sample: FrameSample) -> list[str]:
    detail = sample.detail
    (height, width), steps, settings = detail.shape, detail.steps, detail.settings
    return [
        f"The mixtures were fitted to the detail of {len(sample.frames):,} distinct frames out of "
        f"{len(sample.clip):,}, at {width} x {height} pixels, over all "
        f"{height * width * steps**2:,} shifts in steps of {1 / steps:.2g} pixel.",
        "held_out is minus twice the log-likelihood of each frame under templates made without it "
        f"({settings.folds} folds).",
        "Every score includes the charge for clusters that may show the same target, which grows "
        "as their separation falls to about 1. A candidate cannot win if a cluster has fewer than "
        f"{settings.fewest_members} frames.",
    ]
