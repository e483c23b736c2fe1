"""From a formula and a table to the arrays on which subsets are fitted."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from mssr_stats.arguments import check_count
from mssr_stats.formula import Design, design
from mssr_stats.formula.centring import CentredTerms
from mssr_stats.formula.columns import Floats, kind_of, listing
from mssr_stats.formula.in_memory import as_frame
from mssr_stats.formula.spellings import respellings
from mssr_stats.formula.syntax import arguments, sides, spell, split
from mssr_stats.formula.terms import Predictors
from mssr_stats.regression.sweep import sweep
from mssr_stats.runtime import TooLargeError
from mssr_stats.runtime.lane_arrays import aligned_zeros
from mssr_stats.runtime.lanes import TILE

MAX_COLUMNS = 1000
DISTRIBUTIONS = {
    "gaussian": "Linear",
    "binomial": "Logistic",
    "poisson": "Poisson",
    "negative_binomial": "Negative binomial",
}
"""What each distribution's regression is called."""


def expected_response(distribution: str, linear: Floats) -> Floats:
    """Undo a distribution's link: the logit, the logarithm or none."""
    if distribution == "gaussian":
        return linear
    return expit(linear) if distribution == "binomial" else np.exp(linear)


@dataclass(frozen=True)
class Problem:
    """The n rows, q columns and T terms that all candidates share.

    A *subset* is a row of T truth values.

    Attributes:
        design: What the formula made of the table.
        distribution: A key of `DISTRIBUTIONS`.
        columns: The positions of the q columns among the design's predictors. Those that an empty
            cell of an interaction makes redundant are left out.
        standardised: Shape (n, q): the columns with centred variables, of variance 1.
        to_plain: Shape (q, q): turns coefficients of those columns into the formula's own.
        owners: The term of each column, or -1 for the intercept.
        margins: Shape (T, T): the terms that each term needs.
        forced: The terms that every subset has.
        max_terms: The most terms in a subset.
    """

    design: Design
    distribution: str
    columns: np.ndarray
    standardised: Floats
    to_plain: Floats
    owners: np.ndarray
    margins: np.ndarray
    forced: np.ndarray
    max_terms: int

    @classmethod
    def read(
        cls,
        formula: str,
        data: Any,
        distribution: str = "auto",
        weights: Any = None,
        force: str | Iterable[str] = (),
        max_terms: int | None = None,
        codes: bool = True,
        complete: Sequence[str] = (),
    ) -> "Problem":
        """Read a table, as `select_regression` says. A row also needs the `complete` columns."""
        frame, left = as_frame(data), sides(formula)[0]
        distribution = re.sub("[ -]", "_", str(distribution).lower())
        if distribution == "auto" and len(arguments(left, "cbind") or ()) == 2:
            distribution = "binomial"  # there is one response, so these are successes and failures
        if distribution == "auto" and len(left) == 1 and left[0].column in frame:
            _check_levels(frame[left[0].column])
        made = design(
            formula,
            frame,
            role="subsets",
            weights=weights,
            complete=complete,
            resolution=None if codes else 0,
            kinds=["count"],
            distribution=distribution,
        )
        assert made.right is not None and made.predictors is not None
        if "group" in made.auxiliary:
            raise ValueError(
                "One regression has no classes for '|' to tie rows to. Remove it from the "
                "formula, or use select_mixture."
            )
        if (size := made.predictors.shape[1]) > MAX_COLUMNS:
            raise TooLargeError(
                f"The terms make {size:,} columns, over the limit of {MAX_COLUMNS:,}. Use fewer "
                "terms, or merge the levels of factors."
            )
        terms = CentredTerms.of(made.right, frame.iloc[made.rows], made.weights)
        standardised = terms.standardised(made.weights)
        columns, to_plain = _independent_columns(made, terms, standardised)
        forced = terms_named(force, made.right) | _carries_constant(made, terms)
        forced |= forced @ terms.margins
        kind = made.kinds[0] or "gaussian"
        problem = cls(
            made,
            "negative_binomial" if kind == "count" else kind,
            columns,
            standardised[:, columns],
            to_plain,
            terms.owners[columns],
            terms.margins,
            forced,
            len(forced) if max_terms is None else check_count("max_terms", max_terms, 0),
        )
        problem._check_size(max_terms is not None)
        return problem

    def _check_size(self, limited: bool) -> None:
        if self.forced.sum() > self.max_terms:
            raise ValueError(
                f"max_terms is {self.max_terms}, but {self.forced.sum()} terms are forced in, "
                "their margins included. Raise max_terms."
            )
        if self.n < 3:
            raise ValueError(
                f"The rows count as {self.n:g} observations, which is too few. Weights are "
                "frequencies: each says how often its row occurs."
            )
        cases = self.weights @ self.trials
        if cases <= len(self.columns) and not limited:
            raise ValueError(
                f"The {len(self.terms):,} terms have {len(self.columns):,} coefficients, and there "
                f"are only {self.n:,g} rows, so large subsets would fit any response exactly. "
                f"Use fewer terms, or limit the subsets, as in max_terms={int(self.n) // 10 + 1}."
            )

    @property
    def terms(self) -> list[str]:
        """The terms' names."""
        assert self.design.right is not None
        return self.design.right.term_names

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return [self.design.predictor_names[column] for column in self.columns]

    @property
    def response(self) -> Floats:
        """The response; for a binomial, the successes."""
        return self.design.response[:, 0]

    @property
    def weights(self) -> Floats:
        """How often each row counts."""
        return self._or(self.design.weights, 1.0)

    @property
    def trials(self) -> Floats:
        """Each row's trials, which only a binomial uses."""
        return self._or(self.design.trials, 1.0)

    @property
    def offset(self) -> Floats:
        """What is added to each row's linear predictor."""
        return self._or(self.design.offset, 0.0)

    @property
    def n(self) -> float:
        """The N of the criteria."""
        return float(self.weights.sum())

    @cached_property
    def tiles(self) -> Floats:
        """The standardised columns as the kernel of Newton's method reads them."""
        return tiled(self.standardised)

    def _or(self, values: Floats | None, default: float) -> Floats:
        return np.full(len(self.response), default) if values is None else values

    def chosen_columns(self, subsets: np.ndarray) -> np.ndarray:
        """Return the columns of each subset, shape (subsets, q)."""
        with_intercept = np.column_stack([subsets, np.ones(len(subsets), bool)])
        return np.ascontiguousarray(with_intercept[:, self.owners])

    def n_params(self, subsets: np.ndarray) -> np.ndarray:
        """Count each subset's coefficients, and a variance or dispersion as R's `AIC` does."""
        spread = self.distribution in ("gaussian", "negative_binomial")
        return self.chosen_columns(subsets).sum(axis=1) + spread

    def admissible(self, subsets: np.ndarray) -> np.ndarray:
        """Mark the subsets that have the forced terms and all margins, and are not too large."""
        sound = subsets[:, self.forced].all(axis=1) & (subsets.sum(axis=1) <= self.max_terms)
        for term in np.flatnonzero(self.margins.any(axis=1)):
            sound &= ~subsets[:, term] | subsets[:, self.margins[term]].all(axis=1)
        return sound

    def label(self, subset: np.ndarray) -> str:
        """Name one subset; see `labels`."""
        return self.labels(subset[None])[0]

    def labels(self, subsets: np.ndarray) -> list[str]:
        """Name each subset as the right side of a formula."""
        terms, empty = np.array(self.terms, object), "1" if -1 in self.owners else "0"
        return [" + ".join(terms[subset]) or empty for subset in subsets]


def tiled(matrix: Floats) -> Floats:
    """Return shape (tiles, columns, TILE), with rows of zeros to fill the last tile."""
    padded = np.pad(matrix, ((0, -len(matrix) % TILE), (0, 0)))
    tiles = aligned_zeros(len(padded) // TILE, matrix.shape[1], TILE)
    tiles[...] = padded.reshape(len(tiles), TILE, -1).transpose(0, 2, 1)
    return tiles


def terms_named(names: str | Iterable[str], predictors: Predictors) -> np.ndarray:
    """Mark the terms of a list, or of a text such as "a + a:b", whatever their order or spaces."""

    def key(term: str) -> frozenset[str]:
        return frozenset(re.sub(r"[\s`]", "", term).replace("**", "^").split(":"))

    known = [key(term) for term in predictors.term_names]
    marked = np.zeros(len(known), bool)
    for text in [names] if isinstance(names, str) else map(str, names):
        listed = [] if text.strip() in ("", "0", "1") else [text]
        if listed and key(text) not in known:
            terms = split(sides("~" + text.strip().removeprefix("~"))[1], "+")
            listed = ["".join(token.text for token in tokens) for _, tokens in terms]
        crossed = [part for term in listed for part in _crossings(term, key(term) in known)]
        for term in crossed:
            if key(term) not in known:
                raise ValueError(
                    f"{term!r} is not a term of the formula. Its terms are "
                    f"{listing(predictors.term_names)}."
                )
            marked[known.index(key(term))] = True
    return marked


def _crossings(term: str, known: bool) -> list[str]:
    """Return "a", "b" and "a:b" for "a * b"."""
    parts = [term] if known else [spell(tokens) for _, tokens in split(sides("~" + term)[1], "*")]
    sizes = range(1, len(parts) + 1)
    return [":".join(some) for size in sizes for some in itertools.combinations(parts, size)]


def _check_levels(response: Any) -> None:
    if kind_of(response) not in ("text", "categorical"):
        return
    classes = response.replace(respellings(response)).dropna()
    if (count := classes.nunique()) > 2:
        name, level = response.name, classes.mode().iloc[0]
        raise ValueError(
            f"The response {name!r} has {count:,} classes, and a regression takes two. Set one "
            f"against the rest, as in I({name} == '{level}'), or use select_discriminant."
        )


def _independent_columns(
    made: Design, terms: CentredTerms, standardised: Floats
) -> tuple[np.ndarray, Floats]:
    """Return the columns that add to their own term and its margins, and `Problem.to_plain`."""
    assert made.right is not None and made.predictors is not None
    weighted = standardised if made.weights is None else standardised * made.weights[:, None]
    gram, plain = weighted.T @ standardised, weighted.T @ made.predictors
    kept, from_plain = np.ones(len(gram), bool), np.eye(len(gram))
    for term in np.argsort(terms.margins.sum(axis=1), kind="stable"):
        own = np.flatnonzero(terms.owners == term)
        below = np.flatnonzero(kept & np.r_[terms.margins[term], True][terms.owners])
        order = np.r_[below, own]
        swept = np.pad(gram[np.ix_(order, order)], (0, 1))
        sweep(swept, len(order), np.empty(len(order)))
        kept[own] = swept.diagonal()[len(below) : -1] < 0
        if not kept[own].any():
            name = made.right.term_names[term]
            cause = "adds nothing to its margins" if terms.margins[term].any() else "is constant"
            raise ValueError(
                f"The term {name!r} {cause} in these rows. Remove it from the formula."
            )
        from_plain[np.ix_(order, own)] = -swept[:-1, :-1] @ plain[np.ix_(order, own)]
    columns = np.flatnonzero(kept)
    from_plain = from_plain[np.ix_(columns, columns)]
    scales = from_plain.diagonal()  # taken out, so that the variables' units cost no digits
    return columns, np.linalg.inv(from_plain / scales) / scales[:, None]


def _carries_constant(made: Design, terms: CentredTerms) -> np.ndarray:
    """Mark the factor that has a column for every level because the formula has no intercept."""
    assert made.right is not None and made.predictors is not None
    marked = np.zeros(len(terms.margins), bool)
    for term in () if -1 in terms.owners else range(len(marked)):
        block = made.predictors[:, terms.owners == term]
        marked[term] = block.shape[1] > 1 and np.all(block.sum(axis=1) == 1)
    return marked
