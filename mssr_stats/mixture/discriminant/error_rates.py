"""How often a classifier is wrong: confusion tables and cross-validation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_count
from mssr_stats.formula.columns import listing
from mssr_stats.mixture.discriminant.labels import Labelled
from mssr_stats.mixture.discriminant.rule import Rule
from mssr_stats.report import Picture, Result, Summary, Table, new_axes, plain
from mssr_stats.runtime import job_map

_MAX_SHOWN = 20  # classes whose confusion is spelt out


def tally(rule: Rule, sample: Labelled) -> tuple[np.ndarray, float]:
    """Return the weight of labelled rows by class and prediction, and the sum of Brier scores.

    A row's Brier score is half the squared distance from its probabilities to its class.
    """
    known, n_classes = sample.known(), len(sample.classes)
    shares, weights = rule.probabilities(known.table), known.table.weights
    cells = np.bincount(known.codes * n_classes + shares.argmax(axis=1), weights, n_classes**2)
    shares[np.arange(len(shares)), known.codes] -= 1
    return cells.reshape(n_classes, -1), float(weights @ (shares**2).sum(axis=1)) / 2


def error_rate(counts: np.ndarray) -> Any:
    """Return the share of each confusion matrix that lies off its diagonal."""
    wrong = counts * (1 - np.eye(counts.shape[-1]))
    return wrong.sum(axis=(-2, -1)) / counts.sum(axis=(-2, -1))


def confusion_table(counts: np.ndarray, classes: np.ndarray, actual: Any = None) -> pd.DataFrame:
    """Return a confusion matrix with its labels; `actual` names the rows, if there are more."""
    whole = np.all(counts == counts.round())
    rows = pd.Index(classes if actual is None else actual, name="class")
    columns = pd.Index(classes, name="predicted")
    return pd.DataFrame(counts.astype(int) if whole else counts, rows, columns)


def confusion_block(confusion: pd.DataFrame, rows: str) -> Table | None:
    """Return a confusion table for a summary, unless it is too wide to read."""
    caption = f"Confusion of {rows} (predicted classes across)"
    return Table(confusion, caption) if len(confusion) <= _MAX_SHOWN else None


def held_out(
    sample: Labelled,
    refit: Callable[[Labelled], Sequence[Rule | str]],
    n_folds: int,
    seed: int,
    n_jobs: int | None,
) -> list[tuple[np.ndarray, np.ndarray] | str]:
    """Return each refitted rule's confusion matrices and Brier sums by fold, or why it failed.

    Every fold holds its share of each class. Rows without a label are never held out.
    """
    weights = np.where(sample.codes < 0, 0.0, sample.table.weights)
    rng = np.random.default_rng(seed)
    order = np.concatenate([rng.permutation(rows) for rows in sample.members()])
    if check_count("The number of folds", n_folds, 2) > len(order):
        raise ValueError(
            f"There are {n_folds:,} folds but {len(order):,} labelled rows. Use fewer folds."
        )
    order = np.r_[order, np.flatnonzero(weights == 0)]
    job = partial(_fold, sample, refit, partial(_held, weights, order, n_folds))
    results: list[tuple[np.ndarray, np.ndarray] | str] = []
    for folds in zip(*job_map(job, range(n_folds), n_jobs, "Folds"), strict=True):
        if reasons := [fold for fold in folds if isinstance(fold, str)]:
            results.append(reasons[0])
        else:
            counts, briers = zip(*folds, strict=True)
            results.append((np.array(counts), np.array(briers)))
    return results


def _held(weights: np.ndarray, order: np.ndarray, n_folds: int, fold: int) -> np.ndarray:
    """Deal the rows to the folds in this order. A whole-number weight w counts as w rows."""
    whole = np.all(weights == np.round(weights))
    copies = np.where(whole, weights, weights > 0)
    before = np.empty(len(order))
    before[order] = np.cumsum(copies[order]) - copies[order]
    dealt = np.ceil((before + copies - fold) / n_folds) - np.ceil((before - fold) / n_folds)
    return dealt if whole else dealt * weights


def _fold(
    sample: Labelled,
    refit: Callable[[Labelled], Sequence[Rule | str]],
    deal: Callable[[int], np.ndarray],
    fold: int,
) -> list[tuple[np.ndarray, float] | str]:
    held = deal(fold)
    left = sample.table.weights - held
    training = sample.take(np.flatnonzero(left), left[left > 0])
    if len(lost := sample.classes[training.counts == 0]):
        raise ValueError(
            f"Class {listing(lost)} has one labelled row, which cannot be held out. "
            "Merge it with another class, or leave it out."
        )
    test = sample.take(np.flatnonzero(held), held[held > 0])
    return [rule if isinstance(rule, str) else tally(rule, test) for rule in refit(training)]


class CrossValidation(Result):
    """A classifier's errors on rows that its fit did not see.

    Attributes:
        table: A row for each fold: its size, error rate and Brier score.
        confusion: The held-out rows by class and prediction.
        error: The share of them that are misclassified.
        standard_error: Its standard error, from the differences between folds.
        brier: Half the mean squared distance from the probabilities to the class.
    """

    def __init__(
        self, counts: np.ndarray, briers: np.ndarray, classes: np.ndarray, method: str
    ) -> None:
        sizes, errors = counts.sum(axis=(1, 2)), error_rate(counts)
        folds = pd.RangeIndex(len(sizes), name="fold")
        self.table = pd.DataFrame({"n": sizes, "error": errors, "brier": briers / sizes}, folds)
        self.confusion = confusion_table(counts.sum(axis=0), classes)
        self.error = float(np.average(errors, weights=sizes))
        scatter = np.average((errors - self.error) ** 2, weights=sizes)
        self.standard_error = float(np.sqrt(scatter / (len(sizes) - 1)))
        self.brier = float(briers.sum() / sizes.sum())
        self._method = method

    def summary(self) -> Summary:
        """Return the error rate, the confusion table and each class's error."""
        sizes = self.confusion.sum(axis=1)
        by_class = pd.DataFrame({"n": sizes, "error": 1 - np.diag(self.confusion) / sizes})
        return Summary(
            "Cross-validated error",
            f"In {len(self.table):,} folds, {self.error:.2%} of the rows are misclassified "
            f"(standard error {self.standard_error:.2%}). The Brier score is {self.brier:.4f}. "
            + self._method,
            confusion_block(self.confusion, "the held-out rows"),
            Table(by_class, "By class"),
        )

    def plot(self, ax: Any = None) -> Any:
        """Plot the confusion table, shaded by the share of each class; return the figure."""
        ax, counts = new_axes(ax), self.confusion.to_numpy()
        shares = counts / counts.sum(axis=1, keepdims=True)
        image = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        ax.figure.colorbar(image, ax=ax, label="share of the class")
        if len(counts) <= _MAX_SHOWN:
            names = [plain(name) for name in self.confusion.index]
            ax.set_xticks(range(len(names)), names, rotation=30, ha="right")
            ax.set_yticks(range(len(names)), names)
            for i, j in np.argwhere(counts > 0):
                style = {"color": "white" if shares[i, j] > 0.5 else "black", "size": "small"}
                ax.text(j, i, f"{round(counts[i, j], 1):g}", ha="center", va="center", **style)
        ax.set(xlabel="predicted", ylabel="class")
        return ax.figure

    def pictures(self) -> list[Picture]:
        """Return the report's plot."""
        return [Picture(self.plot(), "The held-out rows by class and prediction.")]
