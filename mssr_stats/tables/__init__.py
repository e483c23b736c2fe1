"""Reading tables as people save them, and writing tables that are safe to open."""

from mssr_stats.tables.reading import read_table
from mssr_stats.tables.writing import write_table

__all__ = ["read_table", "write_table"]
