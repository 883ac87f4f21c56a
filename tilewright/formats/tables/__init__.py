"""Reads a table in CSV, JSON Lines, a JSON array or Parquet into columns of text."""

from tilewright.formats.tables.delimited import HEADER_SEARCH_LINES, column_name, find_header
from tilewright.formats.tables.reader import LINE, PARSE_ERROR, TextTable, read_table

__all__ = [
    "HEADER_SEARCH_LINES",
    "LINE",
    "PARSE_ERROR",
    "TextTable",
    "column_name",
    "find_header",
    "read_table",
]
