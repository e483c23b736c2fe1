"""A fitted classifier as tables and sentences."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.discriminant.candidates import PER_CLASS
from mssr_stats.mixture.discriminant.error_rates import (
    confusion_block,
    confusion_table,
    error_rate,
    tally,
)
from mssr_stats.mixture.discriminant.labels import Labelled
from mssr_stats.mixture.discriminant.rule import Rule
from mssr_stats.mixture.families import INDEPENDENT, describe_family
from mssr_stats.mixture.views.shapes import shape_words
from mssr_stats.mixture.views.summaries import components, parameter_tables
from mssr_stats.report import Table


def model_name(rule: Rule) -> str:
    """Return the family that ties the classes, or "per class"."""
    name = f"{rule.mixture.shape} {rule.families[0]}".removeprefix("gaussian ")
    return name if rule.joint else PER_CLASS


def title(rule: Rule) -> str:
    """Return a heading that spells out the model."""
    if not rule.joint:
        return (
            "Discriminant analysis with a "
            + "Gaussian " * (rule.mixture.parts == (rule.mixture.gaussian,))
            + "mixture for each class"
        )
    if (family := rule.families[0]) == INDEPENDENT:
        return f"Discriminant analysis in which {describe_family(family)}"
    one = shape_words(rule.mixture)
    return f"Discriminant analysis {family} ({describe_family(family)}), one {one} a class"


def statistics(rule: Rule, data: ModelData, sample: Labelled) -> pd.DataFrame:
    """Return one row of fit statistics, with the errors on the labelled rows."""
    mixture = rule.mixture
    counts, brier = tally(rule, sample) if data.has_rows else (np.full((1, 1), np.nan), np.nan)
    row = {
        "model": model_name(rule),
        "n_components": mixture.n_components,
        "n": data.n,
        "loglik": mixture.loglik,
        "n_params": mixture.n_params,
        **mixture.criteria,
        "error": error_rate(counts),
        "brier": brier / counts.sum(),
    }
    return pd.DataFrame([row])


def class_components(rule: Rule, data: ModelData, classes: np.ndarray) -> pd.DataFrame:
    """Return a row for each component, with its class and its number within the class."""
    frame = components(rule.mixture, data)
    frame["component"] -= np.searchsorted(rule.owners, rule.owners)
    frame.insert(0, "class", classes[rule.owners])
    frame.insert(1, "family", np.array(rule.families)[rule.owners])
    return frame


def blocks(rule: Rule, data: ModelData, sample: Labelled) -> list[Any]:
    """Return the body of a summary: fit statistics, classes, confusion, parameters, cautions."""
    mixture = rule.mixture
    fit = {"n": f"{mixture.n:,.10g}", "loglik": mixture.loglik, "n_params": mixture.n_params}
    by_class = {"weight": rule.shares, "family": rule.families, "n_components": rule.sizes}
    errors = []
    if data.has_rows:
        counts, brier = tally(rule, sample)
        by_class = {"n": sample.counts, **by_class, "error": 1 - np.diag(counts) / counts.sum(1)}
        errors = [
            f"Of the labelled rows, {error_rate(counts):.2%} are misclassified, and the Brier "
            f"score is {brier / counts.sum():.4f}. The fit has seen these rows, so new ones will "
            "tend to fare worse: cross_validate() estimates by how much.",
            confusion_block(confusion_table(counts, sample.classes), "the labelled rows"),
        ]
    parts = class_components(rule, data, sample.classes)
    names = [
        f"{label}" + f" {k}" * int(rule.sizes[owner] > 1)
        for label, k, owner in zip(parts["class"], parts["component"], rule.owners, strict=True)
    ]
    cautions = []
    if mixture.floored.any():
        which = ", ".join(np.array(names)[mixture.floored])
        cautions.append(
            f"On the rounding floor: {which}. Along some direction the variance is held at the "
            "least that the recording steps can support."
        )
    if not mixture.converged:
        cautions.append(f"EM stopped at {mixture.n_iter} iterations, before it converged.")
    return [
        Table(pd.DataFrame([fit | mixture.criteria]), "Fit (smaller criteria are better)", 2),
        Table(pd.DataFrame(by_class, pd.Index(sample.classes, name="class")), "Classes"),
        *errors,
        *parameter_tables(mixture, data, names),
        cautions + data.design.notes,
    ]
