"""Pickle every kind of model with release 0.1.0, beside what it answered.

Run it with that release on the path: `python make_pickles.py FOLDER`. The folder's `models.zip`
then holds NAME.pkl for each model, and NAME.json with its answers.
"""

import json
import pickle
import sys
import warnings
import zipfile
from pathlib import Path

from stored_cases import CASES, answers

import mssr_stats as ms

if __name__ == "__main__":
    assert ms.__version__ == "0.1.0"
    warnings.simplefilter("ignore")
    with zipfile.ZipFile(Path(sys.argv[1]) / "models.zip", "w", zipfile.ZIP_LZMA) as archive:
        for number, (name, case) in enumerate(CASES.items()):
            model, data = case.fitted()
            archive.writestr(f"{name}.pkl", pickle.dumps(model, protocol=2 + number % 4))
            archive.writestr(f"{name}.json", json.dumps(answers(model, data)))
