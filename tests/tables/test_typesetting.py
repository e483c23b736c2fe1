"""Tables for a paper: text stays text, and numbers are rounded for a reader."""

import pandas as pd

from mssr_stats.tables import write_table

TABLE = pd.DataFrame(
    {"estimate": [12.3456, 0.000123], "p": [0.0412, 4e-9]},
    pd.Index(["a_1 & b|c", r"\input{x}"], name="term"),
)


def test_latex(tmp_path):
    write_table(TABLE, tmp_path / "t.tex")
    lines = (tmp_path / "t.tex").read_text().splitlines()
    assert lines[0] == r"\begin{tabular}{lrr}"
    assert r"a\_1 \& b\textbar{}c & 12.346 & 0.041 \\" in lines
    assert r"\textbackslash{}input\{x\} & 0.00012 & \textless{}0.001 \\" in lines


def test_markdown_of_a_series(tmp_path):
    write_table(TABLE["p"], tmp_path / "t.md")
    first = (tmp_path / "t.md").read_text().splitlines()[2]
    assert first.split() == ["|", r"a\_1", r"\&", r"b\|c", "|", "0.041", "|"]
