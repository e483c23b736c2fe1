"""The files of format 1 keep opening, with the predictions that they gave when written."""

import pickle

import pandas as pd
import pytest
from make_format_1 import FOLDER, MODELS, predictions

import mssr_stats as ms

OPENERS = {
    "saved": lambda name: ms.load(FOLDER / f"{name}.mssr"),
    "pickled": lambda name: ms.load(FOLDER / f"{name}.pkl"),
    "unpickled": lambda name: pickle.loads((FOLDER / f"{name}.pkl").read_bytes()),
}


@pytest.mark.parametrize("way", OPENERS)
@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_predicts_as_it_did(name, way):
    model, expected = OPENERS[way](name), pd.read_csv(FOLDER / f"{name}.csv")
    found = predictions(name, model)[expected.columns].reset_index(drop=True)
    found = found.set_axis(expected.columns, axis=1)
    pd.testing.assert_frame_equal(found.astype(expected.dtypes), expected, rtol=1e-8, atol=1e-12)
    assert ("subsets" if name == "average" else "rows") in model.summary()


@pytest.mark.parametrize("name", ["mixture", "regression", "mixing", "classifier"])
def test_a_pickle_has_its_rows_and_a_saved_model_takes_them_back(name):
    given = OPENERS["saved"](name).with_data(MODELS[name].data())
    pd.testing.assert_frame_equal(given.augment(), OPENERS["pickled"](name).augment())
