"""R-style formulas: from a formula and a table to checked matrices."""

from mssr_stats.formula.checks import check_columns
from mssr_stats.formula.matrices import Design
from mssr_stats.formula.model_frame import design, read_weights
from mssr_stats.formula.specification import DesignSpec

__all__ = ["Design", "DesignSpec", "check_columns", "design", "read_weights"]
