"""Headers, footers, quotes, workbooks and other programs' formats, as people really save them."""

import contextlib
import csv
import datetime
import decimal
import gzip
import random
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from pandas.testing import assert_frame_equal

from mssr_stats.formula import design
from mssr_stats.runtime import extras
from mssr_stats.tables import read_table, write_table

DATA = pd.DataFrame(np.random.default_rng(0).normal(50, 9, (20, 2)).round(2), columns=["a", "b"])
ROWS = DATA.to_csv(index=False, header=False)


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, **options)

    return save_and_read


def workbook(path, rows, change=lambda book: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "codes",
    [
        ["179000000000000001", "179000000000000002", "17"],
        ["1790000000000000000001", "1790000000000000000002", "1"],
        ["1E2", "100", "7"],
        ["3.1", "3.10", "4"],
        ["+4420", "12", "13"],
    ],
)
def test_codes_are_kept_as_typed(read, codes):
    table = read("code,n\n" + "".join(f"{code},1.5\n" for code in [*codes, ""]), keep_codes=True)
    assert table["code"].tolist()[:3] == codes and pd.isna(table["code"][3])
    assert table["n"].dtype == float


def test_long_identifiers_beside_a_gap_do_not_merge_by_default(read):
    table = read("id,n\n179000000000000001,1\n179000000000000002,2\n,3\n")
    assert table["id"].tolist()[:2] == ["179000000000000001", "179000000000000002"]


@pytest.mark.parametrize("sep", ["\t", ","])
@pytest.mark.parametrize("closing", ['"', '5"'])
@pytest.mark.parametrize("lines", [(3, 9), (1200, 1201)])
def test_stray_quotes_swallow_no_rows(read, sep, closing, lines):
    notes = ["ok"] * 1300
    notes[lines[0]], notes[lines[1]] = '"', closing
    text = f"a{sep}note{sep}b\n" + "".join(f"{i}{sep}{n}{sep}1.5\n" for i, n in enumerate(notes))
    with pytest.raises(ValueError, match=f"quote.*line {lines[0] + 2}.*line {lines[1] + 2}"):
        read(text)


def test_a_quoted_cell_may_run_over_lines(read):
    table = read('id,address,x\n1,"1 Main St, Apt 2\r\nTown, ST",3.5\n2,,4\n', as_typed=True)
    assert table["address"].tolist() == ["1 Main St, Apt 2\r\nTown, ST", ""]


@pytest.mark.parametrize(
    "labels",
    [["Mean", "SD", "Min", "Max"], ["Total:"], ["N", "Average", "Std. Dev.", "Median", "SEM"]],
)
@pytest.mark.parametrize("ids", [[""] * 20, range(1, 21)])
@pytest.mark.parametrize("marks", [",.", ";,"])
def test_summary_rows_are_left_out(read, labels, ids, marks):
    how = {"Mean": "mean", "Average": "mean", "SD": "std", "Std. Dev.": "std", "N": "count"}
    how |= {"Total:": "sum"}
    footer = DATA.agg([how.get(label, label.lower()) for label in labels]).round(2)
    table = pd.concat([DATA, footer]).assign(Label=[*ids, *labels])
    table.index = range(1, len(table) + 1)
    with pytest.warns(UserWarning, match=f"summary.*{labels[0]}"):
        found = read(table.to_csv(sep=marks[0], decimal=marks[1], index_label=" "))
    assert_frame_equal(found[["a", "b"]].reset_index(drop=True), DATA)


def test_an_observation_called_max_is_kept(read):
    assert len(read(DATA.assign(name=[*"abcdefghijklmopqrs", "Min", "Max"]).to_csv())) == 20


@pytest.mark.parametrize(
    "footer",
    [
        "Source: a survey of 2024\n",
        "\nExported by the lab\n",
        "```\n",
        "{},{}\n".format(*DATA.sum()),
    ],
)
def test_notes_and_bare_totals_are_left_out(read, footer):
    with pytest.warns(UserWarning, match="left out"):
        assert_frame_equal(read("a,b\n" + ROWS + footer), DATA)


@pytest.mark.parametrize(
    ("further", "options"),
    [
        ("mm,mg/kg\n", {}),
        ("(cm),[°C]\n", {}),
        (",µg m-3\n", {}),
        ("-,-\n", {}),
        ("%,s\n", {"skip": 0}),
        ("How calm were you?,Hours of sleep last night\n", {}),
        ('Calm,Sleep\n"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n', {}),
        ("left,right\n", {"header_rows": 2}),
        ("left,right\n1st,2nd\n", {"header_rows": 3, "skip": 0}),
    ],
)
@pytest.mark.filterwarnings("ignore:Line 2.*header")
def test_further_header_rows(read, tmp_path, further, options):
    assert_frame_equal(read("a,b\n" + further + ROWS, **options), DATA)
    rows = [["a", "b"], *csv.reader(further.splitlines()), *DATA.to_numpy().tolist()]
    assert_frame_equal(read_table(workbook(tmp_path / "t.xlsx", rows), **options), DATA)


@pytest.mark.parametrize("words", ["ND,ND", "n/d,n/d", "below detection limit," * 2])
def test_a_first_row_of_words_is_not_dropped_as_units(read, words):
    with pytest.raises(ValueError, match="--header-rows"):
        read(f"a,b\n{words}\n{ROWS}")
    assert len(read(f"a,b\n{words}\n{ROWS}", skip=0)) == 21


@pytest.mark.parametrize("mark", ",.")
def test_detection_limits_come_through_with_a_decimal_point(read, mark):
    table = read("a;b\n<0.5;1\n1.25;2\n> 100;3\n".replace(".", mark))
    assert table["a"].tolist() == ["<0.5", "1.25", "> 100"]


@pytest.mark.parametrize("count", ["3", "3 50 50 1"])
def test_gslib(read, count):
    text = f"Cu, north\n{count}\nEast\nNorth   m\nCu grade\n 1.5 2 3.25\n4 5 -999\n7 8 1e31\n"
    with pytest.warns(UserWarning, match="missing"):
        table = read(text, "field.dat")
    assert list(table) == ["East", "North", "Cu grade"]
    np.testing.assert_array_equal(table, [[1.5, 2, 3.25], [4, 5, np.nan], [7, 8, np.nan]])


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#NV"])
def test_a_spreadsheets_errors_are_missing(read, error):
    assert read(f"a,b\n{error},1\n2.5,2\n")["a"].isna().tolist() == [True, False]


def test_labels_merged_over_rows(tmp_path):
    def merge(book):
        for cells in ("A1:B1", "A3:A5", "A6:A7"):
            book.active.merge_cells(cells)

    rows = [["Survey"], ["site", "x"], ["u", 1], [None, 2], [None, 3], ["v", 4], [None, 5]]
    path = workbook(tmp_path / "t.xlsx", rows, merge)
    for as_typed in (False, True):
        assert read_table(path, as_typed=as_typed)["site"].tolist() == list("uuuvv")


def test_a_hidden_sheet_is_read_only_by_name(tmp_path):
    def hide(book):
        shown = book.create_sheet("shown")
        for row in (["x", "y"], [7, 8]):
            shown.append(row)
        book.active, book["Sheet"].sheet_state = 1, "hidden"

    path = workbook(tmp_path / "t.xlsx", [["a", "b"], [1, 2], [3, 4]], hide)
    assert list(read_table(path)) == ["x", "y"] and list(read_table(path, sheet=0)) == ["a", "b"]


def test_formulas_without_values_are_named(tmp_path):
    rows = [["a", "b"], *([i**2, f"=A{i}*2"] for i in range(2, 9))]
    with pytest.warns(UserWarning, match="B2.*no saved value"):
        table = read_table(workbook(tmp_path / "t.xlsx", rows))
    with pytest.raises(ValueError, match="no saved value"):
        design("~ a + b", table)


def test_a_sheets_cells_as_typed(tmp_path):
    def pad(book):
        book.active["A2"].number_format = "00000"

    rows = [["zip", "day", "x"], [501, datetime.datetime(2024, 3, 1), "#N/A"], [90210, None, 1.5]]
    path = workbook(tmp_path / "t.xlsx", rows, pad)
    typed = read_table(path, as_typed=True).to_numpy().tolist()
    assert typed == [["00501", datetime.date(2024, 3, 1), "#N/A"], [90210, "", 1.5]]
    assert read_table(path)["zip"].tolist() == [501, 90210]


SURVEY = pd.DataFrame({"pain": [3.0, 1, 9, 2], "age": [40.0, 99, 18, 55], "id": list("wxyz")})
LABELS = {"pain": {1: "none", 2: "mild", 3: "bad", 9: "refused"}, "age": {18: "18 or under"}}


@pytest.mark.parametrize("suffix", [".sav", ".dta"])
def test_missing_codes_and_value_labels(tmp_path, suffix):
    path = tmp_path / f"survey{suffix}"
    if suffix == ".sav":
        codes = {"pain": [9], "age": [{"lo": 97, "hi": 99}]}
        pyreadstat.write_sav(SURVEY, path, variable_value_labels=LABELS, missing_ranges=codes)
    else:
        coded = SURVEY.astype(object).replace({9: "a", 99: "a"})
        labels = LABELS | {"pain": {1: "none", 2: "mild", 3: "bad", "a": "refused"}}
        codes = {"pain": ["a"], "age": ["a"]}
        pyreadstat.write_dta(coded, path, variable_value_labels=labels, missing_user_values=codes)
    table = read_table(path)
    assert list(table["pain"].cat.categories) == ["none", "mild", "bad"]
    assert table["pain"].cat.codes.tolist() == [2, 0, -1, 1]
    np.testing.assert_array_equal(table["age"], [40, np.nan, 18, 55])
    np.testing.assert_array_equal(read_table(path, value_labels=False)["pain"], [3, 1, np.nan, 2])
    assert read_table(path, as_typed=True)["pain"].tolist() == ["bad", "none", "refused", "mild"]


def test_sas_transport(tmp_path):
    pyreadstat.write_xport(SURVEY, tmp_path / "survey.xpt")
    assert read_table(tmp_path / "survey.xpt").to_dict("list") == SURVEY.to_dict("list")


def test_parquet(tmp_path):
    prices = [decimal.Decimal("1.10"), None, decimal.Decimal("2.25"), decimal.Decimal("4.00")]
    pq.write_table(
        pa.table({"id": [2**62 + 1, None, 2**62, 1], "x": prices}), tmp_path / "t.parquet"
    )
    table = read_table(tmp_path / "t.parquet")
    assert table["id"][0] == 2**62 + 1
    assert design("~ x", table.dropna()).response[:, 0].tolist() == [1.1, 2.25, 4]


@pytest.mark.parametrize("suffix", [".sav", ".dta", ".sas7bdat", ".parquet", ".csv.gz"])
def test_a_foreign_file_is_named(read, suffix):
    with pytest.raises(ValueError, match="damaged"):
        read(ROWS, f"t{suffix}")


@pytest.mark.parametrize("suffix", [".sav", ".parquet"])
def test_a_missing_extra_gives_its_install_command(read, monkeypatch, suffix):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match=r'pip install "mssr-stats\[formats\]"'):
        read("", f"t{suffix}")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "assets,sector,n\n900,BNK,4\n70,MIN,0\n62,OIL,1\n62,MIN,0\n",
        "st,a,b\nAL,1,5\nAK,3,9\nOH,2,1\nPA,4,2\nRI,2,2\nSC,5,7\nSD,1,3\n",
        "plot,mass\nA,g\nB,1\nC,2\nD,4\nE,3\n",
        'a\n1\n""\n2\n',
    ],
)
def test_rows_that_only_resemble_summaries_or_units_are_data(read, text):
    assert len(read(text, skip=0)) == text.count("\n") - 1


@pytest.mark.parametrize("cells", ["(8.3),(70)", "m,m", "ND,ND"])
def test_a_doubtful_first_row_names_the_option_that_keeps_it(read, cells):
    text = f"id,a,b\nt,{cells}\n" + DATA.rename("t{}".format).to_csv(header=False)
    with pytest.raises(ValueError, match="--header-rows 1"):
        read(text)
    assert len(read(text, header_rows=1)) == 21


def test_other_summaries_and_the_option_that_keeps_them(read):
    table = DATA.rename("t{}".format).rename_axis("id")
    sums, means = (pd.DataFrame([row], ["All"]) for row in (DATA.sum(), DATA.mean().round(3)))
    for parts in ([table, sums], [table, means], [sums.set_axis(["Total"]), table]):
        text = pd.concat(parts).to_csv(index_label="id")
        with pytest.warns(UserWarning, match="--keep-footer"):
            assert len(read(text)) == 20
        assert len(read(text, keep_footer=True)) == 21
    with pytest.warns(UserWarning, match="means of the others"):
        read(pd.concat([DATA, means]).to_csv(index=False))


def test_gslib_with_one_variable_and_fortrans_exponents(read):
    assert read("title\n1\nAu\n0.5D+00\n0.7\n1.5\n", "s.out").to_dict("list") == {
        "Au": [0.5, 0.7, 1.5]
    }


def test_a_cut_transport_file(read, tmp_path):
    pyreadstat.write_xport(DATA, tmp_path / "whole.xpt")
    with pytest.raises(ValueError, match="cut short"):
        read((tmp_path / "whole.xpt").read_bytes()[:-99], "cut.xpt")


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_rows_of_gaps_and_bytes_come_back(tmp_path, suffix):
    write_table(
        pd.DataFrame({"a": [1, None, 2], "b": [b"\0\xff", None, b"z"]}), tmp_path / f"t{suffix}"
    )
    back = read_table(tmp_path / f"t{suffix}")
    assert back["a"].isna().tolist() == [False, True, False] and back["b"][0] == "00ff"


def test_a_workbook_of_several_sheets_is_not_replaced(tmp_path):
    path = workbook(tmp_path / "t.xlsx", [[1]], lambda book: book.create_sheet("notes"))
    with pytest.raises(ValueError, match="2 sheets"):
        write_table(DATA, path)


def fuzz_the_reader(path, seeds):
    pieces = [*',,;;\t\t|  ""\'\n\n\r#=-+.<%eé\ufeff\xa0', "\r\n", "1", "25", "007", "1.5", "2,5"]
    pieces += ["NA", "Mean", "Total", "mm", "sep=;", "9" * 25, "1e999", "True", "Source: a", "a"]
    samples = ["a,b\n" + ROWS[:60], "T\n2\nx\ny\n1 2\n3 4\n", "n;x\nu;1,5\nv;2\nw;3\nSum;6,5\n", ""]
    for seed in seeds:
        draw = random.Random(seed)
        text = list(draw.choice(samples))
        for _ in range(draw.randrange(1, 8 if text else 40)):
            start = draw.randrange(len(text) + 1)
            text[start : start + draw.choice([0, 0, 1, 5])] = [draw.choice(pieces)]
        content = "".join(text).encode()
        path.write_bytes(
            gzip.compress(content)[: 20 + seed % 90] if path.suffix == ".gz" else content
        )
        options = draw.choice([{}, {}, {"skip": 1}, {"header_rows": 2}, {"keep_codes": True}])
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            data = read_table(path, **options)
            assert read_table(path, as_typed=True, **options).shape == data.shape, seed


def test_fuzzed_text_gives_a_table_or_a_value_error(tmp_path):
    fuzz_the_reader(tmp_path / "t.csv", range(200))
    fuzz_the_reader(tmp_path / "t.csv.gz", range(20))
