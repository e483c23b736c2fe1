"""Store a model of each kind in format 1, beside what it predicted.

`python make_format_1.py [NAME ...]` writes NAME.mssr, NAME.pkl and NAME.csv to `stored/format_1`,
for the models named or else for all. A new kind of model adds a line to `MODELS`.
"""

import pickle
import sys
from pathlib import Path

from stored_cases import CASES, Case

import mssr_stats as ms

FOLDER = Path(__file__).parent / "stored" / "format_1"


def zinc(data):
    return ms.kriging("log(zinc) ~ sqrt(dist)", data, coords=("x", "y"), model=["Exponential"])


def low_weights(data):
    return ms.select_regression("low ~ log(lwt) + race * smoke", data, criterion="AIC").average()


def skewed_factors(data):
    return ms.MixtureModel(2, "EV", formula="~ .", shape="power-t", factors=1).fit(data)


def visits(data):
    formula = "count(y) ~ offset(log(base)) | subject"
    return ms.MixtureModel(2, formula=formula, shared="~ period").fit(data)


def every_kind(data):
    formula = "~ count(art) + fem + ordered(kid5) + censored(phd, above=4.5) + log1p(ment)"
    return ms.MixtureModel(2, "EEE", formula=formula).fit(data)


MODELS = {
    "groups": Case(lambda data: ms.cluster("~ .", data), lambda: ms.datasets.load("faithful")),
    "shapes": Case(skewed_factors, lambda: ms.datasets.load("iris")),
    "average": Case(low_weights, lambda: ms.datasets.load("birthwt")),
    "mixture": CASES["noise_and_gaps"],
    "regression": CASES["transforms"],
    "mixing": CASES["mixing"],
    "classifier": CASES["per_class"],
    "kinds": Case(every_kind, lambda: ms.datasets.load("biochemists").iloc[::4]),
    "visits": Case(visits, lambda: ms.datasets.load("epilepsy")),
    "kriging": Case(zinc, lambda: ms.datasets.load("meuse").iloc[::3]),
}


def predictions(name, model):
    """Return the columns that a model adds to a dozen rows."""
    if name == "kriging":
        return model.predict(ms.datasets.load("meuse_grid").iloc[::260])
    rows = MODELS[name].data().iloc[3::5].head(12)
    return model.augment(rows).drop(columns=rows.columns)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or MODELS:
        model, _ = MODELS[name].fitted()
        model.save(FOLDER / f"{name}.mssr")
        (FOLDER / f"{name}.pkl").write_bytes(pickle.dumps(model, protocol=5))
        predictions(name, model).to_csv(FOLDER / f"{name}.csv", index=False)
