"""What all results have in common: a summary, and a report."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, ValuesView
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mssr_stats.report.blocks import Picture, Section, Summary, Table
from mssr_stats.report.page import write_page

_MOST_COLUMNS = 10


class Reported(ABC):
    """Something that writes a report. By default that is its summary and its `pictures`.

    A subclass may set `call` (the code that reproduces it), `inputs` (files that no output may
    replace) and `libraries` (those whose versions the page lists), and override `sections` or
    `_page`.
    """

    call: Any = ""
    inputs: Any = ()
    libraries: Sequence[str] = ()

    @abstractmethod
    def summary(self) -> Summary:
        """Return the result as text and tables."""

    def pictures(self) -> list[Picture]:
        """Return the report's plots, with their captions."""
        return []

    def sections(self) -> list[Section]:
        """Return what a report shows of the result, also where another one includes it."""
        summary = self.summary()
        return [Section(summary.title, *summary.blocks, *self.pictures())]

    def report(
        self,
        path: str | os.PathLike[str],
        include: Any = (),
        *,
        call: str = "",
        inputs: Iterable[object] = (),
        **shown: Any,
    ) -> Path:
        """Write one self-contained HTML page, and return its path.

        Args:
            include: Further results, such as a bootstrap or a DataFrame, to add as sections.
            call: The code to show as reproducing the result, in place of its own.
            inputs: Further files that the page must not replace.
            shown: Options of the result's `sections`.
        """
        return write_page(
            path,
            self._heading(),
            lambda: self._page(included(include), **shown),
            call=call or self.call,
            libraries=self.libraries,
            inputs=[*self.inputs, *inputs],
        )

    def _heading(self) -> str:
        """Return the title of the result's own page."""
        return self.summary().title

    def _page(self, further: list[Section], **shown: Any) -> list[Section]:
        """Return the sections of the result's own page, with the `further` ones in place."""
        return [*self.sections(**shown), *further]


class Result(Reported):
    """A result that also shows as its summary, when printed and in a notebook."""

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def included(results: Any) -> list[Section]:
    """Return the sections of what a report is to include: one result, or several."""
    results = (
        list(results) if isinstance(results, list | tuple | Iterator | ValuesView) else [results]
    )
    for result in results:
        if not (isinstance(result, pd.DataFrame) or hasattr(result, "sections")):
            raise ValueError(
                f"A report cannot include a {type(result).__name__}. Give tables, or results with "
                "reports of their own, such as fit.bootstrap()."
            )
    return [part for result in results for part in _sections_of(result)]


def _sections_of(result: Any) -> list[Section]:
    if isinstance(result, pd.DataFrame):
        return [Section(result.attrs.get("title", "Table"), *_panels(result))]
    return result.sections()


def _panels(frame: pd.DataFrame) -> list[Table]:
    """Cut a table too wide for the page into several, each led by the columns naming its rows."""
    width, decimals = frame.shape[1], frame.attrs.get("decimals")
    if width <= _MOST_COLUMNS:
        return [Table(frame, decimals=decimals)]
    keys = list(takewhile(lambda at: frame.dtypes.iloc[at].kind != "f", range(2)))
    rest = np.array_split(np.arange(len(keys), width), -(-width // _MOST_COLUMNS))
    return [Table(frame.iloc[:, [*keys, *own]], decimals=decimals) for own in rest]
