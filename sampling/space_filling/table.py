"""The sampler on a table whose columns are axes, with a memory of earlier samples."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tilewright.core.errors import TilewrightError
from tilewright.sampling.space_filling.stages import spread

Seen = pl.DataFrame | pl.Series | NDArray[np.bool_]


def sample_table(
    rows: pl.DataFrame, budget: int, seed: int, seen: Seen | None = None
) -> pl.DataFrame:
    """`budget` different rows that lie far apart, in the table's order; all if there are fewer.

    `seen` is a mask over `rows`, or a frame of rows sampled earlier. They are chosen only to fill
    a budget that the others cannot.
    """
    if budget < 0:
        raise TilewrightError(f"The budget is {budget}. Give a number of rows, 0 or more.")
    if rows.is_empty():
        return rows
    if seen is not None and not isinstance(seen, pl.DataFrame):
        seen = rows.filter(pl.Series(seen))
    rows = rows.unique(maintain_order=True)
    points = np.column_stack([_as_numbers(axis) for axis in rows])
    old = np.zeros(len(rows), np.bool_) if seen is None else is_seen(rows, seen)

    fresh, stale = np.flatnonzero(~old), np.flatnonzero(old)
    first = fresh[spread(points[fresh], budget, seed)]
    rest = stale[spread(points[stale], budget - len(first), seed)]
    return rows[np.union1d(first, rest)]


def is_seen(rows: pl.DataFrame, seen: pl.DataFrame) -> NDArray[np.bool_]:
    """For each of `rows`, whether `seen` holds it. Further columns of `seen` play no part."""
    found = np.zeros(len(rows), np.bool_)
    if seen.is_empty():
        return found
    if missing := [axis for axis in rows.columns if axis not in seen.columns]:
        raise TilewrightError(
            f"The rows to exclude have no {', '.join(missing)}. "
            "Exclude only samples of a space with the same axes."
        )
    # Numbered names leave "row" free, whatever the axes are called.
    keys = {str(i): _comparable(axis, rows, seen) for i, axis in enumerate(rows.columns)}
    numbered = rows.select(**keys).with_row_index("row")
    matches = numbered.join(seen.select(**keys), on=list(keys), how="semi", nulls_equal=True)
    found[matches["row"].to_numpy()] = True
    return found


def _comparable(axis: str, rows: pl.DataFrame, seen: pl.DataFrame) -> pl.Expr:
    """An axis in a type that both frames share: a trip through a file can change its own."""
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
    """Numbers stay as they are. Other values, and numbers with gaps, are spaced evenly in order."""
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
