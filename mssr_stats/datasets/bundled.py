"""The data sets that ship with the package."""

import pandas as pd

from mssr_stats.datasets.folder import data_folder

_FACTORS = {  # each data set, with the columns that are factors in R
    "betablocker": ["Treatment"],
    "biochemists": ["fem", "mar"],
    "birthwt": ["race"],
    "carcinoma": [],
    "cement": [],
    "cheating": [],
    "election": [
        trait + candidate
        for candidate in "GB"
        for trait in ("MORAL", "CARES", "KNOW", "LEAD", "DISHON", "INTEL")
    ],
    "epilepsy": ["trt"],
    "faithful": [],
    "iris": ["Species"],
    "jura": ["Landuse", "Rock"],
    "meuse": ["ffreq", "soil", "lime", "landuse"],
    "meuse_grid": ["soil", "ffreq"],
    "npreg": ["class", "id1", "id2"],
    "penguins": ["species", "island", "sex"],
    "pm10": ["station"],
    "uscrime": [],
    "values": [],
}


def names() -> list[str]:
    """Return the names that `load` accepts.

    >>> "faithful" in names()
    True
    """
    return list(_FACTORS)


def load(name: str) -> pd.DataFrame:
    """Return a bundled data set, with labels and class codes as categorical columns.

    >>> load("faithful").head(2)
       eruptions  waiting
    0        3.6       79
    1        1.8       54
    """
    if name not in _FACTORS:
        raise ValueError(f"There is no data set {name!r}. Choose from {', '.join(_FACTORS)}.")
    table = pd.read_csv(data_folder() / f"{name}.csv")
    return table.astype(dict.fromkeys(_FACTORS[name], "category"))
