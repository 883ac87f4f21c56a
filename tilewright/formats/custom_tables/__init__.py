"""Maps a user's own table onto the native columns, by well-known names or by `--map`."""

from tilewright.formats.custom_tables.column_names import US_PER_UNIT
from tilewright.formats.custom_tables.named_columns import NATIVE_COLUMNS
from tilewright.formats.custom_tables.translation import TranslatedTable, translate_table

__all__ = ["NATIVE_COLUMNS", "US_PER_UNIT", "TranslatedTable", "translate_table"]
