"""What a summary says of components that are not plain Gaussians."""

from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.mixture.engine.tails import MOST_DOF
from mssr_stats.mixture.fitted import Mixture
from mssr_stats.mixture.parts.power import Power
from mssr_stats.report import Table

_MOST_LISTED = 40
_WORDS = {"gaussian": "Gaussian", "t": "t", "power": "power-transformed Gaussian"}


def shape_words(mixture: Mixture) -> str:
    """Spell out the components' shape, such as "power-transformed t"."""
    words = _WORDS.get(mixture.shape, "power-transformed t")
    return words if mixture.n_factors is None else f"{mixture.n_factors}-factor {words}"


def variant_name(mixture_shape: str, n_factors: int | None, family: str) -> str:
    """Name a family with its shape and its factors, such as "power-t 2-factor EV"."""
    factors = [f"{n_factors}-factor"] * (n_factors is not None)
    return " ".join([mixture_shape.replace("gaussian", "Gaussian"), *factors, family])


def power_table(mixture: Mixture, names: list[str]) -> pd.DataFrame | None:
    """Return each variable's power and the origin that it is measured from, if it has them."""
    if not isinstance(part := mixture.gaussian, Power):
        return None
    columns = {
        "power": mixture.estimates[0]["power"][0],
        "origin": part.transform.origin,
        "long_tail": np.where(part.transform.unit > 0, "right", "left"),
    }
    return pd.DataFrame(columns, pd.Index(names, name="variable"))


def shape_blocks(mixture: Mixture, names: list[str]) -> list[Any]:
    """Return a sentence on the tails, and the powers with a sentence on what they mean."""
    blocks: list[Any] = []
    if mixture.dof >= MOST_DOF and np.isfinite(mixture.dof):
        blocks.append("The tails are no heavier than a Gaussian's, so t components gain nothing.")
    elif np.isfinite(mixture.dof):
        blocks.append(
            f"The components are t distributions with {mixture.dof:.3g} degrees of freedom. Their "
            "scales are smaller than their standard deviations."
        )
    if (powers := power_table(mixture, names)) is not None:
        some = f" The first {_MOST_LISTED} are shown." * (len(powers) > _MOST_LISTED)
        blocks += [
            "The estimates are on the transformed scale, which keeps each variable's units near "
            "the middle of its values. profiles() gives them on the scale of the data.",
            Table(
                powers.head(_MOST_LISTED),
                "Powers of the distance from the origin (1 changes nothing; 0 is the log)." + some,
            ),
        ]
    return blocks
