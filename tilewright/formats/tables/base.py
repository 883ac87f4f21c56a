"""A table as its file had it, whatever the format."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.formats.sources import Source

LINE, FAULT = "@line", "@fault"  # no header can give these names

_WORDS_FOR_NOTHING = ["null", "NULL", "None", "NA", "N/A", "n/a", "#N/A", "\\N"]


@dataclass(frozen=True)
class Table:
    """Every cell is text or null. `LINE` says where a row was; `FAULT`, why it was unreadable."""

    path: Source
    frame: pl.DataFrame
    headers: Mapping[str, str]  # each column's name as the file spelled it
    typed_by_hand: bool = False  # so numbers may be spelled as a locale has them
    notices: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [name for name in self.frame.columns if name not in (LINE, FAULT)]

    def column(self, name: str) -> pl.Series:
        """Null where a cell is empty or says so, and throughout if there is no such column."""
        if name in self._with_words_for_nothing:
            return self.frame[name].replace(_WORDS_FOR_NOTHING, None)
        if name in self.frame.columns:
            return self.frame[name]
        return pl.Series(name, [None], pl.String).new_from_index(0, len(self.frame))

    @cached_property
    def _with_words_for_nothing(self) -> set[str]:
        found = self.frame.select(pl.col(pl.String).is_in(_WORDS_FOR_NOTHING).any())
        return {column.name for column in found if column[0]}

    def with_columns(self, **columns: pl.Expr | pl.Series) -> Self:
        return replace(self, frame=self.frame.with_columns(**columns))

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.frame[LINE][row]}"

    def refuse(self, faults: pl.Series, cure: str = "Correct or remove that row.") -> None:
        """Raise for the first row that has a fault."""
        for row in faults.is_not_null().arg_true()[:1]:
            raise TilewrightError(f"{self.where(row)}: {faults[row]}. {cure}")
