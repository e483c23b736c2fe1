"""Models open from joblib's files, from containers and, if trusted, from any other object."""

import gzip
import json
import os
import pickle
import zipfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from stored_cases import CASES, assert_answers, flowers, numbers

import mssr_stats as ms

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*rows .* are dropped"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """The folder of the files that `make_collections.py` wrote with release 0.1.0."""
    pytest.importorskip("pyarrow")  # pandas held their text in Arrow's arrays
    folder = tmp_path_factory.mktemp("old")
    with zipfile.ZipFile(Path(__file__).parent / "stored" / "collections.zip") as archive:
        archive.extractall(folder)
    return folder


def said(old, name):
    return json.loads((old / "answers.json").read_text())[name]


def assert_whole(model, name, old):
    assert_answers(model, CASES[name].data(), said(old, name))


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize(
    "file",
    [
        *(f"{name}.joblib" for name in ("factors", "per_class", "index_objects", "index_zoned")),
        *(f"array.{way}" for way in ("joblib", "zlib", "gzip", "bz2", "lzma", "xz")),
    ],
)
def test_an_old_joblib_file_opens_whole(file, trusted, old):
    assert_whole(ms.load(old / file, trusted=trusted), file.partition(".")[0], old)


def test_old_containers_open_with_all_that_they_hold(old):
    listed, in_turn = ms.load(old / "list.pkl"), ms.load(old / "in_turn.pkl")
    named, series = ms.load(old / "dict.joblib"), ms.load(old / "series.joblib")
    assert listed[0] is listed[2] and named["fit"][1] == 0.5
    pd.testing.assert_frame_equal(named["rows"], flowers())
    grouped = ms.load(old / "grouped.pkl")
    for model in (listed[0], in_turn[0], named["fit"][0], series["a"], grouped["a"][0]):
        assert_whole(model, "array", old)
    for model in (listed[1], in_turn[1], named[2], series["b"]):
        assert_whole(model, "factors", old)


@pytest.mark.parametrize("file", ["pipeline.joblib", "search.pkl", "tuned.joblib"])
def test_an_old_pipeline_or_search_opens_only_if_trusted(file, old, tmp_path):
    with pytest.raises(ValueError, match=r"names sklearn\..*trusted=True"):
        ms.load(old / file)
    opened, expected = ms.load(old / file, trusted=True), said(old, file.partition(".")[0])
    joblib.dump(opened, tmp_path / file)
    for fitted in (opened, joblib.load(tmp_path / file), ms.load(tmp_path / file, trusted=True)):
        np.testing.assert_allclose(fitted.predict_proba(numbers()), expected, atol=1e-9)


def test_an_old_search_has_its_rows_and_runs_again(old):
    search = ms.load(old / "search.pkl", trusted=True)
    assert len(search.best_estimator_.labels_) == len(numbers())
    assert clone(search).fit(numbers()).best_params_ == search.best_params_


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("file", ["selection.pkl", "inner.pkl"])
def test_an_old_object_that_is_no_model_is_refused_and_never_returned_hollow(file, trusted, old):
    with pytest.raises(ValueError, match="only models carry over"):
        ms.load(old / file, trusted=trusted)


def test_new_joblib_files_and_selections_open(tmp_path):
    selection = ms.select_mixture("~ .", numbers(), [2], "VVV")
    cells = np.asfortranarray(np.arange(6.0).reshape(2, 3))
    joblib.dump([selection.best(), cells, np.empty((0, 2)), np.array(7)], tmp_path / "model.gz")
    model, *arrays = ms.load(tmp_path / "model.gz")
    assert model.augment().equals(selection.best().augment())
    assert [array.tolist() for array in arrays] == [cells.tolist(), [], 7]
    joblib.dump(selection, tmp_path / "selection.joblib")
    assert ms.load(tmp_path / "selection.joblib", trusted=True).table.equals(selection.table)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("compress", [0, 3])
def test_code_in_an_array_of_objects_runs_only_if_trusted(compress, tmp_path, monkeypatch):
    path, made, built = tmp_path / "file.joblib", tmp_path / "made", []
    joblib.dump([ms.MixtureModel(), np.ones(3), np.array([MakesFolder(made)])], path, compress)
    monkeypatch.setattr(ms.MixtureModel, "_from_state", built.append)
    with pytest.raises(ValueError, match=r"names \w+\.mkdir, which no model holds"):
        ms.load(path)
    assert not made.exists() and not built
    ms.load(path, trusted=True)
    assert made.exists() and built


def test_a_trusted_file_names_what_it_lacks(tmp_path, monkeypatch):
    (tmp_path / "file.pkl").write_bytes(pickle.dumps([ms.MixtureModel(), MakesFolder]))
    monkeypatch.delitem(globals(), "MakesFolder")
    with pytest.raises(ValueError, match="MakesFolder, which is not to be found here"):
        ms.load(tmp_path / "file.pkl", trusted=True)


@pytest.mark.parametrize("file", ["array.joblib", "array.zlib", "array.xz", "series.joblib"])
def test_a_joblib_file_that_is_cut_anywhere_is_named(file, old, tmp_path):
    content = (old / file).read_bytes()
    for size in np.linspace(8, len(content) - 1, 12, dtype=int):
        (tmp_path / file).write_bytes(content[:size])
        with pytest.raises(ValueError, match="cut short"):
            ms.load(tmp_path / file)


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("content", [b"x,y\n1,2\n", gzip.compress(b"x,y\n1,2\n", mtime=0)])
def test_a_table_is_not_taken_for_a_compressed_model(content, trusted, tmp_path):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(ValueError, match="is not a model of mssr-stats"):
        ms.load(tmp_path / "table", trusted=trusted)


def test_a_newer_format_is_named_even_if_its_arrays_lie_elsewhere(tmp_path):
    document = {"format": "mssr-stats model", "version": 99, "state": {"$": "array", "of": 3}}
    with zipfile.ZipFile(tmp_path / "model.mssr", "w") as archive:
        archive.writestr("model.json", json.dumps(document))
    with pytest.raises(ValueError, match="format version 99, which is newer"):
        ms.load(tmp_path / "model.mssr")
