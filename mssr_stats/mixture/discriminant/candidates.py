"""Which classifiers to try, and their fits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.arguments import check_choice
from mssr_stats.criteria import CRITERIA
from mssr_stats.formula.columns import listing
from mssr_stats.mixture.candidates import component_range
from mssr_stats.mixture.discriminant.joint import fit_joint
from mssr_stats.mixture.discriminant.labels import Labelled
from mssr_stats.mixture.discriminant.per_class import class_grids, combinations
from mssr_stats.mixture.discriminant.rule import Rule
from mssr_stats.mixture.families import family_names, simplest
from mssr_stats.mixture.options import Options

METHODS = ("auto", "joint", "per_class")
PER_CLASS = "per class"
SIZES: tuple[int, ...] = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class Plan:
    """The families to try with one component a class in each shape, and each class's grid."""

    joint: Sequence[str]
    sizes: Sequence[Sequence[int]] = ()
    families: Sequence[Sequence[str]] = ()
    shapes: Sequence[str] = ("gaussian",)

    @classmethod
    def of(
        cls, sample: Labelled, n_components: Any, families: Any, method: str, *shapes: str
    ) -> "Plan":
        """Return the plan that the arguments of `select_discriminant` ask for."""
        check_choice("method", method, METHODS)
        d = sample.table.n_gaussian
        sizes = _by_class("n_components", n_components, sample, component_range)
        names = _by_class("families", families, sample, lambda given, _: family_names(given, d))
        alike = not isinstance(n_components, Mapping) and not isinstance(families, Mapping)
        joint = alike and all(1 in own for own in sizes)
        if shapes := tuple(shape for shape in shapes if shape != "gaussian" or len(shapes) > 1):
            if method == "per_class" or not joint:
                raise ValueError(
                    "A shape other than the Gaussian has one component a class, all of one "
                    "family. Leave out n_components and `method`, and give one list of families."
                )
            gaussian = "gaussian" in shapes and cls.of(sample, n_components, families, method)
            return replace(gaussian or cls(names[0]), shapes=shapes)
        if method == "joint" and not joint:
            raise ValueError(
                'method="joint" fits one Gaussian a class, all of one family. Leave n_components '
                'out and give one list of families, or use method="per_class".'
            )
        if method == "joint" or (method == "auto" and joint and max(map(max, sizes)) == 1):
            return cls(names[0])
        return cls(names[0] if joint and method == "auto" else (), sizes, names)

    @classmethod
    def fixed(cls, rule: Rule) -> "Plan":
        """Return the plan that fits only this rule's structure."""
        if rule.joint:
            return cls(rule.families[:1], shapes=[rule.mixture.shape])
        return cls((), [[int(k)] for k in rule.sizes], [[family] for family in rule.families])

    @property
    def is_fixed(self) -> bool:
        """Whether there is only one candidate."""
        grids = [len(k) * len(names) for k, names in zip(self.sizes, self.families, strict=True)]
        return len(self.joint) * len(self.shapes) + max(grids, default=0) == 1


@dataclass(frozen=True)
class Candidates:
    """The fitted classifiers of a plan.

    Attributes:
        names: A family's code, after any shape but the Gaussian, or
            "per class 1" and so on, by rising number of parameters.
        rules: Each one's fit, or why it has none.
        per_class: For each criterion, the name of the one made of every class's winner by it.
        grids: Each class's own table of candidates.
    """

    names: list[str]
    rules: list[Rule | str]
    per_class: dict[str, str]
    grids: list[pd.DataFrame]

    def to_state(self) -> dict[str, Any]:
        """Return the fields as plain values."""
        return vars(self) | {
            "rules": [r if isinstance(r, str) else r.to_state() for r in self.rules]
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Candidates":
        """Restore what `to_state` returned."""
        rules = [r if isinstance(r, str) else Rule.from_state(r) for r in state["rules"]]
        return cls(**dict[str, Any](state, rules=rules))


def fit_candidates(
    sample: Labelled, plan: Plan, options: Options, n_jobs: int | None = 1
) -> Candidates:
    """Fit every classifier of a plan.

    With rows that have no label each class is searched twice: on its labelled rows, and then with
    those that the best classifier so far gives to it.
    """
    rules: list[Rule | str] = []
    for shape in plan.shapes if plan.joint else ():
        rules += fit_joint(sample, plan.joint, replace(options, shape=shape), n_jobs)
    joint = [
        f"{s} {family}".removeprefix("gaussian ") for s in plan.shapes for family in plan.joint
    ]
    if not plan.sizes:
        return Candidates(joint, rules, {}, [])
    options = replace(options, shape="gaussian")
    grids = class_grids(sample, plan.sizes, plan.families, options, n_jobs)
    chosen = combinations(sample, grids)
    guide = min([*rules, *chosen], key=rank)
    if len(sample.free) and isinstance(guide, Rule):
        grids = class_grids(sample, plan.sizes, plan.families, options, n_jobs, guide)
        pairs = zip(CRITERIA, chosen, combinations(sample, grids), strict=True)
        chosen = [min(a, b, key=lambda rule: rank(rule, name)) for name, a, b in pairs]
    plain = rules[: len(plan.joint)]
    sound = [rule for rule in plain if isinstance(rule, Rule) and rule.mixture.status == "ok"]
    names = {_structure(rule): rule.families[0] for rule in sound}
    listed = list(joint)
    for rule in sorted(chosen, key=lambda rule: (_n_params(rule), rank(rule))):
        if _structure(rule) not in names:
            listed.append(f"{PER_CLASS} {len(listed) - len(joint) + 1}")
            names[_structure(rule)] = listed[-1]
            rules.append(rule)
    return Candidates(
        listed,
        rules,
        {name: names[_structure(rule)] for name, rule in zip(CRITERIA, chosen, strict=True)},
        [grid.table for grid in grids],
    )


def rank(rule: Rule | str, criterion: str = "SBC") -> tuple[int, float]:
    """Order sound fits by a criterion, ahead of the unsound and of those that failed."""
    if isinstance(rule, str):
        return 2, 0.0
    return int(rule.mixture.status != "ok"), rule.mixture.criteria[criterion]


def _n_params(rule: Rule | str) -> float:
    return np.inf if isinstance(rule, str) else rule.mixture.n_params


def _structure(rule: Rule | str) -> Any:
    """Return what two spellings of one model share: VVV is also one EEE component a class."""
    if isinstance(rule, str):
        return rule
    if rule.joint and "E" in rule.families[0]:
        return rule.families[0], None
    return tuple((simplest(f, k), k) for f, k in zip(rule.families, rule.sizes, strict=True))


def _by_class(
    name: str, given: Any, sample: Labelled, read: Callable[[Any, float], Any]
) -> list[Any]:
    """Read one value for all classes, or a mapping with one for each."""
    if not isinstance(given, Mapping):
        given = dict.fromkeys(sample.classes, list(given) if hasattr(given, "__next__") else given)
    if absent := [label for label in sample.classes if label not in given]:
        raise ValueError(f"{name} has no entry for class {listing(absent)}. Give one for each.")
    return [read(given[c], n) for c, n in zip(sample.classes, sample.counts, strict=True)]
