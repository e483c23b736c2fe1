"""Whatever a state may hold comes back from a file as it went in."""

import datetime
import decimal
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mssr_stats as ms
from mssr_stats.storage.archive import read_archive, write_archive
from mssr_stats.storage.values import decode, encode

DAYS = pd.to_datetime(["2024-03-30 12:00", "2024-03-31 12:00", None])
COLUMNS = {
    "float": [1.5, np.nan, np.inf],
    "text": ["007", None, "é"],
    "objects": pd.Series([1, "1", (2, 3)], dtype=object),
    "object text": pd.Series(["a", "b", "c"], dtype=object),
    "nullable": pd.array([1, None, 2**60 + 1], "Int64"),
    "logical": pd.array([True, None, False], "boolean"),
    "string": pd.array(["a", None, "c"], "string"),
    "ordered": pd.Categorical(["low", None, "high"], ["low", "high", "unused"], ordered=True),
    "bins": pd.cut([1, 5, 9], [0, 3, 10]),
    "days": DAYS,
    "zoned": DAYS.tz_localize("Europe/Berlin"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=2))),
    "spans": DAYS - DAYS[0],
    "months": DAYS.to_period("M"),
    "dates": [datetime.date(2024, 1, 1), decimal.Decimal("3.10"), DAYS[0].tz_localize("Japan")],
}
LEAVES = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()
STATES = st.recursive(
    LEAVES | st.binary() | st.dates() | st.datetimes() | st.timedeltas(),
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(LEAVES | st.just("$"), inner)
    ),
    max_leaves=8,
)


def through_a_file(state, folder):
    write_archive(folder / "state.mssr", {"state": encode(state)})
    return decode(read_archive(folder / "state.mssr")["state"])


@given(STATES)
def test_plain_values_survive(tmp_path_factory, state):
    assert repr(through_a_file(state, tmp_path_factory.getbasetemp())) == repr(state)


@pytest.mark.parametrize("index", [*COLUMNS, ["text", "days"]], ids=str)
def test_tables_survive_with_any_index(tmp_path, index):
    table = pd.DataFrame(COLUMNS).set_index(index)
    back, series = through_a_file([table, table.iloc[:, 1]], tmp_path)
    pd.testing.assert_frame_equal(back, table)
    pd.testing.assert_series_equal(series, table.iloc[:, 1])


def test_an_unknown_object_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match="holds a complex"):
        through_a_file({"label": 1j}, tmp_path)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"version": 99, "kind": "MixtureModel", "state": {}}, "version 99.*Upgrade"),
        ({"version": 1, "kind": "Popen", "state": {}}, "'Popen'"),
        ({"version": 1, "kind": "MixtureModel", "state": {"$": "eval", "of": ["1"]}}, "damaged"),
        ({"format": "another program's"}, "not a model"),
    ],
)
def test_a_file_that_cannot_be_opened_says_why(tmp_path, document, cause):
    write_archive(tmp_path / "model.mssr", document)
    with pytest.raises(ValueError, match=cause):
        ms.load(tmp_path / "model.mssr")


def test_cut_and_foreign_files_say_so(tmp_path):
    path = tmp_path / "model.mssr"
    write_archive(path, {"state": np.arange(100.0)})
    whole = path.read_bytes()
    for size in (0, 2, 40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short"):
            ms.load(path)
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ValueError, match="not a model"):
        ms.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("sheet.xml", "")
    with pytest.raises(ValueError, match="not a model"):
        ms.load(path)
