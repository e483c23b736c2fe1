"""R-style formulas: from a formula and a table to checked matrices."""

from mssr_stats.formula.assemble import design
from mssr_stats.formula.checks import check_columns
from mssr_stats.formula.result import Design

__all__ = ["Design", "check_columns", "design"]
