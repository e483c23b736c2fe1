"""Rows with class labels, some of which may be unknown."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.formula import syntax
from mssr_stats.formula.columns import is_missing, listing
from mssr_stats.formula.in_memory import as_frame
from mssr_stats.formula.variables import Variable
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.table import Table
from mssr_stats.runtime import TooLargeError

UNKNOWN = -1
"""The code of a row without a label."""

MAX_CLASSES = 500


@dataclass(frozen=True)
class Labelled:
    """A table, and for each row its position in the sorted `classes`, or `UNKNOWN`."""

    table: Table
    codes: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, data: ModelData, labels: pd.Series) -> "Labelled":
        """Return the rows used, given all rows' `labels`. Rows of weight 0 name no class."""
        table, labels = data.table, labels.iloc[data.rows]
        classes = _classes(labels[table.weights > 0].dropna())
        sample = cls(table, pd.Index(classes).get_indexer(labels), classes)
        for j, column in enumerate(table.response.T):
            seen = sample.codes[~np.isnan(column) & (table.weights > 0)]
            if len(absent := np.setdiff1d(np.arange(len(classes)), seen)):
                raise ValueError(
                    f"Class {listing(classes[absent])} has no value of "
                    f"{data.design.response_names[j]!r}. Leave out the class or the variable."
                )
        return sample

    @property
    def counts(self) -> np.ndarray:
        """The weight of each class's labelled rows."""
        return np.bincount(self.codes + 1, self.table.weights, len(self.classes) + 1)[1:]

    @property
    def free(self) -> np.ndarray:
        """The positions of the rows that count and have no label."""
        return np.flatnonzero((self.codes == UNKNOWN) & (self.table.weights > 0))

    def take(self, rows: np.ndarray, weights: np.ndarray | None = None) -> "Labelled":
        """Return some of the rows, with their own weights or new ones."""
        return replace(self, table=self.table.take(rows, weights), codes=self.codes[rows])

    def known(self) -> "Labelled":
        """Return the rows that count and have a label."""
        return self.take(np.flatnonzero((self.codes != UNKNOWN) & (self.table.weights > 0)))

    def owned(self, posterior: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Return the rows' weights (K, n) in components of the classes `owners`."""
        allowed = (self.codes[:, None] == owners) | (self.codes[:, None] == UNKNOWN)
        shares = (posterior + 1e-300) * allowed
        return shares.T * (self.table.weights / shares.sum(axis=1))

    def members(self) -> list[np.ndarray]:
        """Return the positions of each class's labelled rows that count."""
        codes = np.where(self.table.weights > 0, self.codes, UNKNOWN)
        order = np.argsort(codes, kind="stable")
        return np.split(order, np.searchsorted(codes[order], np.arange(len(self.classes))))[1:]


def read_labels(values: Any, unlabelled: Any = None) -> pd.Series:
    """Return labels with one mark for the unknown: None, NaN, blank text and `unlabelled`."""
    labels = pd.Series(np.asarray(values))
    unknown = is_missing(labels) | labels.isin([unlabelled]).to_numpy()
    return labels.astype(object).mask(unknown) if unknown.any() else labels


def formula_labels(formula: str, data: Any) -> pd.Series:
    """Return the left side of a formula for every row of a table."""
    frame = as_frame(data)
    return Variable.parse(syntax.sides(formula)[0], frame).entries(frame).astype(object)


def describe_labels(sample: Labelled) -> list[str]:
    """Return sentences on the classes and on the rows without a label."""
    sentences = [f"There are {len(sample.classes):,} classes: {listing(sample.classes)}."]
    if n_free := len(sample.free):
        sentences.append(f"The fit is semi-supervised: it uses {n_free:,} rows without a label.")
    return sentences


def _classes(labels: pd.Series) -> np.ndarray:
    distinct = pd.Series(labels.unique()).infer_objects()
    if distinct.dtype.kind == "f" and not np.all(np.isfinite(distinct) & (distinct % 1 == 0)):
        raise ValueError(
            "Unknown label type: the labels are continuous numbers, not classes. Give them as "
            "text, or for a numeric response use select_mixture."
        )
    if len(distinct) < 2:
        raise ValueError(
            f"The labels name {len(distinct)} class{'es' * (len(distinct) == 0)}, and discriminant "
            "analysis needs at least 2. For rows without labels, use select_mixture."
        )
    if len(distinct) > MAX_CLASSES:
        raise TooLargeError(
            f"The labels name {len(distinct):,} classes, over the limit of {MAX_CLASSES}. "
            "Check that they are not identifiers, or merge rare classes."
        )
    try:
        return np.sort(distinct.to_numpy())
    except TypeError:
        raise ValueError(
            f"The labels mix numbers and text ({listing(distinct)}). Make them all one or the "
            "other."
        ) from None
