"""Samples a table whose columns are axes, avoiding rows that were sampled before."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tilewright.core.errors import TilewrightError
from tilewright.sampling.space_filling.stages import spread

Seen = pl.DataFrame | pl.Series | NDArray[np.bool_]


def sample_table(
    rows: pl.DataFrame, budget: int, seed: int, seen: Seen | None = None
) -> pl.DataFrame:
    """Return `budget` distinct rows that lie far apart, in table order; all if there are fewer.

    `seen` is a mask over `rows`, or a frame of rows sampled earlier. Those rows are chosen only if
    the others cannot fill the budget.
    """
    if budget < 0:
        raise TilewrightError(f"The budget is {budget}. Give a number of rows, 0 or more.")
    if rows.is_empty():
        return rows
    if seen is not None and not isinstance(seen, pl.DataFrame):
        seen = rows.filter(pl.Series(seen))
    rows = rows.unique(maintain_order=True)
    points = np.column_stack([_as_numbers(axis) for axis in rows])
    was_seen = np.zeros(len(rows), np.bool_) if seen is None else is_seen(rows, seen)

    new_rows, seen_rows = np.flatnonzero(~was_seen), np.flatnonzero(was_seen)
    first = new_rows[spread(points[new_rows], budget, seed)]
    rest = seen_rows[spread(points[seen_rows], budget - len(first), seed)]
    return rows[np.union1d(first, rest)]


def is_seen(rows: pl.DataFrame, seen: pl.DataFrame) -> NDArray[np.bool_]:
    """Return whether each of `rows` occurs in `seen`. Extra columns of `seen` are ignored."""
    found = np.zeros(len(rows), np.bool_)
    if seen.is_empty():
        return found
    if missing := [axis for axis in rows.columns if axis not in seen.columns]:
        raise TilewrightError(
            f"The rows to exclude have no {', '.join(missing)}. "
            "Exclude only samples of a space with the same axes."
        )
    # Number the key columns, so that none can clash with "row", whatever the axes are called.
    keys = {str(i): _comparable(axis, rows, seen) for i, axis in enumerate(rows.columns)}
    numbered = rows.select(**keys).with_row_index("row")
    matches = numbered.join(seen.select(**keys), on=list(keys), how="semi", nulls_equal=True)
    found[matches["row"].to_numpy()] = True
    return found


def _comparable(axis: str, rows: pl.DataFrame, seen: pl.DataFrame) -> pl.Expr:
    """Cast an axis to a type that both frames share, since storing it in a file can change it."""
    types = {rows.schema[axis], seen.schema[axis]}
    column = pl.selectors.by_name(axis).as_expr()
    if len(types) == 1:
        return column
    if all(dtype.is_integer() for dtype in types):
        return column.cast(pl.Int128)
    if all(dtype.is_numeric() or dtype == pl.Boolean for dtype in types):
        return column.cast(pl.Float64)
    text = column.cast(pl.String)
    return text.str.to_lowercase() if pl.Boolean() in types else text


def _as_numbers(axis: pl.Series) -> NDArray[np.float64]:
    """Return an axis as numbers. Text, and numbers with missing values, are replaced by rank."""
    if axis.dtype.is_nested():
        raise TilewrightError(
            f"Axis {axis.name} holds lists or records. Give each of their parts its own column."
        )
    if axis.dtype.is_numeric() or axis.dtype == pl.Boolean:
        numbers = axis.cast(pl.Float64).to_numpy()
        if np.isfinite(numbers).all():
            return numbers
    else:
        axis = axis.cast(pl.String)
    return axis.rank("dense").fill_null(0).cast(pl.Float64).to_numpy()
