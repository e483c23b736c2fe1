"""The second step of a three-step analysis: rows are assigned to classes, with known errors.

Assigned classes are partly wrong, so anything estimated from them alone is pulled together. The
third step corrects for that from the rows' probabilities of each class. Those rest on the
mixture's estimates, so their sampling error is carried into the third step's standard errors
(Bakk, Oberski and Vermunt, 2014). That is done by *influence*: each row's first-order effect on
an estimate, whose sum of squares is the estimate's variance.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd
from scipy.special import entr

from mssr_stats.arguments import check_choice
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.fitted import NOISE, Mixture
from mssr_stats.mixture.inference.information import Curvature
from mssr_stats.mixture.inference.replicates import Replicator
from mssr_stats.mixture.options import Options
from mssr_stats.mixture.table import Table
from mssr_stats.runtime import TooLargeError, require_memory

ASSIGNMENTS = ("proportional", "modal")

_FLAT = 1e-9  # information below this, for each row, is none
_DISTINCT = 1e-4  # the least singular value of a matrix of errors that can be undone
_POOR_ENTROPY = 0.5


def class_labels(mixture: Mixture) -> list[int]:
    """Return the components' numbers, and then the noise's if there is noise."""
    return [*range(mixture.n_components), NOISE][: len(mixture.shares)]


def unit_probabilities(mixture: Mixture, table: Table) -> np.ndarray:
    """Return the probabilities (units, classes) of each row, or of each group of rows."""
    return mixture.posterior(table)[0][table.units.first]


def relative_entropy(probabilities: np.ndarray, weights: np.ndarray) -> float:
    """Return 1 - mean(-sum p log p) / log K: 1 if every row's class is certain, NaN for one class.

    >>> relative_entropy(np.array([[1.0, 0.0], [0.5, 0.5]]), np.ones(2))
    0.5
    """
    if (n_classes := probabilities.shape[1]) == 1:
        return np.nan
    return float(
        1 - np.average(entr(probabilities).sum(axis=1), weights=weights) / np.log(n_classes)
    )


def average_probabilities(mixture: Mixture, table: Table) -> pd.DataFrame:
    """Return the mean probability of each class (across) among the rows assigned to one (down)."""
    probabilities, labels = unit_probabilities(mixture, table), class_labels(mixture)
    assigned = np.eye(len(labels))[probabilities.argmax(axis=1)].T * table.unit_weights
    with np.errstate(invalid="ignore"):
        means = assigned @ probabilities / assigned.sum(axis=1, keepdims=True)
    frame = pd.DataFrame(means, labels, labels).rename_axis(index="assigned", columns="component")
    frame.attrs["title"] = "Average posterior probabilities, by the class assigned"
    frame.attrs["decimals"] = 3
    return frame


@dataclass(frozen=True)
class Assignment:
    """The n units of a fit (its rows, or their groups) with their K classes.

    Attributes:
        classes: The components' numbers, and the noise's if it holds any rows.
        method: "modal" gives a unit to its likeliest class, "proportional" to each in proportion.
        probabilities: Shape (n, K).
        assigned: Each unit's share in each class, shape (n, K).
        weights: The units' weights.
        included: Whether a unit has the values that the third step needs.
        survey: Whether the weights are a survey's.
        slopes: The derivatives (K, K, parameters) of `joint` by the mixture's parameters.
        influence: Each unit's influence (n, parameters) on those parameters.
        notes: Cautions, as sentences.
    """

    classes: list[int]
    method: str
    probabilities: np.ndarray
    assigned: np.ndarray
    weights: np.ndarray
    included: np.ndarray
    survey: bool
    slopes: np.ndarray
    influence: np.ndarray
    notes: list[str]

    @classmethod
    def of(
        cls, mixture: Mixture, data: ModelData, options: Options, method: str, included: np.ndarray
    ) -> "Assignment":
        """Assign the units of a fit, whose rows all have a positive weight."""
        check_choice("assignment", method, ASSIGNMENTS)
        if mixture.n_components < 2 or mixture.status != "ok":
            cause = (
                "has one component" if mixture.status == "ok" else f"is unsound: {mixture.status}"
            )
            raise ValueError(f"This fit {cause}. Comparing classes needs a sound fit with several.")
        table, notes = data.table, []
        probabilities, weights = unit_probabilities(mixture, table), table.unit_weights
        k = len(mixture.shares) - (mixture.has_noise and weights @ probabilities[:, -1] < 0.5)
        assigned = probabilities = probabilities[:, :k]
        if method == "modal":
            assigned = np.eye(k)[probabilities.argmax(axis=1)]
        if (entropy := relative_entropy(probabilities, weights)) < _POOR_ENTROPY:
            notes.append(
                f"The entropy is only {entropy:.2f}, so the correction is large and rests heavily "
                "on the mixture being the right model."
            )
        try:
            fit = Replicator.of(mixture, data, options)
            slopes, influence = _first_step(fit, assigned * (weights * included)[:, None])
        except TooLargeError:
            slopes, influence = np.zeros((k, k, 0)), np.zeros((len(weights), 0))
            notes.append(
                "The mixture is too large for its observed information, so the errors take its "
                "estimates as known, and are somewhat too small."
            )
        fields = (probabilities, assigned, weights, included, data.survey, slopes, influence)
        found = cls(class_labels(mixture)[:k], method, *fields, notes)
        sizes = found.joint.sum(axis=1, keepdims=True)
        if (
            np.linalg.svd(found.joint / np.maximum(sizes, 1e-300))[1][-1] < _DISTINCT
            or sizes.min() < 0.5
        ):
            raise ValueError(
                "Among the rows with values, some class is never assigned or cannot be told from "
                "another, so the errors of assignment cannot be undone. Fit fewer components"
                + ', or use assignment="proportional"' * (method == "modal")
                + "."
            )
        return found

    @property
    def counted(self) -> np.ndarray:
        """The weights of the units in the third step, and 0 for the others."""
        return self.weights * self.included

    @property
    def joint(self) -> np.ndarray:
        """The expected weight of those units by true class (down) and assigned class (across)."""
        return (self.probabilities.T * self.counted) @ self.assigned

    def covariance(self, own: np.ndarray, by_joint: np.ndarray) -> np.ndarray:
        """Return the covariance of m estimates of the third step.

        Args:
            own: Each unit's influence (n, m) on them while the mixture's parameters are held.
            by_joint: Their derivatives (m, K, K) by `joint`, which those parameters move.
        """
        through_mixture = self.influence @ np.tensordot(by_joint, self.slopes, 2).T
        total = own * self.included[:, None] + through_mixture
        return (total.T * self.weights ** (1 + self.survey)) @ total

    def describe(self) -> str:
        """Return a sentence on the assignment and on the errors."""
        how = (
            "the likeliest class"
            if self.method == "modal"
            else "all classes by their probabilities"
        )
        return (
            f"Everybody is assigned to {how}, and the entropy is "
            f"{relative_entropy(self.probabilities, self.weights):.2f}. The estimates are "
            "corrected for wrong assignments, and their standard errors also allow for the "
            "mixture having been estimated."
        )


def per_unit(values: np.ndarray, table: Table, name: str) -> np.ndarray:
    """Return each unit's values, from those of its rows (n, m), which are NaN where unknown."""
    if table.groups is None:
        return values
    by_group = pd.DataFrame(values).groupby(table.units.of_row)
    if not np.allclose(by_group.min(), by_group.max(), rtol=1e-9, atol=0, equal_nan=True):
        raise ValueError(
            f"{name} differs within a group of rows, and the class belongs to the whole group. "
            "Give each group one value, such as its first, its last or its mean."
        )
    return by_group.first().to_numpy()


def wald_test(differences: np.ndarray, covariance: np.ndarray) -> tuple[float, int, float]:
    """Return the statistic, degrees of freedom and p-value of the test that all are zero."""
    from scipy.special import chdtrc

    scale = np.sqrt(np.diag(covariance))
    if not np.isfinite(scale).all() or not (kept := scale > 0).any():
        return np.nan, 0, np.nan
    sizes, axes = np.linalg.eigh(
        covariance[np.ix_(kept, kept)] / np.outer(scale[kept], scale[kept])
    )
    along, real = (differences[kept] / scale[kept]) @ axes, sizes > 1e-10
    statistic = float(np.sum(along[real] ** 2 / sizes[real]))
    return statistic, int(real.sum()), float(chdtrc(real.sum(), statistic))


def _first_step(fit: Replicator, assigned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the `slopes` and `influence` of an `Assignment`, given its weighted shares.

    With s[i, k] the score of unit i in class k and s[i] their mean under its probabilities p,
    the derivative of p[i, k] is p[i, k] (s[i, k] - s[i]).
    """
    curvature, (n, k) = Curvature(fit, sandwich=False), assigned.shape
    require_memory(24 * n * curvature.size, "The first step's influence", "Use fewer rows.")
    scores, slopes = np.zeros((n, curvature.size)), np.zeros((k, k, curvature.size))
    probabilities = []
    for c, (places, score, own) in enumerate(islice(curvature.component_scores(fit.table), k)):
        scores[:, places] += own[:, None] * score
        slopes[c][:, places] = (assigned.T * own) @ score
        probabilities.append(own)
    slopes -= np.array([(assigned.T * own) @ scores for own in probabilities])
    sizes, axes = np.linalg.eigh(curvature.information)
    peaked = sizes > _FLAT * fit.mixture.n
    return slopes, scores @ ((axes[:, peaked] / sizes[peaked]) @ axes[:, peaked].T)
