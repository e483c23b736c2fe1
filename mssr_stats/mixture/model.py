"""`MixtureModel`: one mixture as a scikit-learn estimator."""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from mssr_stats.criteria import scores
from mssr_stats.formula import read_weights
from mssr_stats.formula.columns import as_frame, is_array
from mssr_stats.mixture.arrays import array_data, array_table, formula_data, start_responsibilities
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.families import family_names
from mssr_stats.mixture.fitted import NOISE, Mixture
from mssr_stats.mixture.inference.intervals import Bootstrap, Inference, Information
from mssr_stats.mixture.inference.methods import bootstrap, information, resolve, summary_blocks
from mssr_stats.mixture.options import Options, check_choice, check_components, check_count, seed_of
from mssr_stats.mixture.reproduce import fit_call
from mssr_stats.mixture.search.problem import Problem
from mssr_stats.mixture.search.race import fit_from, obstacle, search
from mssr_stats.mixture.table import Table
from mssr_stats.mixture.views import plots, summaries
from mssr_stats.mixture.views.distribution import Distribution
from mssr_stats.mixture.views.merging import Merging
from mssr_stats.mixture.views.projection import Projection
from mssr_stats.report import Picture, Section, Summary, included, write_page
from mssr_stats.runtime import progress


class MixtureModel(DensityMixin, BaseEstimator):
    """A Gaussian mixture, or a mixture of regressions, fitted by EM.

    The density is f(x) = sum_k w_k N(x | mean_k, covariance_k).

    Args:
        n_components: K, not counting a noise component.
        family: One of the 14 codes, such as "VVV". With one variable, its first letter.
        formula: Read the table by this formula. With None, every column of X is a variable.
        weights: With a formula, the column that holds the row weights.
        weight_type: "frequency" weights count rows. "survey" weights are scaled to sum to the
            number of rows, so that they do not inflate N.
        missing: "em" uses incomplete rows by full-information EM. With "drop" a formula drops
            them, and a plain X must be complete.
        noise: True adds a uniform component for outliers, over a box round the data; a number
            is that box's volume.
        prior: True regularises the covariances by a conjugate prior, as mclust's `priorControl`.
        mixing: A formula such as "~ age" for covariates in the mixing weights.
        resolution: The recording step, or one for each named column, in place of those found.
            No variance falls below step^2 / 2; 0 turns that off.
        icomp_scale: "standardized" makes ICOMP free of units; "raw" is the published form.
        init: Responsibilities (n, K), or labels (n,), to start from in place of the search.
        n_init: The number of starts, rounded up to a multiple of 8.
        tol: EM stops when the log-likelihood gains less than this for each row.
        max_iter: The most iterations.
        random_state: The seed of the starts.
        n_jobs: The threads for a long table; -1 is all cores. The result does not depend on it.

    Attributes:
        weights_: Shape (K,), falling. With `noise_weight_` they sum to 1.
        means_: Shape (K, d). For a regression, the responses at the predictors' means.
        covariances_: Shape (K, d, d), for every family.
        coefficients_: Shape (K, terms, d); a plain mixture's one term is its mean.
        labels_: The likeliest component of each row used; -1 is noise.
        loglik_: The log-likelihood.
        n_params_: The number of free parameters.
        criteria_: AIC, AIC3, SBC, ICL, ICOMP_IFIM and ICOMP_PEU, by name.
        n_iter_: The iterations run.
        converged_: Whether they ended before `max_iter`.
        floored_: Whether each component rests on the rounding floor.

    >>> rng = np.random.default_rng(0)
    >>> x = np.r_[rng.normal(0, 1, 300), rng.normal(8, 1, 100)]
    >>> MixtureModel(n_components=2).fit(x[:, None]).weights_.round(2)
    array([0.75, 0.25])
    """

    def __init__(
        self,
        n_components: int = 1,
        family: str = "VVV",
        *,
        formula: str | None = None,
        weights: str | None = None,
        weight_type: str = "frequency",
        missing: str = "drop",
        noise: bool | float = False,
        prior: bool = False,
        mixing: str | None = None,
        resolution: float | Mapping[str, float] | None = None,
        icomp_scale: str = "standardized",
        init: Any = None,
        n_init: int = Options.n_init,
        tol: float = Options.tol,
        max_iter: int = Options.max_iter,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.formula = formula
        self.weights = weights
        self.weight_type = weight_type
        self.missing = missing
        self.noise = noise
        self.prior = prior
        self.mixing = mixing
        self.resolution = resolution
        self.icomp_scale = icomp_scale
        self.init = init
        self.n_init = n_init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "em" or self.formula is not None
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit the mixture to the rows of `X`. `y` is ignored; a formula names the response."""
        k = check_components(self.n_components)
        shared = (self.noise, self.prior, self.n_init, self.tol, self.max_iter, self.icomp_scale)
        options = Options(*shared, seed_of(self.random_state))
        if self.formula is None:
            data = array_data(self, X, sample_weight)
        else:
            data = formula_data(self, X, sample_weight, mixing=self.mixing)
        family = family_names(str(self.family), data.table.response.shape[1])[0]
        problem = Problem(data.table, options, searched=self.init is None)
        if reason := obstacle(problem, family, k):
            raise ValueError(
                f"{family} with {k} component(s) cannot be fitted to {problem.n:g} rows of "
                f"{len(data.table.steps)} variable(s): {reason}. Use fewer components, a simpler "
                "family or prior=True."
            )
        if self.init is None:
            with progress(label="EM") as bar:
                mixture: Any = search(problem, k, [family], self.n_jobs, bar.update)[0]
        else:
            start = start_responsibilities(self.init, data, k + bool(self.noise))
            mixture = fit_from(problem, family, start, self.n_jobs)
        del problem
        if mixture.status != "ok":
            advice = "Use fewer components, a simpler family or prior=True."
            warnings.warn(f"No sound fit was found ({mixture.status}). {advice}", stacklevel=2)
        elif not mixture.converged and self.max_iter > 0:
            message = f"EM has not converged in {self.max_iter} iterations. Raise max_iter."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self._adopt(mixture, data, options)

    @classmethod
    def from_mixture(cls, mixture: Mixture, data: ModelData, options: Options) -> Self:
        """Return the fitted estimator of a mixture that a grid has found."""
        shared = {name: value for name, value in vars(options).items() if name != "seed"}
        model = cls(mixture.n_components, mixture.family, **data.settings, **shared)
        model.random_state, model.n_features_in_ = options.seed, len(data.design.used)
        return model._adopt(mixture, data, options)

    def _adopt(self, mixture: Mixture, data: ModelData, options: Options) -> Self:
        self.mixture_ = mixture = mixture.by_weight()
        self.data_, self.options_ = data, options
        self.weights_ = mixture.parameters.weights[:-1]
        self.noise_weight_ = float(mixture.parameters.weights[-1])
        self.means_, self.coefficients_ = mixture.means, mixture.coefficients
        self.covariances_ = mixture.parameters.covariances
        self.loglik_, self.n_params_ = mixture.loglik, mixture.n_params
        self.criteria_ = mixture.criteria
        self.n_iter_, self.converged_ = mixture.n_iter, mixture.converged
        self.floored_ = mixture.floored
        self.labels_ = mixture.labels(mixture.posterior(data.table)[0])
        return self

    def predict(self, X: Any) -> Any:
        """Return each row's likeliest component; -1 is noise.

        A model with a formula keeps a DataFrame's index, in this and the other predictions. A
        row that lacks a value is kept too, as missing, unless `missing="em"` can use it.
        """
        shares, _ = self._posterior(X)
        labels, unknown = self.mixture_.labels(shares), np.isnan(shares[:, 0])
        if self._keeps_index(X):
            values = pd.arrays.IntegerArray(labels, unknown) if unknown.any() else labels
            return pd.Series(values, as_frame(X).index, name="component")
        return np.where(unknown, np.nan, labels) if unknown.any() else labels

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit the mixture, and return `predict(X)`."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict_proba(self, X: Any) -> Any:
        """Return each row's probability of each component, with the noise last."""
        shares, _ = self._posterior(X)
        columns = [*range(len(self.weights_)), NOISE][: shares.shape[1]]
        return pd.DataFrame(shares, as_frame(X).index, columns) if self._keeps_index(X) else shares

    def score_samples(self, X: Any) -> Any:
        """Return each row's log density, on the scale of the formula's terms."""
        _, density = self._posterior(X)
        keeps = self._keeps_index(X)
        return pd.Series(density, as_frame(X).index, name="log_density") if keeps else density

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the mean log density of the rows that have one."""
        loglik, n = self._loglik_on(X, sample_weight)
        return loglik / n

    def aic(self, X: Any) -> float:
        """Return the AIC of these parameters on the rows of `X`."""
        return self._scores_on(X)[0]

    def bic(self, X: Any) -> float:
        """Return the SBC of these parameters on the rows of `X`. Smaller is better."""
        return self._scores_on(X)[2]

    def predict_response(self, X: Any, component: int | None = None) -> pd.DataFrame:
        """Return a regression's expected responses: of the mixture, or of one `component`."""
        table = self._table(X, with_response=False)
        if component is not None:
            check_choice("component", component, tuple(range(len(self.weights_))))
        means = self.mixture_.row_means(table)
        expected = means[component] if component is not None else self.mixture_.expected(table)
        return pd.DataFrame(expected, as_frame(X).index, self.data_.design.response_names)

    def impute(self, X: Any = None) -> pd.DataFrame:
        """Return the modelled variables with each gap filled by its conditional mean.

        Without `X`, those of the rows used in the fit.
        """
        check_is_fitted(self)
        table = self.data_.table if X is None else self._table(X, gaps=True)
        index = self.data_.design.index if X is None else as_frame(X).index
        return pd.DataFrame(self.mixture_.imputed(table), index, self.data_.design.response_names)

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """Return random rows (n, d) and their components, seeded by the model unless told.

        A regression draws responses for predictors resampled from the rows used.
        """
        check_is_fitted(self)
        rng = np.random.default_rng(
            seed_of(self.random_state if random_state is None else random_state)
        )
        used = self.data_.table
        size = check_count("n_samples", n_samples, 1)
        rows = rng.choice(len(used.weights), size, p=used.weights / used.weights.sum())
        return self.mixture_.simulate(used.take(rows), rng)

    def bootstrap(
        self,
        n_replicates: int = 999,
        method: str = "nonparametric",
        *,
        level: float = 0.95,
        random_state: Any = 0,
        n_jobs: int | None = -1,
    ) -> Bootstrap:
        """Return standard errors and percentile intervals from refits to bootstrap samples.

        `method` is "nonparametric" (rows drawn with replacement), "parametric" (rows drawn from
        the model) or "weighted" (every row kept, with a random weight: best for small groups).
        """
        return bootstrap(*self._fitted(), n_replicates, method, level, random_state, n_jobs)

    def information(self, *, level: float = 0.95, robust: bool = False) -> Information:
        """Return standard errors and intervals from the observed information.

        `robust` gives the sandwich errors, which hold where the model is only an approximation.
        Survey weights always get them.
        """
        return information(*self._fitted(), level, robust)

    def merge(self, n_clusters: int | None = None) -> Merging:
        """Return clusters made by merging overlapping components, for every number of them.

        `n_clusters` fixes the number to use; None takes it from the entropy.
        """
        return Merging(*self._fitted()[:2], n_clusters)

    def project(self, means_weight: float = 1.0) -> Projection:
        """Return the directions that best separate the components, for plotting many variables.

        With a `means_weight` of 1 only the means count, and K components give K - 1 directions
        at most. With 0.5 differences in covariance count as much.
        """
        return Projection(*self._fitted()[:2], means_weight)

    def distribution(self, variable: str | None = None) -> Distribution:
        """Return one variable's fitted distribution, with its quantiles and a Q-Q plot."""
        return Distribution(*self._fitted()[:2], variable)

    def cdf(self, x: Any, variable: str | None = None) -> Any:
        """Return the probability that the only variable, or the one named, is at most `x`."""
        return self.distribution(variable).cdf(x)

    def quantile(self, p: Any, variable: str | None = None) -> Any:
        """Return the quantiles `p` of the only variable, or of the one named."""
        return self.distribution(variable).quantile(p)

    def summary(self, inference: Inference | str | bool | None = None) -> Summary:
        """Return the model, its data, its fit statistics and its components.

        `inference` adds standard errors and intervals: a result of `bootstrap` or `information`,
        or "information", "sandwich" or a bootstrap's method. A regression has the information's
        unless this is False.
        """
        blocks = summary_blocks(*self._fitted(), inference, self.n_jobs)
        return Summary(
            summaries.title(self.mixture_),
            self.data_.describe() + self.options_.describe(),
            *blocks,
        )

    def tidy(self, inference: Inference | str | bool = False) -> pd.DataFrame:
        """Return a row for each component: its weight, size, means and standard deviations.

        With `inference`, as in `summary`, each estimate has its `_se`, `_low` and `_high`.
        """
        errors = resolve(inference or False, *self._fitted(), self.n_jobs)
        frame = summaries.components(self.mixture_, self.data_)
        return frame if errors is None else summaries.with_errors(frame, errors.table)

    def glance(self) -> pd.DataFrame:
        """Return one row of fit statistics."""
        check_is_fitted(self)
        return summaries.statistics(self.mixture_)

    def augment(self, data: Any = None) -> pd.DataFrame:
        """Return `data` with each row's component, uncertainty, log density and probabilities.

        The new columns start with a dot. Without `data`, the modelled variables of the rows used.
        """
        check_is_fitted(self)
        if data is None:
            design = self.data_.design
            frame = pd.DataFrame(design.response, design.index, design.response_names)
            return summaries.augmented(
                frame, self.mixture_, *self.mixture_.posterior(self.data_.table)
            )
        frame = data if isinstance(data, pd.DataFrame) else as_frame(data)
        return summaries.augmented(frame, self.mixture_, *self._posterior(data))

    def plot(self, kind: str = "classification", variables: Any = None, ax: Any = None) -> Any:
        """Plot the fit, and return the figure.

        Args:
            kind: "classification", "uncertainty", "density" (a histogram or contours),
                "surface", "projection" or, for one variable, "qq" and "cdf". A regression shows
                its lines, and "mixing" shows the weights against their covariates.
            variables: The names to show. More than two make a pairs plot; the default is the
                first six.
            ax: Axes to draw on, for a plot of one panel.
        """
        check_is_fitted(self)
        check_choice("kind", kind, (*plots.KINDS, "projection", "qq", "cdf"))
        if kind == "projection":
            return self.project(0.5).plot(ax=ax)
        if kind in ("qq", "cdf"):
            return self.distribution(variables).plot(kind, ax)
        return plots.plot_fit(self.mixture_, self.data_, kind, variables, ax)

    def sections(self, heading: str = "The model") -> list[Section]:
        """Return the model's sections of a report."""
        pictures = [
            Picture(self.plot(kind), text) for kind, text in plots.usual(self.data_).items()
        ]
        k, d = self.means_.shape
        if self.data_.table.predictors is None and d == 1:
            pictures += self.distribution().pictures()[:1]
        elif (
            self.data_.table.predictors is None and d > 3 and k > 1 and self.mixture_.status == "ok"
        ):
            pictures += self.project(0.5).pictures()
        blocks = summary_blocks(*self._fitted())
        return [Section(heading, summaries.title(self.mixture_) + ".", *blocks, *pictures)]

    def report(self, path: str | os.PathLike[str], include: Iterable[Any] = ()) -> Path:
        """Write the model, and any further results to `include`, as one HTML page."""
        check_is_fitted(self)

        def sections() -> list[Section]:
            used = self.data_.describe() + self.options_.describe()
            return [Section("Data", used), *self.sections(), *included(include)]

        call = f"import mssr_stats as ms\n\nfit = {fit_call(self, self.data_, self.options_.seed)}"
        return write_page(path, summaries.title(self.mixture_), sections, call=call)

    def _fitted(self) -> tuple[Mixture, ModelData, Options]:
        check_is_fitted(self)
        return self.mixture_, self.data_, self.options_

    def _keeps_index(self, X: Any) -> bool:
        return self.formula is not None and not is_array(X)

    def _table(self, X: Any, with_response: bool = True, gaps: bool = False) -> Table:
        check_is_fitted(self)
        if self.formula is None:
            return array_table(self, X, gaps)
        return self.data_.new_table(X, with_response)

    def _posterior(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        table = self._table(X)
        shares, density = self.mixture_.posterior(table)
        gaps = np.isnan(table.response)
        unusable = gaps.all(axis=1) if self.missing == "em" else gaps.any(axis=1)
        shares[unusable], density[unusable] = np.nan, np.nan
        return shares, density

    def _scores_on(self, X: Any) -> list[float]:
        loglik, n = self._loglik_on(X)
        return [float(value) for value in scores(loglik, self.n_params_, n, 0.0, 0.0)]

    def _loglik_on(self, X: Any, weights: Any = None) -> tuple[float, float]:
        """Return the log-likelihood of the rows that have a density, and their N."""
        _, density = self._posterior(X)
        frame = as_frame(X)
        if weights is None and self.weights in frame.columns:
            weights = self.weights
        counts = read_weights(weights, frame)
        counts = np.ones(len(frame)) if counts is None else counts
        used = ~np.isnan(density) & (counts > 0)
        if not used.any():
            raise ValueError("There is no row to score: none has both its values and a weight.")
        counts = counts[used] / (counts[used].mean() if self.weight_type == "survey" else 1)
        return float(counts @ density[used]), float(counts.sum())
