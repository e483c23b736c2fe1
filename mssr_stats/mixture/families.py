"""The 14 covariance families.

A covariance is volume x orientation x shape x orientation'. A family's three letters say whether
volume, shape and orientation are Equal in all components, Vary, or are the Identity.
"""

from collections.abc import Iterable
from functools import cache

FAMILIES = (
    *("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE"),
    *("VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"),
)
UNIVARIATE = ("E", "V")
FACTOR_FAMILIES = ("EE", "EV", "VE", "VV")
"""With factors, whether the loadings and the noise are Equal in all components or Vary."""

INDEPENDENT = "independent"
"""Stands for the family where no column is Gaussian, so that there is no covariance."""

CLOSED_FORM = ("EII", "VII", "EEI", "EVI", "VVI", "EEE", "EEV", "EVV", "VVV")
"""The nine families whose M-step needs no iteration."""

IDENTITY, EQUAL, VARIES = 0, 1, 2
_SCALE_FREE = frozenset({"E", "V", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV"})


@cache
def rules(family: str) -> tuple[int, int, int]:
    """Return the rules for volume, shape and orientation, as kernels take them."""
    letters = "III" if family == INDEPENDENT else family.ljust(3, "I")
    volume, shape, orientation = ("IEV".index(letter) for letter in letters)
    return volume, shape, orientation


def scale_free(family: str) -> bool:
    """Whether the family stays the same model when one variable changes its units."""
    return family in _SCALE_FREE or family in FACTOR_FAMILIES


def absorbs_scaling(family: str) -> tuple[bool, bool]:
    """Whether a component may stretch apart from the others: as a whole, and along one variable."""
    return family[0] == "V", family in ("V", "VV", "EVI", "VVI", "EVV", "VVV")


def simplest(family: str, n_components: int) -> str:
    """Return the first family that is the same model: with one component, nothing can vary.

    >>> simplest("VEV", 1)
    'EEE'
    """
    return family.replace("V", "E") if n_components == 1 else family


def family_names(families: str | Iterable[str] | None, n_variables: int) -> tuple[str, ...]:
    """Return the user's families in capitals, or all of them for None.

    With one variable a three-letter name means its first letter.
    """
    if n_variables == 0:
        return (INDEPENDENT,)
    if families is None:
        return UNIVARIATE if n_variables == 1 else FAMILIES
    names = [str(name).upper() for name in ([families] if isinstance(families, str) else families)]
    offered = FAMILIES + UNIVARIATE if n_variables == 1 else FAMILIES
    unknown = [name for name in names if name not in offered]
    if unknown or not names:
        problem = f"There is no family {unknown[0]!r}" if unknown else "No family is given"
        listed = ", ".join(UNIVARIATE if n_variables == 1 else FAMILIES)
        raise ValueError(f"{problem} for {n_variables} variable(s). Choose from {listed}.")
    return tuple(dict.fromkeys(name[0] if n_variables == 1 else name for name in names))


def factor_family_names(families: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return the user's families of factor covariances. The default "VVV" stands for "VV"."""
    given = [families] if isinstance(families, str) else families or FACTOR_FAMILIES
    names = [str(name).upper().replace("VVV", "VV") for name in given]
    for name in set(names) - set(FACTOR_FAMILIES):
        listed = ", ".join(FACTOR_FAMILIES)
        raise ValueError(f"There is no family {name!r} with factors. Choose from {listed}.")
    return tuple(dict.fromkeys(names))


@cache
def count_parameters(family: str, n_components: int, n_variables: int, n_terms: int = 1) -> int:
    """Return the free weights, means (or `n_terms` coefficients a response) and covariances.

    >>> count_parameters("VVV", 4, 2)
    23
    """
    k, d = n_components, n_variables
    volume, shape, orientation = ((0, 1, k)[rule] for rule in rules(family))
    return k - 1 + k * d * n_terms + volume + shape * (d - 1) + orientation * d * (d - 1) // 2


@cache
def rows_needed(family: str, n_components: int, n_variables: int, n_terms: int = 1) -> int:
    """Return the fewest rows from which the family's covariances can be estimated."""
    volume, shape, orientation = rules(simplest(family, n_components))
    own = n_variables if orientation == VARIES else int(VARIES in (volume, shape))
    shared = 1 if orientation == IDENTITY else n_variables
    return n_components * n_terms + max(n_components * own, shared)


def describe_family(family: str) -> str:
    """Spell a family's code out.

    >>> describe_family("VEI")
    'diagonal; equal shape; varying volume'
    """
    if family.islower() and family != INDEPENDENT:  # a regression's distribution
        return family.replace("_", " ")
    if family == INDEPENDENT:
        return "the columns are independent within a component"
    if family in FACTOR_FAMILIES:
        loadings, noise = ("equal" if letter == "E" else "varying" for letter in family)
        return f"{loadings} loadings; {noise} noise"
    if len(family) == 1:
        return "equal variance" if family == "E" else "varying variance"
    kind = "spherical" if family[1] == "I" else "diagonal" if family[2] == "I" else "ellipsoidal"
    parts = [kind]
    for letter, word in (("E", "equal"), ("V", "varying")):
        aspects = zip(("volume", "shape", "orientation"), family, strict=True)
        if names := [name for name, rule in aspects if rule == letter]:
            parts.append(f"{word} {', '.join(names[:-1])}{' and ' * (len(names) > 1)}{names[-1]}")
    return "; ".join(parts)
