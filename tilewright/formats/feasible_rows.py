"""Reads a user's table of feasible configs, in which every column is an axis."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tilewright.formats import cells
from tilewright.formats.tables import PARSE_ERROR, TextTable, read_table

_FAILED_FORMULA = r"^(#N/A|#[A-Z/0]+[!?]|NaN|nan)$"


def read_feasible_rows(path: Path) -> pl.DataFrame:
    """Return the table under its own column names, as integers, floats, booleans or text."""
    table = read_table(path, _is_header, "a name for each axis")
    table.raise_first_error(table.frame[PARSE_ERROR])
    axes = [name for name in table.columns if table.frame[name].is_not_null().any()]
    missing = [
        pl.when(pl.col(name).is_null() | pl.col(name).str.contains(_FAILED_FORMULA)).then(
            pl.lit(f"{table.headers[name]} has no value")
        )
        for name in axes
    ]
    table.raise_first_error(
        table.frame.select(pl.coalesce(missing)).to_series(), "Give every axis a value."
    )
    return pl.DataFrame({table.headers[name]: _axis_column(table, name) for name in axes})


def _is_header(names: Sequence[str]) -> bool:
    return any(names) and not any(re.fullmatch(r"[\d_]+|true|false", name) for name in names)


def _axis_column(table: TextTable, name: str) -> pl.Series:
    # Other tables read "None" as an empty cell. Here it is a value, such as an epilogue's.
    return (
        table.frame[name]
        if table.column(name).has_nulls()
        else cells.parse_axis_column(table, name)
    )
