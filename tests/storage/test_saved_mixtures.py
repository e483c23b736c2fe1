"""Mixtures and classifiers survive `save`, `pickle` and the pickles of release 0.1.0."""

import copy
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stored_cases import CASES, LONG, assert_answers, flowers, geyser, numbers

import mssr_stats as ms

STORED = Path(__file__).parent / "stored"
FITTED = [name for name in CASES if not name.startswith(("unfitted", "index_"))]

pytestmark = pytest.mark.filterwarnings("ignore:.*rows .* are dropped")


def old_model(name, folder):
    with zipfile.ZipFile(STORED / "models.zip") as archive:
        if "arrow" in name or b"pyarrow" in archive.read(f"{name}.pkl"):
            pytest.importorskip("pyarrow")
        expected = json.loads(archive.read(f"{name}.json"))
        return ms.load(archive.extract(f"{name}.pkl", folder)), expected


def reloaded(model, folder):
    return ms.load(model.save(folder / "model.mssr"))


@pytest.mark.parametrize("path", sorted(STORED.glob("*.pkl")), ids=lambda path: path.stem)
def test_a_users_pickle_opens_whole(path, tmp_path):
    model, rows = ms.load(path), pd.read_csv(path.with_suffix(".csv"))
    expected = rows.pop("expected")
    rows = rows.to_numpy() if model.formula is None else rows
    if path.stem == "classifier":
        np.testing.assert_allclose(model.predict_proba(rows).iloc[:, 1], expected, atol=1e-12)
        further = model.cross_validate(3)
    else:
        np.testing.assert_allclose(model.score_samples(rows), expected, rtol=1e-12)
        further = model.bootstrap(24)
    page = model.report(tmp_path / "page.html", include=further).read_text()
    assert "data:image/png" in page and "rows are used" in model.summary()


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_old_model_keeps_its_answers_through_a_new_pickle(name, tmp_path):
    model, expected = old_model(name, tmp_path)
    assert_answers(model, CASES[name].data(), expected)
    (tmp_path / "new.pkl").write_bytes(pickle.dumps(model))
    assert_answers(ms.load(tmp_path / "new.pkl"), CASES[name].data(), expected)


@pytest.mark.parametrize("name", FITTED)
def test_a_saved_model_predicts_alike_and_takes_its_rows_back(name, tmp_path):
    model, data = CASES[name].fitted()
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(data), model.predict_proba(data))
    assert str(loaded.predict(data)) == str(model.predict(data))
    assert loaded.tidy().equals(model.tidy()) and "rows are used" in loaded.summary()
    given = {"sample_weight": 1 + LONG} if name == "frame" else {}
    if name.endswith("_labels") and name != "init_labels":
        given = {"y": np.where(np.arange(60) % 7, LONG, -1) if name == "whole_labels" else LONG}
    whole = loaded.with_data(data, **given)
    assert str(whole.summary()) == str(model.summary())
    np.testing.assert_allclose(whole.augment()[".uncertainty"], model.augment()[".uncertainty"])


def test_a_saved_model_predicts_alike_in_a_new_process(tmp_path):
    model, data = CASES["transforms"].fitted()
    data.to_pickle(tmp_path / "rows.pkl")
    model.save(tmp_path / "model.mssr")
    code = "import mssr_stats as ms, pandas as pd\n"
    code += "print(ms.load('model.mssr').score_samples(pd.read_pickle('rows.pkl')).tolist())"
    shown = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert json.loads(shown) == model.score_samples(data).tolist()


@pytest.mark.parametrize("classifies", [False, True])
def test_a_saved_model_holds_no_rows_labels_or_index(classifies, tmp_path):
    rng, n = np.random.default_rng(0), 5000
    long = rng.random(n) < 0.5
    columns = {"y": rng.normal(4.0 * long), "x": rng.normal(size=n), "w": 1 + rng.random(n)}
    data = pd.DataFrame(columns | {"g": long}, [f"patient {i}" for i in range(n)])
    model = ms.MixtureModel(2, formula="y ~ scale(x)", mixing="~ x", weights="w", init=long)
    if classifies:
        model = ms.MixtureClassifier(1, formula="g ~ y + scale(x)", weights="w")
    model.fit(data).augment()
    with zipfile.ZipFile(model.save(tmp_path / "model.mssr")) as archive:
        assert b"patient" not in archive.read("model.json")
        assert (
            max(member.file_size for member in archive.infolist() if member.filename[0] == "a")
            < 600
        )
        assert archive.getinfo("model.json").file_size < 2 * n


def test_calls_that_need_the_rows_take_them_or_say_so(tmp_path):
    model, data = CASES["factors"].fitted()
    loaded = reloaded(model, tmp_path)
    for call in ("bootstrap", "information", "merge", "plot", "sample", "augment", "distribution"):
        with pytest.raises(ValueError, match=r"saved model holds none\. Pass them as `data=`"):
            getattr(loaded, call)()
    assert not hasattr(loaded, "labels_") and "standard errors" in loaded.summary()
    assert loaded.bootstrap(16, data=data).table.equals(model.bootstrap(16).table)
    assert "data:image" not in loaded.report(tmp_path / "bare.html").read_text()
    assert "data:image" in loaded.report(tmp_path / "whole.html", data=data).read_text()
    for other in (data.iloc[1:], data.assign(waiting=data["waiting"] + 1)):
        with pytest.raises(ValueError, match="not the 60 that the model was fitted to"):
            loaded.information(data=other)
    again = reloaded(pickle.loads(pickle.dumps(loaded)), tmp_path)
    assert again.tidy("information", data=data).equals(model.tidy("information"))


def test_a_plain_mixture_samples_and_gives_quantiles_without_its_rows(tmp_path):
    model = ms.MixtureModel(2, formula="~ waiting").fit(geyser())
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(loaded.sample(5)[0], model.sample(5)[0])
    assert loaded.quantile(0.3) == model.quantile(0.3)


def test_a_loaded_classifier_asks_for_its_rows(tmp_path):
    model, data = CASES["per_class"].fitted()
    loaded = reloaded(model, tmp_path)
    with pytest.raises(ValueError, match="data="):
        loaded.cross_validate()
    assert loaded.glance()["error"].isna().all() and not hasattr(loaded, "selection_")
    assert loaded.glance(data=flowers()).equals(model.glance())
    assert loaded.confusion(data).equals(model.confusion())


def test_a_pickle_names_no_class_of_ours_and_keeps_what_was_attached():
    model = ms.MixtureModel(2).fit(numbers())
    model.note = "for the report"
    assert b"mssr_stats.mixture" not in pickle.dumps(model)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin.note == model.note and twin.information().table.equals(
            model.information().table
        )


class Remover:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.remove, (self.path,)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_that_names_another_class_is_refused_before_it_runs(protocol, tmp_path):
    model, kept = ms.MixtureModel().fit(numbers()), tmp_path / "kept.txt"
    kept.write_text("here")
    model.note = Remover(str(kept))
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model, protocol))
    with pytest.raises(ValueError, match=r"names \w+\.remove, which no model holds"):
        ms.load(tmp_path / "model.pkl")
    assert kept.exists()


def test_a_cut_pickle_and_that_of_a_table_are_named(tmp_path):
    path = tmp_path / "file.pkl"
    path.write_bytes((STORED / "array.pkl").read_bytes()[:9000])
    with pytest.raises(ValueError, match="cut short"):
        ms.load(path)
    numbers().to_pickle(path)
    with pytest.raises(ValueError, match="pickle of a DataFrame"):
        ms.load(path)
