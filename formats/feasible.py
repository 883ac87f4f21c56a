"""A user's table of feasible rows, in which every column is an axis."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from formats import cells
from formats.tables import FAULT, Table, read_table


def read_feasible_rows(path: Path) -> pl.DataFrame:
    """Each column under the file's own name for it, as integers, floats, booleans or text."""
    table = read_table(path, _is_header, "a name for each axis")
    table.refuse(table.frame[FAULT])
    axes = [name for name in table.columns if table.frame[name].is_not_null().any()]
    gaps = [
        pl.when(pl.col(name).is_null()).then(pl.lit(f"{table.headers[name]} is empty"))
        for name in axes
    ]
    table.refuse(table.frame.select(pl.coalesce(gaps)).to_series(), "Give every axis a value.")
    return pl.DataFrame({table.headers[name]: _typed(table, name) for name in axes})


def _is_header(names: Sequence[str]) -> bool:
    return any(names) and not any(re.fullmatch(r"[\d_]+|true|false", name) for name in names)


def _typed(table: Table, name: str) -> pl.Series:
    text = table.frame[name]
    levels = text.unique()
    if levels.str.to_lowercase().is_in(["true", "false"]).all():
        return cells.booleans(table, name)
    # 007 is a label, and so is a whole number that a float would round.
    if levels.str.contains(r"^0\d|^-?\d{19,}$|[^-+\d.,eE\s'\u2019\u2212]").any():
        return text
    is_whole = levels.str.contains(r"^-?\d+([.,]0+)?$").all()
    if not is_whole and not levels.str.contains(r"\.").any():
        is_whole = levels.str.contains(r"^-?\d{1,3}(\D\d{3})*$").all()
    values = cells.integers(table, name) if is_whole else cells.numbers(table, name)
    return values if values.is_finite().fill_null(False).all() else text
