"""The scored candidates of a discriminant analysis."""

from typing import Any, cast

import numpy as np
import pandas as pd

from mssr_stats.criteria import CRITERIA, criterion_name
from mssr_stats.mixture.candidates import score_table
from mssr_stats.mixture.data import ModelData
from mssr_stats.mixture.discriminant.candidates import PER_CLASS, Candidates
from mssr_stats.mixture.discriminant.labels import Labelled, describe_labels
from mssr_stats.mixture.discriminant.rule import Rule
from mssr_stats.mixture.families import count_parameters
from mssr_stats.mixture.options import Options
from mssr_stats.report import Section, Table
from mssr_stats.selection import Selection

CV_ERROR = "CV_ERROR"


class DiscriminantSelection(Selection[Any]):
    """The `Selection` that `select_discriminant` returns. Its one key is `model`.

    A model is a family's code, for one Gaussian a class, or "per class 1" and so on, where each
    class has the mixture that a criterion chooses on the class's own rows.

    Args:
        template: An unfitted `MixtureClassifier`, which makes the candidates into estimators.
        errors: Each candidate's cross-validated error rate, if that was asked for.

    Attributes:
        data: The rows and columns used.
        sample: Their labels.
        options: The settings that the candidates share.
        candidates: The fits, as plain arrays.
    """

    def __init__(
        self,
        template: Any,
        candidates: Candidates,
        data: ModelData,
        sample: Labelled,
        options: Options,
        criterion: str,
        call: str,
        errors: np.ndarray | None = None,
    ) -> None:
        self._template, self.candidates = template, candidates
        self.data, self.sample, self.options = data, sample, options
        table, measured = _table(candidates, sample), (CV_ERROR,) * (errors is not None)
        if errors is not None:
            table.insert(len(table.columns) - 1, CV_ERROR, errors)
        super().__init__(
            table,
            candidates.rules,
            keys=("model",),
            criteria=CRITERIA + measured,
            criterion=criterion,
            title=f"Discriminant analysis: {data.design.formula}",
            description=data.describe() + options.describe() + describe_labels(sample),
            notes=data.design.notes + _edge_notes(candidates, sample, criterion),
            call=call,
            errors=measured,
        )

    def per_class(self, criterion: str | None = None) -> Any:
        """Return the classifier made of every class's winner by a criterion, as MclustDA's is."""
        if not self.candidates.per_class:
            raise ValueError('No class has a mixture of its own here. Use method="per_class".')
        return self[self.candidates.per_class[criterion_name(criterion or self.criterion)]]

    @property
    def structures(self) -> pd.DataFrame:
        """Each class's family and number of components, in each of the "per class" models."""
        columns = {
            name: [f"{f} {k}" for f, k in zip(rule.families, rule.sizes, strict=True)]
            for name, rule in zip(self.candidates.names, self.candidates.rules, strict=True)
            if isinstance(rule, Rule) and not rule.joint
        }
        return pd.DataFrame(columns, pd.Index(self.sample.classes, name="class"))

    @property
    def class_table(self) -> pd.DataFrame:
        """A row for each class, family and number of components, scored on the class's rows."""
        grids = zip(self.sample.classes, self.candidates.grids, strict=False)
        tables = [grid.assign(**{"class": label})[["class", *grid]] for label, grid in grids]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def best_rule(self) -> Rule:
        """Return the winner as plain arrays."""
        return cast(Rule, self.candidates.rules[self._winner(None)])

    def _model(self, position: int) -> Any:
        rule = self.candidates.rules[position]
        return self._template.from_rule(rule, self.data, self.sample, self.options)

    def _winner_sections(self) -> list[Section]:
        return self.best().sections("The winning classifier")

    def _verdict(self) -> list[Any]:
        blocks, structures = super()._verdict(), self.structures
        if not all(name.startswith(PER_CLASS) for name in self.candidates.names):
            blocks.append("A family's code stands for one component a class, tied by that family.")
        if len(structures.T):
            blocks.append(Table(structures, "Each class's own family and number of components"))
        return blocks


def _table(found: Candidates, sample: Labelled) -> pd.DataFrame:
    n_classes, d = len(sample.classes), len(sample.table.steps)
    keys, n_params = [], []
    for name, rule in zip(found.names, found.rules, strict=True):
        keys.append((name, len(rule.owners) if isinstance(rule, Rule) else n_classes))
        if isinstance(rule, Rule):
            n_params.append(rule.mixture.n_params)
        else:  # with no fit, the least that it could have
            simplest = "VII" if name.startswith(PER_CLASS) else name.split()[-1]
            n_params.append(count_parameters(simplest, n_classes, d))
    mixtures = [rule if isinstance(rule, str) else rule.mixture for rule in found.rules]
    return score_table(keys, n_params, mixtures).rename(columns={"family": "model"})


def _edge_notes(found: Candidates, sample: Labelled, criterion: str) -> list[str]:
    name = found.per_class.get(criterion)
    rule = None if name is None else found.rules[found.names.index(name)]
    if not isinstance(rule, Rule):
        return []
    ends = zip(
        sample.classes, rule.sizes, [grid["n_components"] for grid in found.grids], strict=True
    )
    names = [str(label) for label, k, tried in ends if tried.min() < k == tried.max()]
    return [
        f"In {name}, the number of components is the largest tried for {', '.join(names)}. "
        "A wider range may change it."
    ] * bool(names)
