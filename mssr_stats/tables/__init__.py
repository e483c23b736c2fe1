"""Reading tables as people save them, and writing tables that are safe to open."""

from mssr_stats.tables.reading import open_table, read_table
from mssr_stats.tables.table_file import TableFile
from mssr_stats.tables.writing import write_table

__all__ = ["TableFile", "open_table", "read_table", "write_table"]
