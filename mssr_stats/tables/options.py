"""The options that settle how an ambiguous table is read."""

from dataclasses import dataclass

from mssr_stats.arguments import check_count
from mssr_stats.tables.layout import SPACES

_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": SPACES, " ": SPACES}


@dataclass(kw_only=True)
class ReadOptions:
    """The arguments of `read_table`, checked. None leaves the choice to the file."""

    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None
    sheet: str | int | None = None
    header_rows: int | None = None
    keep_codes: bool = False
    keep_footer: bool = False
    value_labels: bool = True

    def __post_init__(self) -> None:
        sep = self.sep = self.sep and _SEPARATORS.get(self.sep, self.sep)
        if sep not in (None, SPACES) and (len(str(sep)) != 1 or sep in ('"', "\r", "\n")):
            raise ValueError(f"--sep (sep=) must be one character, 'tab' or 'space'; got {sep!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"--decimal (decimal=) must be '.' or ','; got {self.decimal!r}.")
        if self.skip is not None:
            check_count("--skip (skip=)", self.skip, 0)
        if self.header_rows is not None:
            check_count("--header-rows (header_rows=)", self.header_rows, 1)
