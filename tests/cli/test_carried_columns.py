"""Columns that a model does not use come back as typed, in every command and format."""

import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mssr_stats.cli import main
from mssr_stats.tables import read_table, write_table

RNG = np.random.default_rng(0)
MEASURED = pd.DataFrame(RNG.normal(size=(24, 3)).round(3), columns=["x", "y", "z"])
CARRIED = pd.DataFrame(
    {
        "person": [f"{7 * i:05d}" for i in range(24)],
        "record": ["", *(str(1790000000000000001 + i) for i in range(23))],
        "item  (v2)": ["3.1", "3.10", "1E2"] * 8,
        "country": ["NA", "ZA", "null", " TRUE "] * 6,
    }
)
NAMES = [f"{i:03d}" for i in range(24)]
ONE = ["--components", "1", "--families", "VVV"]


def mssr(*words):
    assert main([str(word) for word in words]) == 0


def cells(path):
    """Read a file without the package."""
    if path.suffix == ".parquet":
        return pd.read_parquet(path)
    options = {"dtype": object, "keep_default_na": False}
    if path.suffix == ".xlsx":
        names, *rows = openpyxl.load_workbook(path).active.values
        return pd.DataFrame(rows, columns=["", *names[1:]], dtype=object).fillna("").set_index("")
    return pd.read_csv(path, sep="," if path.suffix == ".csv" else "\t", **options).set_index(
        "Unnamed: 0"
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("carried")
    pd.concat([CARRIED, MEASURED], axis=1).set_axis(NAMES).to_csv(folder / "in.csv")
    mssr("select", folder / "in.csv", "~ x + y", *ONE, "--save", folder / "fit.mssr")
    return folder


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
@pytest.mark.parametrize("command", ["select", "predict", "krige"])
def test_identifiers_and_row_names_come_back(folder, command, suffix):
    data, out = folder / "in.csv", folder / f"{command}.{suffix}"
    words = {
        "select": [data, "~ x + y", *ONE, "--labels"],
        "predict": [folder / "fit.mssr", data, "--out"],
        "krige": [data, "z ~ 1", "--model", "exponential", "--at", data, "--out"],
    }
    mssr(command, *words[command], out)
    back = cells(out)
    assert list(back.index) == NAMES
    assert back[list(CARRIED)].to_dict("list") == CARRIED.to_dict("list")
    assert back["x"].astype(float).tolist() == MEASURED["x"].tolist()


def test_numbers_that_were_used_get_a_decimal_point_and_a_sheet_stores_numbers(tmp_path):
    table = MEASURED.assign(n=range(24), code="3,10")
    table.to_csv(tmp_path / "in.csv", sep=";", decimal=",", index=False)
    for name in ("out.csv", "out.xlsx"):
        mssr("select", tmp_path / "in.csv", "~ x + y + z", *ONE, "--labels", tmp_path / name)
    first = next(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert (first["x"], first["code"]) == (str(table["x"][0]), "3,10")
    row = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)[1]
    assert (row[0], *row[3:5]) == (table["x"][0], 0, "3,10")


AWKWARD = st.one_of(
    st.sampled_from(["007", "3.10", "NA", "1E2", "", " ", "=1+1", "'=x", "-1,5", "TRUE", "#N/A"]),
    st.text("\"',;\t\n\r =+-@#.01aé<_\x0b", max_size=6),
    st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=4),
)
FORMATS = st.sampled_from(["csv", "tsv", "xlsx"])


@settings(max_examples=25)
@given(st.lists(st.tuples(AWKWARD, AWKWARD), min_size=8, max_size=8), FORMATS, FORMATS)
def test_any_text_survives_labels(tmp_path_factory, rows, source, target):
    folder = tmp_path_factory.mktemp("text")
    table = MEASURED.head(8).assign(last=[row[1] for row in rows])
    table.insert(0, "first", [row[0] for row in rows])
    write_table(table, folder / f"in.{source}")
    mssr("select", folder / f"in.{source}", "~ x + y", *ONE, "--labels", folder / f"out.{target}")
    back = read_table(folder / f"out.{target}", as_typed=True)
    assert [tuple(map(str, row)) for row in back[["first", "last"]].to_numpy()] == rows


@pytest.mark.parametrize("cell", ["line one\r=1+1", "a\n=1+1", "a\r\n@b"])
def test_a_line_break_starts_no_row(tmp_path, cell):
    write_table(pd.DataFrame({"note": [cell], "n": [1]}), tmp_path / "t.csv")
    with open(tmp_path / "t.csv", newline="") as file:
        assert list(csv.reader(file)) == [["note", "n"], [cell, "1"]]


def test_codes_of_a_factor_stay_apart_in_the_fit_and_in_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = MEASURED.assign(item=["1.1", "1.10", "01.1"] * 8).rename(columns={"x": "X", "y": "Y"})
    table["z"] += [0, 50, 100] * 8
    table.to_csv("in.csv", index=False)
    table.iloc[1::3].to_csv("one.csv", index=False)
    mssr(
        "select",
        "in.csv",
        "z ~ factor(item)",
        "--components",
        "1",
        "--labels",
        "rows.xlsx",
        "--save",
        "m.mssr",
    )
    assert pd.read_excel("rows.xlsx", dtype=object)["item"].tolist() == table["item"].tolist()
    mssr("predict", "m.mssr", "one.csv", "--out", "out.csv")
    assert pd.read_csv("out.csv")[".fitted_z"].mean() == pytest.approx(50, abs=2)
    given = ("--model", "exponential", "--at", "one.csv", "--out", "out.csv")
    mssr("krige", "in.csv", "z ~ factor(item)", *given)
    assert pd.read_csv("out.csv")["mean"].mean() == pytest.approx(50, abs=2)


def test_commas_in_notes_leave_no_doubt_about_other_columns(tmp_path):
    table = MEASURED.head(8).assign(note=["1,", "-1,5", "a", "b"] * 2)
    table.to_csv(tmp_path / "in.csv", index=False)
    assert read_table(tmp_path / "in.csv").to_dict("list") == table.to_dict("list")
