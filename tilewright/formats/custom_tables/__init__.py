"""Anyone's own table, put into the native table's columns by obvious names or by `--map`."""

from tilewright.formats.custom_tables.column_names import MICROSECONDS_PER_UNIT
from tilewright.formats.custom_tables.translation import TranslatedTable, translate_table

__all__ = ["MICROSECONDS_PER_UNIT", "TranslatedTable", "translate_table"]
