"""Checks of the arguments that many functions take. Each error names the argument."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise a ValueError unless `value` is one of `choices`."""
    if not (value is None or np.isscalar(value)) or value not in choices:
        raise ValueError(f"{name} is {value!r}. Use {' or '.join(map(repr, choices))}.")


def check_count(name: str, value: Any, least: int) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} is {value!r}. Give a whole number, at least {least}.")
    return int(value)


def check_level(level: Any, usual: float = 0.95) -> float:
    """Return a probability strictly between 0 and 1."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level is {level!r}. Give a number between 0 and 1, such as {usual}.")
    return float(level)


def seed_of(random_state: Any) -> int:
    """Return a seed for a number, a NumPy generator, or None (a fresh one)."""
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return check_count("random_state", random_state, 0)
