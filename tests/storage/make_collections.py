"""Store models with release 0.1.0 as scikit-learn's users do: by joblib, and inside other objects.

Run it with that release on the path: `python make_collections.py FOLDER`. The folder's
`collections.zip` then holds the files, and `answers.json` what their models said.
"""

import collections
import functools
import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from stored_cases import CASES, LONG, answers, flowers, numbers

import mssr_stats as ms


def dumped(value, compress=0):
    file = io.BytesIO()
    joblib.dump(value, file, compress)
    return file.getvalue()


def files():
    names = ("array", "factors", "per_class", "index_objects", "index_zoned")
    models = {name: CASES[name].fitted()[0] for name in names}
    said = {name: answers(model, CASES[name].data()) for name, model in models.items()}
    array, factors = models["array"], models["factors"]

    rounded = FunctionTransformer(functools.partial(np.round, decimals=1))
    pipeline = make_pipeline(rounded, StandardScaler(), ms.MixtureModel(2)).fit(numbers())
    search = GridSearchCV(ms.MixtureModel(), {"n_components": [1, 2]}, cv=2).fit(numbers())
    steps = make_pipeline(StandardScaler(), ms.MixtureClassifier(1))
    tuned = GridSearchCV(steps, {"mixtureclassifier__families": ["EEI", "VVV"]}, cv=2)
    tuned.fit(numbers(), np.where(LONG, "long", "short"))
    for name, fitted in {"pipeline": pipeline, "search": search, "tuned": tuned}.items():
        said[name] = fitted.predict_proba(numbers()).tolist()

    return {
        **{f"{name}.joblib": dumped(model) for name, model in models.items()},
        **{f"array.{way}": dumped(array, way) for way in ("zlib", "gzip", "bz2", "lzma", "xz")},
        "list.pkl": pickle.dumps([array, factors, array], protocol=0),
        "in_turn.pkl": pickle.dumps(array) + pickle.dumps(factors),
        "dict.joblib": dumped({"fit": (array, 0.5), "rows": flowers(), 2: factors}, 3),
        "grouped.pkl": pickle.dumps(collections.defaultdict(list, a=[array])),
        "series.joblib": dumped(pd.Series({"a": array, "b": factors})),
        "pipeline.joblib": dumped(pipeline, 3),
        "search.pkl": pickle.dumps(search),
        "tuned.joblib": dumped(tuned),
        "selection.pkl": pickle.dumps(ms.select_mixture("~ .", numbers(), [1], "VVV")),
        "inner.pkl": pickle.dumps([array, array.mixture_]),
        "answers.json": json.dumps(said),
    }


if __name__ == "__main__":
    assert ms.__version__ == "0.1.0"
    with zipfile.ZipFile(Path(sys.argv[1]) / "collections.zip", "w", zipfile.ZIP_LZMA) as archive:
        for name, content in files().items():
            archive.writestr(name, content)
