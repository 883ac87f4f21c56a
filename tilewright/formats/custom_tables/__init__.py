"""Anyone's own table, put into the native table's columns by obvious names or by `--map`."""

from tilewright.formats.custom_tables.table import Translated, translate
from tilewright.formats.custom_tables.times import MICROSECONDS

__all__ = ["MICROSECONDS", "Translated", "translate"]
