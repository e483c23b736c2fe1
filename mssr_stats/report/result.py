"""What results with a summary and report sections have in common."""

import os
from abc import abstractmethod
from pathlib import Path

from mssr_stats.report.blocks import Picture, Section, Summarised
from mssr_stats.report.page import write_page


class Result(Summarised):
    """A result that prints as its summary, and whose report is that summary and its plot."""

    @abstractmethod
    def pictures(self) -> list[Picture]:
        """Return the report's plots, with their captions."""

    def sections(self) -> list[Section]:
        """Return the section of a report."""
        summary = self.summary()
        return [Section(summary.title, *summary.blocks, *self.pictures())]

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained HTML page, and return its path."""
        return write_page(path, self.summary().title, self.sections)
