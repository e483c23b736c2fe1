"""The settings that every candidate of a grid shares, checked once."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from mssr_stats.runtime import TooLargeError

MAX_COMPONENTS = 100
MAX_VARIABLES = 200
MAX_TERMS = 500


@dataclass(frozen=True)
class Options:
    """See `MixtureModel` for their meaning. `seed` is the user's `random_state` as a number."""

    noise: bool | float = False
    prior: bool = False
    n_init: int = 8
    tol: float = 1e-6
    max_iter: int = 1000
    icomp_scale: str = "standardized"
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("icomp_scale", self.icomp_scale, ("standardized", "raw"))
        check_count("n_init", self.n_init, 1)
        check_count("max_iter", self.max_iter, 0)
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol is {self.tol!r}. Give a small number, at least 0.")
        if not (isinstance(self.noise, Real | np.bool_) and 0 <= self.noise < np.inf):
            raise ValueError(f"noise is {self.noise!r}. Give True, False or a positive volume.")
        check_choice("prior", self.prior, (False, True))

    def describe(self) -> list[str]:
        """Return a sentence on the prior, if there is one."""
        return [
            "A conjugate prior regularises the fit: the estimates are posterior modes, and the "
            "criteria use the log-likelihood at them."
        ] * bool(self.prior)


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    """Raise a ValueError unless `value` is one of `choices`."""
    if not np.isscalar(value) or value not in choices:
        raise ValueError(f"{name} is {value!r}. Use {' or '.join(map(repr, choices))}.")


def check_count(name: str, value: Any, least: int) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{name} is {value!r}. Give a whole number, at least {least}.")
    return int(value)


def check_components(value: Any) -> int:
    """Return a valid number of components."""
    if check_count("n_components", value, 1) > MAX_COMPONENTS:
        raise TooLargeError(f"n_components is {value}, over the limit of {MAX_COMPONENTS}.")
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
