"""What a fitted `MixtureModel` tells: its errors, tables, plots and report."""

from typing import Any, Self

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mssr_stats.arguments import check_choice
from mssr_stats.formula.in_memory import as_frame
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.estimator import WITHOUT_ROWS, AlsoAParameter, MixtureEstimator
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.inference.intervals import Bootstrap, Inference, Information
from mssr_stats.mixture.inference.methods import bootstrap, information, resolve, summary_blocks
from mssr_stats.mixture.latent import three_step
from mssr_stats.mixture.latent.assignment import average_probabilities
from mssr_stats.mixture.latent.distal import Distal
from mssr_stats.mixture.latent.membership import Membership
from mssr_stats.mixture.options import MAX_VARIABLES, Options
from mssr_stats.mixture.views import plots, profiles, summaries
from mssr_stats.mixture.views.distribution import Distribution
from mssr_stats.mixture.views.merging import Merging
from mssr_stats.mixture.views.projection import Projection
from mssr_stats.report import Picture, Section, Summary


class MixtureResults(MixtureEstimator):
    """The methods of `MixtureModel` that read a fit, and neither make one nor predict from it."""

    def bootstrap(
        self,
        n_replicates: int = 999,
        method: str = "nonparametric",
        *,
        level: float = 0.95,
        random_state: Any = 0,
        n_jobs: int | None = -1,
        data: Any = None,
    ) -> Bootstrap:
        """Return standard errors and percentile intervals from refits to bootstrap samples.

        `method` is "nonparametric" (rows drawn with replacement), "parametric" (rows drawn from
        the model) or "weighted" (every row kept, with a random weight: best for small groups).
        """
        fitted = self._with_rows(data, "The bootstrap")._fitted()
        return bootstrap(*fitted, n_replicates, method, level, random_state, n_jobs)

    def information(
        self, *, level: float = 0.95, robust: bool = False, data: Any = None
    ) -> Information:
        """Return standard errors and intervals from the observed information.

        `robust` gives the sandwich errors, which hold where the model is only an approximation.
        Survey weights always get them.
        """
        return information(*self._with_rows(data, "The information")._fitted(), level, robust)

    def average_probabilities(self, *, data: Any = None) -> pd.DataFrame:
        """Return the mean probability of each component (across) among the rows that each wins."""
        used = self._with_rows(data, "This table").data_
        return average_probabilities(self.mixture_, used.table)

    def distal(
        self, outcome: str, data: Any, *, assignment: str = "proportional", level: float = 0.95
    ) -> Distal:
        """Return an outcome's mean, or its levels' probabilities, in each class (BCH).

        The outcome plays no part in forming the classes. Means by `predict`'s labels are pulled
        together by the wrong labels; these are not.

        Args:
            outcome: A column of `data`, or a term such as "log(cost)" or "factor(grade)".
            data: The table of the fit. Rows that lack the outcome are left out.
            assignment: "proportional" counts a row in each class by its probability. "modal"
                counts it in its likeliest class, as Mplus does, and is a little less precise.

        >>> import mssr_stats as ms
        >>> faithful = ms.datasets.load("faithful")
        >>> fit = ms.MixtureModel(2, formula="~ waiting").fit(faithful)
        >>> fit.distal("eruptions", faithful).table[["component", "estimate", "se"]].round(2)
           component  estimate    se
        0          0      4.32  0.04
        1          1      2.02  0.05
        """
        fitted = self._matched(data)._fitted()
        return three_step.distal(fitted, outcome, as_frame(data), assignment, level)

    def membership(
        self,
        formula: str,
        data: Any,
        *,
        reference: int = 0,
        assignment: str = "proportional",
        level: float = 0.95,
    ) -> Membership:
        """Return how covariates predict the class, by three-step maximum likelihood.

        Unlike those of `mixing`, the covariates play no part in forming the classes.

        Args:
            formula: The covariates, such as "~ age + sex".
            data: The table of the fit. Rows that lack a covariate are left out.
            reference: The component against which the odds are taken.
            assignment: As in `distal`.
        """
        fitted = self._matched(data)._fitted()
        return three_step.membership(fitted, formula, as_frame(data), reference, assignment, level)

    def merge(self, n_clusters: int | None = None, *, data: Any = None) -> Merging:
        """Return clusters made by merging overlapping components, for every number of them.

        `n_clusters` fixes the number to use; None takes it from the entropy.
        """
        return Merging(*self._with_rows(data, "Merging")._fitted()[:2], n_clusters)

    def project(self, means_weight: float = 1.0, *, data: Any = None) -> Projection:
        """Return the directions that best separate the components, for plotting many variables.

        With a `means_weight` of 1 only the means count, and K components give K - 1 directions
        at most. With 0.5 differences in covariance count as much.
        """
        return Projection(*self._with_rows(data, "The projection")._fitted()[:2], means_weight)

    @AlsoAParameter
    def distribution(self, variable: str | None = None, *, data: Any = None) -> Distribution:
        """Return one variable's fitted distribution, with its quantiles and a Q-Q plot."""
        return Distribution(*self._with_rows(data, "The comparison")._fitted()[:2], variable)

    def cdf(self, x: Any, variable: str | None = None) -> Any:
        """Return the probability that the only variable, or the one named, is at most `x`."""
        return Distribution(*self._fitted()[:2], variable).cdf(x)

    def quantile(self, p: Any, variable: str | None = None) -> Any:
        """Return the quantiles `p` of the only variable, or of the one named."""
        return Distribution(*self._fitted()[:2], variable).quantile(p)

    def summary(
        self, inference: Inference | str | bool | None = None, *, data: Any = None
    ) -> Summary:
        """Return the model, its data, its fit statistics and its components.

        `inference` adds standard errors and intervals: a result of `bootstrap` or `information`,
        or "information", "sandwich" or a bootstrap's method. A regression has the information's
        unless this is False.
        """
        blocks, (rows, *columns) = self._given(data)._blocks(inference), self._describe()
        return Summary(self._heading(), [rows], *blocks, columns)

    def tidy(self, inference: Inference | str | bool = False, *, data: Any = None) -> pd.DataFrame:
        """Return a row for each component: its weight, size, means and standard deviations.

        With `inference`, as in `summary`, each estimate has its `_se`, `_low` and `_high`.
        """
        model = self._for_errors(inference or False, data)
        errors = resolve(inference or False, *model._fitted(), self.n_jobs)
        frame = summaries.components(self.mixture_, self.data_)
        return frame if errors is None else summaries.with_errors(frame, errors.table)

    def profiles(self, *, data: Any = None) -> pd.DataFrame:
        """Return what each component looks like, on the scale of the observations.

        There is a row for each `component`, `variable` and `level`. Its `quantity` is the level's
        "probability" or, for a number or a count, the "mean" (and `level` is missing). That is in
        `estimate`, and a mean has its `sd`. `latent_mean` is the mean before rounding or censoring.
        A pile has a row too, with its value as the level; the mean leaves it out.

        A regression's are those of each component's own rows, weighted by their probabilities.
        For those a loaded model needs the table of the fit, as `data`.
        """
        if self._fitted()[1].table.predictors is None:
            return profiles.profile_table(self.mixture_, self.data_)
        model = self._with_rows(data, "A regression's profile")
        return profiles.profile_table(model.mixture_, model.data_)

    def glance(self) -> pd.DataFrame:
        """Return one row of fit statistics."""
        check_is_fitted(self)
        return summaries.statistics(self.mixture_)

    def plot(
        self,
        kind: str | None = None,
        variables: Any = None,
        ax: Any = None,
        *,
        data: Any = None,
    ) -> Any:
        """Plot the fit, and return the figure.

        Args:
            kind: "classification", "uncertainty", "density" (a histogram or contours),
                "surface", "projection", "profiles" or, for one variable, "qq" and "cdf". A
                regression shows its lines, and "mixing" the weights against their covariates. The
                default is "classification", or "profiles" if any column is not an exact number.
            variables: The names to show. More than two make a pairs plot; the default is
                the five that separate the components best.
            ax: Axes to draw on, for a plot of one panel.
            data: For a loaded model, the table of the fit.
        """
        kind = kind or next(
            iter(plots.usual(*self._fitted()[:2]).keys() & {"profiles"}), plots.KINDS[0]
        )
        check_choice("kind", kind, (*plots.KINDS, "profiles", "projection", "qq", "cdf"))
        if kind == "profiles" and self.data_.table.predictors is None:
            return profiles.plot_profiles(self.mixture_, self.data_, variables, ax)
        model = self._with_rows(data, "A plot")
        if kind == "profiles":
            return profiles.plot_profiles(model.mixture_, model.data_, variables, ax)
        if kind == "projection":
            return model.project(0.5).plot(ax=ax)
        if kind in ("qq", "cdf"):
            return model.distribution(variables).plot(kind, ax)
        return plots.plot_fit(self.mixture_, model.data_, kind, variables, ax)

    def pictures(self) -> list[Picture]:
        """Return the plots that a report shows."""
        usual = plots.usual(self.mixture_, self.data_)
        pictures = [Picture(self.plot(kind), caption) for kind, caption in usual.items()]
        k, d = self.mixture_.means.shape
        if self.data_.table.predictors is None and d == 1:
            pictures += self.distribution().pictures()[:1]
        elif self.data_.table.predictors is None and 3 < d <= MAX_VARIABLES and k > 1:
            pictures += self.project(0.5).pictures() if self.mixture_.status == "ok" else []
        return pictures

    def sections(self, heading: str = "The model", *, data: Any = None) -> list[Section]:
        """Return the model's sections of a report."""
        model = self._given(data)
        shown = model.pictures() if model.data_.has_rows else [WITHOUT_ROWS.format("its plots")]
        return [Section(heading, self._heading() + ".", *model._blocks(None), *shown)]

    def _heading(self) -> str:
        return summaries.title(self._fitted()[0])

    def _blocks(self, inference: Any) -> list[Any]:
        """Return the body of a summary."""
        if inference is None and not self.data_.has_rows:
            note = WITHOUT_ROWS.format("standard errors")
            regression = self.data_.table.predictors is not None or self.data_.mixing is not None
            return [*summary_blocks(*self._fitted(), False), note * regression]
        return summary_blocks(*self._for_errors(inference, None)._fitted(), inference, self.n_jobs)

    def _for_errors(self, inference: Any, data: Any) -> Self:
        """Return the model, with its rows if `inference` asks for errors to be computed."""
        if inference is False or isinstance(inference, Inference):
            return self._given(data)
        return self._with_rows(data, "A standard error")

    def _fitted(self) -> tuple[Mixture, ModelData, Options]:
        check_is_fitted(self)
        return self.mixture_, self.data_, self.options_
