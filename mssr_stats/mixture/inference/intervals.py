"""Estimates with their standard errors and intervals, as tables, a plot and a report."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_level
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import NOISE, Mixture
from mssr_stats.mixture.inference.estimates import (
    KEYS,
    estimate_names,
    own_values,
)
from mssr_stats.mixture.inference.observed import Observed
from mssr_stats.mixture.parts.covariances import reported_pairs
from mssr_stats.mixture.views import summaries
from mssr_stats.mixture.views.profiles import beyond_cautions
from mssr_stats.report import (
    Picture,
    Result,
    Section,
    Summary,
    new_figure,
    plain,
    series_style,
)

_MAX_PANELS = 16
_COLUMNS = 4
_DIMENSIONS = {
    "weight": ["component"],
    "mean": ["component", "column"],
    "coefficient": ["component", "column", "term"],
    "sd": ["component", "column"],
    "theta": ["component", "column"],
    "covariance": ["component", "column", "other"],
    "mixing": ["share", "covariate"],
}


class Inference(Result):
    """Standard errors and intervals for every parameter of a fitted mixture.

    Attributes:
        method: "nonparametric", "parametric", "weighted", "information" or "sandwich".
        level: The intervals' confidence level.
        notes: Cautions, as sentences.
        source: The estimates of the model that these errors belong to.
    """

    def __init__(
        self,
        model: Mixture,
        maximum: Mixture,
        data: ModelData,
        method: str,
        level: float,
        notes: list[str],
        call: str,
        root: np.ndarray,
    ) -> None:
        self.method, self.level, self.notes = method, level, notes
        self.source, self._estimates = own_values(model), own_values(maximum)
        self._mixture, self._data, self.call = maximum, data, call
        self._root = root  # the covariance of the estimates is root' root
        self._errors = np.linalg.norm(root, axis=0)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each parameter; see `tidy`."""
        return self.tidy()

    def tidy(self, level: float | None = None) -> pd.DataFrame:
        """Return a row for each parameter, with intervals at `level` or at the usual one.

        `component` (-1 is noise), `parameter`, `variable` and `term` name it. A parameter is a
        "weight", "mean", "coefficient", "sd", "covariance" (of `variable` with `term`) or
        "mixing" (log odds against component 0). Then come `estimate`, `std_error`, `statistic`
        and `p_value` (a z test of zero, for coefficients and log odds), `conf_low`, `conf_high`.
        """
        names = estimate_names(self._mixture, self._data)
        tested = names["parameter"].isin(["coefficient", "mixing"]).to_numpy() & (self._errors > 0)
        z = np.divide(self._estimates, self._errors, np.full(len(names), np.nan), where=tested)
        low, high = self._limits(names, self.level if level is None else check_level(level))
        return names.assign(
            estimate=self._estimates,
            std_error=self._errors,
            statistic=z,
            p_value=[math.erfc(abs(value) / math.sqrt(2)) for value in z],
            conf_low=low,
            conf_high=high,
        )

    def observed(self) -> pd.DataFrame:
        """Return the means and shares that are observed, where `table` has latent ones.

        These are the rows of `MixtureModel.profiles` for the columns that stop at a limit or have
        ordered levels, with `std_error`, `conf_low` and `conf_high`.
        """
        seen = Observed(estimate_names(self._mixture, self._data), self._data)
        estimates = seen.values(self._estimates[None])[0]
        errors, (low, high) = self._observed_spread(seen, estimates)
        return seen.names.assign(estimate=estimates, std_error=errors, conf_low=low, conf_high=high)

    def _observed_spread(self, seen: Observed, estimates: np.ndarray) -> tuple[np.ndarray, Any]:
        """Return the errors of `observed`, and its intervals' ends."""
        errors = seen.errors(self._estimates, self._root)
        reach = np.array([[-1.0], [1.0]]) * NormalDist().inv_cdf(0.5 + self.level / 2) * errors
        return errors, np.clip(estimates + reach, *seen.ends)

    def covariance(self) -> pd.DataFrame:
        """Return the covariance matrix of the estimates, for contrasts between them."""
        return pd.DataFrame(self._root.T @ self._root, self._index(), self._index())

    @abstractmethod
    def describe(self) -> str:
        """Return a sentence on how the errors and intervals were found."""

    def blocks(self) -> list[Any]:
        """Return the method, the tables of estimates and the cautions, as blocks of a summary."""
        tables = summaries.error_tables(self.table, self.level, self.observed())
        return [self.describe(), *tables, beyond_cautions(self._mixture, self._data), self.notes]

    def summary(self) -> Summary:
        """Return each component's estimates, errors and intervals."""
        return Summary(summaries.title(self._mixture), *self.blocks())

    def plot(self, parameters: str | Iterable[str] | None = None) -> Any:
        """Plot the components' intervals, a panel for each quantity; return the figure.

        `parameters` are those to show, such as "sd". The default is the weights, the means or
        coefficients, and the log odds. At most 16 panels are drawn.
        """
        table, offered = self.table, self.table["parameter"].unique().tolist()
        wanted = [parameters] if isinstance(parameters, str) else list(parameters or [])
        if unknown := [name for name in wanted if name not in offered]:
            raise ValueError(f"There is no {unknown[0]!r} here. Choose from {', '.join(offered)}.")
        wanted = wanted or [name for name in offered if name not in ("sd", "covariance")]
        panels = list(table[table["parameter"].isin(wanted)].groupby(KEYS[1:], sort=False))
        panels = panels[:_MAX_PANELS]
        n_rows = -(-len(panels) // _COLUMNS)
        n_columns = -(-len(panels) // n_rows)
        height = min(1.1 + 0.4 * len(self._mixture.shares), 6)
        figure = new_figure(0.6 + 2.8 * n_columns, n_rows * height)
        components = table["component"].unique().tolist()
        for position, (key, rows) in enumerate(panels):
            ax = figure.add_subplot(n_rows, n_columns, position + 1)
            for at, row in zip(rows.index, rows.itertuples(), strict=True):
                y = components.index(row.component)
                colour = "0.45" if row.component == NOISE else series_style(y)["color"]
                self._draw_spread(ax, at, y, colour)
                ax.plot([row.conf_low, row.conf_high], [y, y], "|-", color=colour, linewidth=1.5)
                ax.plot(row.estimate, y, "o", color=colour, markersize=4)
            if key[0] in ("coefficient", "mixing") and math.prod(ax.get_xlim()) < 0:
                ax.axvline(0, color="0.6", linewidth=0.8, zorder=0)
            ax.set_yticks(range(len(components)), map(summaries.component_name, components))
            ax.set(ylim=(len(components) - 0.4, -0.6), xlabel=plain(summaries.quantity(*key)))
            ax.set_ylabel("" if position % n_columns else "component")
            ax.locator_params(axis="x", nbins=5)
        return figure

    def pictures(self) -> list[Picture]:
        """Return the report's plot."""
        return [Picture(self.plot(), f"Estimates with their {100 * self.level:g}% intervals.")]

    def sections(self) -> list[Section]:
        """Return the section of a report."""
        method, *rest = self.blocks()
        heading = f"Standard errors ({self.method}{' bootstrap' * isinstance(self, Bootstrap)})"
        opening = f"{summaries.title(self._mixture)}. {method}"
        return [Section(heading, opening, *self.pictures(), *rest)]

    def _page(self, further: list[Section], **shown: Any) -> list[Section]:
        return [Section("Data", self._data.describe()), *self.sections(), *further]

    def _index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_frame(self.table[KEYS])

    @abstractmethod
    def _limits(self, names: pd.DataFrame, level: float) -> np.ndarray:
        """Return the intervals' ends, shape (2, estimates)."""

    def _draw_spread(self, ax: Any, position: int, y: int, colour: str) -> None:
        """Draw what lies behind one estimate's interval, if anything does."""


class Information(Inference):
    """Errors from the curvature of the log-likelihood: what `MixtureModel.information` returns."""

    def describe(self) -> str:
        """Return a sentence on how the errors and intervals were found."""
        source = "the sandwich estimator" if self.method == "sandwich" else "observed information"
        return (
            f"Standard errors by {source}. The {100 * self.level:g}% intervals are normal: on the "
            "logit scale for weights, and on the log scale for standard deviations and variances."
        )

    def _limits(self, names: pd.DataFrame, level: float) -> np.ndarray:
        estimates, kind = self._estimates, names["parameter"]
        reach = np.array([[-1.0], [1.0]]) * NormalDist().inv_cdf(0.5 + level / 2) * self._errors
        limits = estimates + reach
        variance = (kind == "covariance") & (names["variable"] == names["term"])
        positive = [name for part in self._mixture.parts for name in part.positive]
        at = (kind.isin(positive) | variance).to_numpy()
        limits[:, at] = estimates[at] * np.exp(np.minimum(reach[:, at] / estimates[at], 100))
        at = kind.isin(["weight", "probability"]).to_numpy() & (estimates > 0) & (estimates < 1)
        share = estimates[at]
        odds = np.log(share / (1 - share)) + reach[:, at] / (share * (1 - share))
        limits[:, at] = (1 + np.tanh(odds / 2)) / 2
        return limits


class Bootstrap(Inference):
    """Errors from refits to bootstrap samples: what `MixtureModel.bootstrap` returns.

    Attributes:
        n_replicates: The number of draws.
        n_failed: The further replicates that gave no sound fit.
    """

    def __init__(self, *arguments: Any, draws: np.ndarray, n_failed: int) -> None:
        root = (draws - draws.mean(axis=0)) / np.sqrt(len(draws) - 1)
        super().__init__(*arguments, root=root)  # type: ignore[misc]
        self._draws, self.n_replicates, self.n_failed = draws, len(draws), n_failed

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each replicate, and a column for each row of `table`."""
        return pd.DataFrame(self._draws, columns=self._index()).rename_axis("replicate")

    def describe(self) -> str:
        """Return a sentence on how the errors and intervals were found."""
        return (
            f"Standard errors by {self.method} bootstrap, from {self.n_replicates:,} replicates "
            f"with their labels aligned. The {100 * self.level:g}% intervals are percentiles."
        )

    def to_arviz(self) -> Any:
        """Return the draws for ArviZ, as one chain in the group `posterior`.

        The variables are `weight`, `mean` or `coefficient`, `sd`, `covariance`, and where they
        exist `noise_weight`, `mixing` and the parameters of other kinds of column. The dimension
        `column` is labelled by `variable` too, as in `table`.
        """
        from mssr_stats.report.draws import to_arviz

        mixture, design, mixing = self._mixture, self._data.design, self._data.mixing
        k, kind = mixture.n_components, self.table["parameter"]
        names = mixture.gaussian.own(design.response_names)
        if not names and design.right is not None:
            names = design.response_names

        def part(parameter: str, *shape: int) -> np.ndarray:
            return self._draws[:, (kind == parameter).to_numpy()].reshape(
                1, self.n_replicates, *shape
            )

        weights, dimensions = part("weight", -1), dict(_DIMENSIONS)
        posterior = {"weight": weights[..., :k]}
        if mixture.has_noise:
            posterior["noise_weight"] = weights[..., k]
        coords = {"column": names, "other": names, "term": design.predictor_names}
        for name in kind[~kind.isin(["weight", "mixing"])].unique():
            posterior[name], rows = part(name, k, -1), self.table[kind == name]
            if not (name in _DIMENSIONS and list(rows["variable"].unique()) == names):
                first = rows[rows["component"] == 0]
                dimensions[name] = ["component", f"{name}_of"]
                coords[f"{name}_of"] = list((first["variable"] + " " + first["term"]).str.strip())
            elif name == "coefficient":
                posterior[name] = part(name, k, len(names), -1)
            elif name == "covariance":
                i, j = reported_pairs(mixture.estimates[0])
                full = np.zeros((1, self.n_replicates, k, len(names), len(names)))
                full[..., i, j] = full[..., j, i] = posterior[name]
                posterior[name] = full
        if mixing is not None and len(mixture.shares) > 1:
            posterior["mixing"] = part("mixing", -1, len(mixing.predictor_names))
            shares = [*map(str, range(1, k)), "noise"][: len(mixture.shares) - 1]
            coords |= {"share": shares, "covariate": mixing.predictor_names}
        return to_arviz({"posterior": posterior}, dimensions, coords, {"column": "variable"})

    def _limits(self, names: pd.DataFrame, level: float) -> np.ndarray:
        # The order statistics (B + 1) p: with 999 draws, the 25th and the 975th.
        tails = [(1 - level) / 2, (1 + level) / 2]
        return np.quantile(self._draws, tails, axis=0, method="weibull")

    def _observed_spread(self, seen: Observed, estimates: np.ndarray) -> tuple[np.ndarray, Any]:
        draws, tails = seen.values(self._draws), [(1 - self.level) / 2, (1 + self.level) / 2]
        return draws.std(axis=0, ddof=1), np.quantile(draws, tails, axis=0, method="weibull")

    def _draw_spread(self, ax: Any, position: int, y: int, colour: str) -> None:
        draws = self._draws[:, position]
        ends = np.quantile(draws, [0.002, 0.998])
        if ends[1] - ends[0] > 1e-9 * abs(ends[0]):
            counts, edges = np.histogram(draws, 25, (ends[0], ends[1]))
            ax.stairs(y - 0.5 * counts / counts.max(), edges, baseline=y, fill=True, color=colour)
            ax.patches[-1].set_alpha(0.3)
