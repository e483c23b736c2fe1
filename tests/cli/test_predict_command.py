"""`mssr predict` gives each kind of model's own predictions, beside the rows as they were typed."""

import pickle

import numpy as np
import pandas as pd
import pytest

import mssr_stats as ms
from mssr_stats.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*rows .* are dropped")
SIZES = ["Sepal.Length", "Petal.Length"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def iris():
    return ms.datasets.load("iris")


@pytest.fixture
def new(iris):
    """Rows with their columns reversed, codes that are not numbers, and a gap in the third."""
    rows = iris.iloc[::25, ::-1].reset_index(drop=True)
    rows.loc[2, "Petal.Length"] = np.nan
    return rows.assign(id=[f"00{i}" for i in range(len(rows))])


def predict(model, rows, *options):
    model.save("model.mssr")
    rows.to_csv("new.csv", index=False)
    assert main(["predict", "model.mssr", "new.csv", "--out", "out.csv", *options]) == 0
    typed, written = (pd.read_csv(name, dtype=str) for name in ("new.csv", "out.csv"))
    np.testing.assert_array_equal(written.iloc[:, : rows.shape[1]].fillna(""), typed.fillna(""))
    return pd.read_csv("out.csv")


def refusal(capsys, model="model.mssr", *options):
    assert main(["predict", model, "iris", "--out", "refused.csv", *options]) == 1
    return capsys.readouterr().err


@pytest.mark.parametrize("formula", ["~ .", None])
def test_a_mixture_finds_its_columns_and_keeps_incomplete_rows(formula, iris, new, capsys):
    model = ms.MixtureModel(2, formula=formula).fit(iris[SIZES])
    out, whole = predict(model, new), new[SIZES].dropna()
    assert "get no prediction: 1." in capsys.readouterr().out
    np.testing.assert_allclose(out[".log_density"].drop(2), model.score_samples(whole))
    labels = pd.read_csv("out.csv", dtype=str)[".component"]
    assert labels.drop(2).tolist() == list(map(str, model.predict(whole)))
    assert out.iloc[2, new.shape[1] :].isna().all()


@pytest.mark.parametrize("by_formula", [True, False])
def test_a_classifier_needs_no_labels(by_formula, iris, new):
    model = ms.MixtureClassifier(1, "EEE", formula="Species ~ ." if by_formula else None)
    model.fit(*([iris[[*SIZES, "Species"]]] if by_formula else [iris[SIZES], iris["Species"]]))
    out = predict(model, new.drop(columns="Species"))
    assert out[".class"].drop(2).tolist() == list(model.predict(new[SIZES].dropna()))
    assert pd.isna(out[".class"][2])


def test_a_model_of_an_array_takes_its_columns_in_order_or_by_number(iris, new, capsys):
    model = ms.MixtureModel(2).fit(iris[SIZES].to_numpy())
    expected = model.score_samples(new[SIZES].dropna().to_numpy())
    for rows in (new[SIZES], new.rename(columns=dict(zip(SIZES, ["x1", "x2"], strict=True)))):
        np.testing.assert_allclose(predict(model, rows)[".log_density"].drop(2), expected)
    assert "fitted to 2 unnamed columns, and the table has 5" in refusal(capsys)


@pytest.mark.parametrize("response", ["given", "partly given", "blank", "absent"])
def test_a_regression_gives_expected_responses_with_or_without_them(response, iris, new):
    model = ms.MixtureModel(2, formula="Sepal.Width ~ Petal.Length + Species").fit(iris)
    known = {"given": new.index >= 0, "partly given": new.index > 0}.get(response, new.index < 0)
    rows = new.assign(**{"Sepal.Width": new["Sepal.Width"].where(known)})
    out = predict(model, rows.drop(columns="Sepal.Width") if response == "absent" else rows)
    np.testing.assert_allclose(out[".fitted_Sepal.Width"], model.predict_response(new).iloc[:, 0])
    assert out[".fitted_Sepal.Width"].isna().sum() == 1
    if response != "absent":
        np.testing.assert_allclose(out[".log_density"], model.score_samples(rows))


def test_an_earlier_output_keeps_its_columns(iris, new):
    first = predict(ms.MixtureModel(3, "EEE", formula="~ .").fit(iris[SIZES]), new)
    model = ms.MixtureModel(2, formula="~ Petal.Width").fit(iris)
    second = predict(model, first)
    np.testing.assert_allclose(second[".log_density_input"], first[".log_density"])
    np.testing.assert_allclose(second[".log_density"], model.score_samples(new))


def test_kriging_takes_the_options_of_its_predictions():
    meuse, grid = ms.datasets.load("meuse").iloc[::3], ms.datasets.load("meuse_grid").head(4)
    model = ms.kriging("log(zinc) ~ sqrt(dist)", meuse, coords=("x", "y"), model=["Exponential"])
    for flags, options in [
        ("", {}),
        ("--block 40", {"block": 40}),
        ("--original-scale --level 0.8", {"original_scale": True, "level": 0.8}),
    ]:
        expected = model.predict(grid, **options)
        out = predict(model, grid.iloc[:, ::-1], *flags.split())
        np.testing.assert_allclose(out[expected.columns], expected)


def test_select_saves_its_winner():
    grid = ["--components", "2", "--families", "VVV"]
    assert main(["select", "faithful", *grid, "--save", "model.mssr"]) == 0
    assert main(["predict", "model.mssr", "faithful", "--out", "out.csv"]) == 0
    best = ms.select_mixture("~ .", ms.datasets.load("faithful"), [2], "VVV").best()
    assert pd.read_csv("out.csv")[".component"].tolist() == best.labels_.tolist()


def test_what_cannot_predict_is_named(iris, capsys, tmp_path):
    model = ms.MixtureModel(formula="~ y").fit(iris.assign(y=iris["Sepal.Width"]))
    model.save("model.mssr")
    (tmp_path / "several.pkl").write_bytes(pickle.dumps({"a": model}))
    (tmp_path / "unfitted.pkl").write_bytes(pickle.dumps(ms.MixtureModel()))
    assert "no column 'y'" in refusal(capsys)
    assert "--block does not apply" in refusal(capsys, "model.mssr", "--block", "2")
    assert "holds a dict of models" in refusal(capsys, "several.pkl")
    assert "never fitted" in refusal(capsys, "unfitted.pkl")
    assert not (tmp_path / "refused.csv").exists()
