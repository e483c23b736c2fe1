"""Levels that were typed in several ways, such as "no", "No" and "NO "."""

import re
from collections.abc import Collection

import pandas as pd

from mssr_stats.formula.columns import holds_text

_MOST_LEVELS = 5000
_GENOTYPE = re.compile(r"((.)\2)+")  # in "Aa" or "AAbb" the case is the meaning
_ANSWERS = ({"y", "n"}, {"m", "f"}, {"t", "f"})  # in other single letters it may be


def respellings(column: pd.Series, levels: Collection[str] | None = None) -> dict[str, str]:
    """Return the level that each stray spelling in a column of text stands for.

    That is one of `levels` if they are known, and otherwise the commonest spelling. A pandas
    Categorical declares its levels, so it has no stray ones.

    >>> respellings(pd.Series(["no", "yes", "No ", "no", "AA", "Aa", "mW", "MW"]))
    {'No ': 'no'}
    """
    if isinstance(column.dtype, pd.CategoricalDtype) or not holds_text(column):
        return {}
    counts = column.value_counts()
    if len(counts) > _MOST_LEVELS:
        return {}
    typed = sorted((text for text in counts.index if isinstance(text, str)), reverse=True)
    typed = counts[typed].sort_values(ascending=False, kind="stable").index.tolist()
    usual = typed if levels is None else list(levels)
    answers = {text.strip().casefold() for text in usual} - {""} in _ANSWERS
    level_of = {_key(text, answers): text for text in reversed(usual)}
    found = {text: level_of.get(_key(text, answers), text) for text in typed}
    kept = () if levels is None else set(levels)
    return {text: level for text, level in found.items() if text != level and text not in kept}


def _key(text: str, answers: bool) -> str:
    """Return what the spellings of one level share."""
    text = text.strip()
    folded = text.casefold()
    if text not in (text.lower(), text.upper(), text.title(), text.capitalize()):
        return text
    return text if _GENOTYPE.fullmatch(folded) or (len(text) == 1 and not answers) else folded
