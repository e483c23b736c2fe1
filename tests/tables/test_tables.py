"""One table, saved in many ways, reads the same; what is ambiguous is refused by name."""

import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from mssr_stats.formula import design
from mssr_stats.tables import read_table, write_table

PLAIN = "größe,mass,kind\n1.5,1200,a b\n2.25,,c\n-3.0,950,None\n4.75,1010,c\n"
EXPECTED = pd.DataFrame(
    {
        "größe": [1.5, 2.25, -3.0, 4.75],
        "mass": [1200, np.nan, 950, 1010],
        "kind": ["a b", "c", "None", "c"],
    }
)
GERMAN = PLAIN.replace(",", ";").replace(".", ",")
SPACED = PLAIN.replace(",,", ",NA,").replace("a b", '"a b"').replace(",", "   ")
HEADER, *ROWS = PLAIN.splitlines()
NUMBERED = "".join(f'"{i}",{row}\n' for i, row in enumerate(ROWS, start=1))
SAVED = {
    "plain": PLAIN,
    "semicolons and decimal commas": GERMAN,
    "semicolons and thousands": GERMAN.replace("1200", "1.200").replace("1010", "1.010"),
    "semicolons and points": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "tabs and decimal commas": GERMAN.replace(";", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "spaces": SPACED,
    "quoted thousands": PLAIN.replace("1200", '"1,200"'),
    "byte-order mark": "\ufeff" + PLAIN,
    "windows": PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "blank rows": PLAIN.replace("\n", "\n\n,,\n"),
    "padding": PLAIN.replace(",", " , "),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "empty first column": "".join(f",{row}\n" for row in PLAIN.splitlines()),
    "NA": PLAIN.replace(",,", ",NA,"),
    "title": "Survey of 2024\n" + PLAIN,
    "padded title and notes": "Survey;;\nYear;2024;\n;;\n" + GERMAN,
    "title with spaces": "A short survey of sizes\nYear 2024 (draft) only\n" + SPACED,
    "comments": "# size, mass, kind\n" + PLAIN,
    "separator hint": "sep=;\n" + GERMAN,
    "write.csv": f'"",{HEADER}\n{NUMBERED}',
    "write.table": f"{HEADER}\n{NUMBERED}",
    "decomposed accent": PLAIN.replace("ö", "o\u0308"),
    "typeset minus": PLAIN.replace("-", "\u2212"),
}


@pytest.fixture
def read(tmp_path):
    def save_and_read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return save_and_read


def assert_expected(table):
    assert_frame_equal(table.reset_index(drop=True), EXPECTED, check_exact=True)


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_reads_the_same(read, way):
    assert_expected(read(SAVED[way]))


def test_gzip(read):
    assert_expected(read(gzip.compress(GERMAN.encode()), "table.csv.gz"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_not_guessed(read, encoding):
    with pytest.raises(ValueError, match="--encoding"):
        read(PLAIN.encode(encoding))
    assert_expected(read(PLAIN.encode(encoding), encoding=encoding))


@pytest.mark.parametrize(
    ("content", "flag", "options", "values"),
    [
        ("a\tb\n1,234\t1\n2,500\t2\n", "--decimal", {"decimal": ","}, [[1.234, 1], [2.5, 2]]),
        ("a;b\n1.234;1\n2.500;2\n", "--decimal", {"decimal": ","}, [[1234, 1], [2500, 2]]),
        ("Geyser, Wyoming\na,b\n1,2\n3,4\n", "--skip", {"skip": 1}, [[1, 2], [3, 4]]),
        ("2019,2020\n1,2\n3,4\n", "--skip", {"skip": 0}, [[1, 2], [3, 4]]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, flag, options, values):
    with pytest.raises(ValueError, match=flag):
        read(content)
    assert read(content, **options).to_numpy().tolist() == values


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "empty"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "t.csv", "line 3 has 3 cells"),
        ("a,b\n" + "1,2\n" * 2000 + "3,4,5\n", "t.csv", "do not form a table"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "t.csv", "--sep"),
        ("a b c\n1 2 3\n4 6\n7 8 9\n", "t.txt", "line 3 has 2 cells"),
        (PLAIN, "t.xlsx", "not an xlsx workbook"),
        (PLAIN, "t.xls", "Save the table as CSV or xlsx"),
    ],
)
def test_broken_files(read, content, name, message):
    with pytest.raises(ValueError, match=message):
        read(content, name)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        read_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("text", [PLAIN, GERMAN])
@pytest.mark.parametrize("word", ["<0.5", "lost", "1_0"])
@pytest.mark.parametrize("row", [0, 3])
def test_a_stray_word_is_reported_when_its_column_is_used(read, text, word, row):
    lines, sep = text.splitlines(), text[5]
    lines[row + 1] = word + sep + lines[row + 1].partition(sep)[2]
    with pytest.raises(ValueError, match=rf"'größe'.*\('{word}'\).*index {row}"):
        design("~ . - mass", read("\n".join(lines)))


def test_a_first_row_without_numbers_is_not_the_header(read):
    assert read("site,soil,zinc\nu,clay,\nv,sand,1\nw,peat,2\n").shape == (3, 3)


def test_one_column(read):
    assert read("size\n1,5\n2\n3,25\n")["size"].tolist() == [1.5, 2, 3.25]
    assert read("body mass\n1.5\n2\n")["body mass"].tolist() == [1.5, 2]
    assert read("Title\n\nsize\n1.5\n2\n")["size"].tolist() == [1.5, 2]


def test_row_names_become_the_index(read):
    table = read('"","mpg"\n"Fiat 128",32.4\n"Valiant",18.1\n')
    assert table["mpg"].to_dict() == {"Fiat 128": 32.4, "Valiant": 18.1}


def test_a_row_of_na_is_kept_to_be_counted(read):
    assert read("a,b\n1,2\nNA,NA\n,\n3,4\n")["a"].isna().tolist() == [False, True, False]


def test_a_row_of_totals_is_not_an_observation(read):
    with pytest.warns(UserWarning, match="last row"):
        assert len(read("kind,a\nu,1\nv,2\nTotal,3\n")) == 2
    with pytest.warns(UserWarning, match="kept"):
        assert len(read("kind,a\nu,1\nv,2\nTotal,7\n")) == 3


def test_xlsx_with_a_cover_sheet_a_title_and_numbers_typed_as_text(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "table.xlsx"
    book.active.append(["Read me"])
    sheet = book.create_sheet("data")
    rows = [[" größe ", "mass", "kind"], [1.5, 1200, "a b"], ["2,25", "NA", "c"], [" "]]
    for row in [["Survey"], [], *rows, [-3, "950", "None"], [4.75, 1010, "c"]]:
        sheet.append([None, *row])
    book.save(path)
    for options in ({}, {"sheet": "data"}, {"sheet": 1, "skip": 2}):
        assert_expected(read_table(path, **options))
    with pytest.raises(ValueError, match=r"no sheet 'raw'.*'data'"):
        read_table(path, sheet="raw")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_text_stays_text_and_comes_back(tmp_path, suffix):
    table = pd.DataFrame({"=1+1": [-1.5, 2.5], "<script>": ["=2+2", "@x"]}, index=["-a", "b"])
    path = tmp_path / f"table.{suffix}"
    write_table(table, path, index=True)
    if suffix == "xlsx":
        cells = [cell for row in openpyxl.load_workbook(path).active for cell in row]
        assert "f" not in {cell.data_type for cell in cells}
    else:
        text = path.read_text().replace("\t", ",")
        assert text == ",'=1+1,<script>\n'-a,-1.5,'=2+2\nb,2.5,'@x\n"
    assert_frame_equal(read_table(path), table)


def test_writing_refuses_an_input_and_an_unknown_format(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a\n1\n")
    with pytest.raises((ValueError, OSError), match="input"):
        write_table(EXPECTED, path, inputs=[path])
    with pytest.raises(ValueError, match=r"\.csv, \.tsv or \.xlsx"):
        write_table(EXPECTED, tmp_path / "table.doc")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["a\n1\n"]


@given(
    values=st.lists(st.tuples(*[st.floats(-1e12, 1e12)] * 2), min_size=1, max_size=8),
    marks=st.sampled_from([",.", ";,", "\t."]),
)
def test_numbers_come_back_to_the_last_bit(tmp_path_factory, values, marks):
    table, path = pd.DataFrame(values, columns=["a", "b"]), tmp_path_factory.mktemp("t") / "t.csv"
    table.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    assert_frame_equal(read_table(path), table, check_exact=True)


@pytest.mark.parametrize(("last", "value"), [("2,500", 2.5), ("2,5", 2.5), ("2.5", 2.5)])
def test_the_first_decimal_mark_may_come_late(last, value, tmp_path):
    path = tmp_path / "late.csv"
    path.write_text("day;rain\n" + "1.1.2020;0\n" * 1500 + f"2.1.2020;{last}\n")
    assert read_table(path)["rain"].iloc[-1] == value


def test_codes_can_keep_their_leading_zeros(tmp_path):
    path = tmp_path / "codes.csv"
    path.write_text("code,n\n007,0\n120,10\n")
    assert read_table(path)["code"].tolist() == [7, 120]
    assert read_table(path, keep_codes=True).to_dict("list") == {
        "code": ["007", "120"],
        "n": [0, 10],
    }
