"""Tables in CSV, JSON Lines, a JSON array or Parquet, read into columns of text."""

from tilewright.formats.tables.base import FAULT, LINE, Table
from tilewright.formats.tables.delimited import HEADER_WITHIN, column_name, find_header
from tilewright.formats.tables.reader import read_table

__all__ = ["FAULT", "HEADER_WITHIN", "LINE", "Table", "column_name", "find_header", "read_table"]
