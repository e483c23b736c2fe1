import pandas as pd
import pytest

import mssr_stats as ms
from mssr_stats.cli import main


def test_faithful_with_every_output(tmp_path, capsys):
    page, table, rows = (tmp_path / name for name in ("page.html", "scores.csv", "rows.csv"))
    outputs = ["--report", str(page), "--table", str(table), "--labels", str(rows)]
    assert main(["select", "faithful", *outputs]) == 0
    assert "Best by SBC: EEE with 3 components." in capsys.readouterr().out
    expected = ms.select_mixture("~ .", ms.datasets.load("faithful"))
    pd.testing.assert_frame_equal(pd.read_csv(table), expected.table)
    assert list(pd.read_csv(rows)[".component"]) == list(expected.best().labels_)
    assert "mssr select faithful --report" in page.read_text()


def test_a_column_named_like_a_spreadsheet_formula_stays_text(tmp_path):
    source, rows = tmp_path / "in.csv", tmp_path / "rows.csv"
    ms.datasets.load("faithful").set_axis(["=1+1", "b"], axis=1).to_csv(source, index=False)
    assert main(["select", str(source), "--components", "1-2", "--labels", str(rows)]) == 0
    assert rows.read_text(encoding="utf-8-sig").lstrip('"').startswith("'=1+1")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere.csv"], "There is no file nowhere.csv"),
        (["faithful", "~ wating"], "wating"),
        (["faithful", "--families", "ABC"], "no family 'ABC'"),
        (["faithful", "--report", "no/such/page.html"], "does not exist"),
        (["faithful", "--report", "same", "--table", "same"], "same name"),
        (["faithful", "--resolution", "fine"], "--resolution"),
    ],
)
def test_a_mistake_gives_one_message(words, message, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    assert main(["select", *words]) == 1
    printed = capsys.readouterr()
    assert message in printed.err and printed.err.count("\n") == 1 and not printed.out


def test_the_input_is_never_replaced(tmp_path):
    source = tmp_path / "in.csv"
    ms.datasets.load("faithful").to_csv(source, index=False)
    before = source.read_bytes()
    (tmp_path / "link.csv").symlink_to(source)
    assert main(["select", str(source), "--table", str(tmp_path / "link.csv")]) == 1
    assert source.read_bytes() == before
