"""Anyone's own table, put into the native table's columns by obvious names or by `--map`."""

from formats.own.table import Translated, translate
from formats.own.times import MICROSECONDS

__all__ = ["MICROSECONDS", "Translated", "translate"]
