"""Hand draws to ArviZ, in the container of whichever version is installed."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

_WITHOUT_DRAWS = ("observed_data", "constant_data")


def to_arviz(
    groups: Mapping[str, Mapping[str, ArrayLike]],
    dims: Mapping[str, Sequence[str]],
    coords: Mapping[str, ArrayLike] | None = None,
    aliases: Mapping[str, str] | None = None,
) -> Any:
    """Return an `InferenceData` under ArviZ 0.x, and an `xarray.DataTree` under 1.x.

    `groups` maps ArviZ's group names to arrays by variable. Their first two axes are chain and
    draw, except in ``observed_data`` and ``constant_data``. `dims` names each variable's other
    axes, and `coords` labels them. `aliases` gives a dimension a second name to select by; ArviZ
    1.x keeps "variable" for itself, so that can only be an alias. The datasets are built here
    because `arviz.from_dict` reads the same arguments differently in the two versions.

    >>> data = to_arviz({"posterior": {"mean": [[[0.0, 1.0]] * 50]}}, {"mean": ["component"]})
    >>> dict(data.posterior.sizes)
    {'chain': 1, 'draw': 50, 'component': 2}
    """
    import arviz
    import xarray

    datasets = {}
    for group, variables in groups.items():
        leading = () if group in _WITHOUT_DRAWS else ("chain", "draw")
        dataset = xarray.Dataset(
            {name: ((*leading, *dims.get(name, ())), values) for name, values in variables.items()},
            attrs={"inference_library": "mssr-stats"},
        )
        labels = {dim: (coords or {}).get(str(dim), range(n)) for dim, n in dataset.sizes.items()}
        dataset = dataset.assign_coords(labels)
        for dim, alias in (aliases or {}).items():
            if dim in labels:
                dataset = dataset.assign_coords({alias: (dim, labels[dim])}).set_xindex(alias)
        datasets[group] = dataset
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)  # type: ignore[arg-type]
    return xarray.DataTree.from_dict(datasets)
