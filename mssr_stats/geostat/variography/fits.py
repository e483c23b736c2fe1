"""A fitted variogram model, and a selection among such models."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.geostat.variography.empirical import EmpiricalVariogram
from mssr_stats.geostat.variography.parameters import parameter_table, range_note
from mssr_stats.geostat.variography.plots import plot_variogram
from mssr_stats.report import Picture, Result, Section, Summary
from mssr_stats.selection import Selection

METHODS = {
    "reml": "restricted maximum likelihood (REML)",
    "ml": "maximum likelihood (ML)",
    "wls": "weighted least squares, with weights pairs / distance^2",
}
_MOST_AVERAGED = 4
_LEAST_WEIGHT = 0.1  # of the winner's


@dataclass(repr=False)
class VariogramFit(Result):
    """One fitted candidate.

    Attributes:
        model: The `gstools.CovModel`; with `latlon=True` it is two-dimensional, in km. For time or
            several responses it is a `Metric`, `Separable`, `ProductSum` or `Coregionalization`.
        name: The name of its family.
        anisotropic: Whether a geometric anisotropy was fitted.
        method: "reml", "ml" or "wls".
        n_params: The covariance parameters, and under a likelihood the trend's too.
        scores: Its value under each criterion.
        loglik: The (restricted) log-likelihood, or NaN under least squares.
        notes: Warnings on the fit, as sentences.
        allowance: The factor on Kriging variances for having estimated the covariance.
        powers: For each response, the power on whose scale the model holds; 0 is the logarithm,
            and None the formula's own scale.
        variogram: The empirical variogram on that scale.
    """

    model: Any
    name: str
    anisotropic: bool
    method: str
    n_params: int
    scores: dict[str, float]
    loglik: float = np.nan
    notes: list[str] = field(default_factory=list)
    allowance: float = 1.0
    powers: Sequence[float | None] = (None,)
    variogram: EmpiricalVariogram = field(init=False)

    @property
    def label(self) -> str:
        """The family's name, and whether it is anisotropic."""
        return self.name + ", anisotropic" * self.anisotropic

    @property
    def is_transformed(self) -> bool:
        """Whether the model is for another scale than the formula's."""
        return any(power is not None for power in self.powers)

    def tidy(self) -> pd.DataFrame:
        """Return a row for each parameter."""
        return parameter_table(self.model, self.variogram.survey.responses)

    def glance(self) -> pd.DataFrame:
        """Return one row, with the log-likelihood, the number of parameters and the scores."""
        fit = {} if self.method == "wls" else {"loglik": self.loglik}
        return pd.DataFrame([{**fit, "n_params": self.n_params, **self.scores}])

    def summary(self) -> Summary:
        """Return the scores and the parameters."""
        return Summary(
            f"Variogram model: {self.label}",
            f"Fitted to {self.variogram.survey.formula} by {METHODS[self.method]}.",
            self.glance(),
            self.tidy(),
            range_note(self.model) + self.notes,
        )

    def plot(self, ax: Any = None) -> Any:
        """Plot the model over the empirical variogram, by direction if it is anisotropic."""
        shown = self.variogram.by_direction() if self.anisotropic else self.variogram
        return plot_variogram(shown, self, ax)


class VariogramSelection(Selection[VariogramFit]):
    """A `Selection` whose candidates are named as in `choice["isotropic", "Spherical"]`.

    Where transforms compete too, theirs comes first: `choice["log", "isotropic", "Spherical"]`.
    """

    def __init__(
        self,
        variogram: EmpiricalVariogram,
        table: pd.DataFrame,
        fits: Sequence[VariogramFit | None],
        criterion: str,
        description: Sequence[str],
        call: str,
    ) -> None:
        keys = [key for key in ("transform", "geometry", "model") if key in table]
        super().__init__(
            table, fits, keys=keys, criterion=criterion, errors=("WSSE", "CV"),
            criteria=table.loc[:, "n_params":].columns[1:-1].tolist(), description=description,
            title=f"Variogram models for {variogram.survey.response}", call=call,
        )  # fmt: skip
        self.variogram, self.candidates = variogram, list(fits)
        scales: dict[tuple, EmpiricalVariogram] = {}
        for fit in filter(None, fits):
            if (powers := tuple(fit.powers)) not in scales:
                scales[powers] = variogram.on_scale(powers)
            fit.variogram = scales[powers]
        self.notes = [note for fit in self.fits()[:1] for note in fit.notes]

    def fits(self) -> list[VariogramFit]:
        """Return the distinct fitted candidates, from best to worst."""
        return [self[tuple(key)] for key in self.ranking()[list(self.keys)].to_numpy()]

    def on_own_scale(self, criterion: str | None = None) -> VariogramFit:
        """Return the best of the fits for the formula's own scale."""
        self.best(criterion)  # which raises if no candidate has a fit
        ranked = [self.candidates[row] for row in self.ranking(criterion).index]
        for fit in [*ranked, *self.candidates]:
            if fit and not fit.is_transformed:
                return fit
        raise ValueError("No model could be fitted on the formula's own scale. Transform it there.")

    def averaged(self, criterion: str | None = None) -> list[tuple[float, VariogramFit]]:
        """Return the candidates that are close to the winner, with their weights."""
        ranking = self.ranking(criterion).head(_MOST_AVERAGED)
        if "weight" not in ranking or ranking.empty:
            return [(1.0, self.best(criterion))]
        close = ranking[ranking["weight"] >= _LEAST_WEIGHT * ranking["weight"].max()]
        fits = [self[tuple(key)] for key in close[list(self.keys)].to_numpy()]
        return list(zip(close["weight"] / close["weight"].sum(), fits, strict=True))

    def _winner_sections(self) -> list[Section]:
        best = self.best()
        leading = plot_variogram(best.variogram, self, None)
        model = Section(
            f"The model: {best.label}",
            best.tidy(),
            range_note(best.model),
            Picture(leading, "The leading candidates; the winner is the bold one."),
            Picture(best.plot(), "The winner, by direction.") if best.anisotropic else None,
            self.variogram.describe(),
        )
        return [model]
