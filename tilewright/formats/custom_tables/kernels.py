"""What a kernel's name says, whether it is in the table or in a list of names beside it."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES
from tilewright.formats import cells
from tilewright.formats.problems import Gaps
from tilewright.formats.sources import Source
from tilewright.formats.tables import Table, read_table

_NAMED_BY = ("kernel_name", "kernel", "solution", "name", "tile")
# Tensile's, a count of threads and then the tile as CK has it, and the first three sizes.
_TILES = [
    pattern.replace("#", r"(\d{1,4})")
    for pattern in (r"_MT#x#x#", r"\d+x#x#x#", r"(?:^|\D)#x#x#", r"^#x#$")
]
_SPLIT = r"(?i)(?:_GSU|split_?k[_=]?)([1-9]\d{0,4})"
_VARIANT = dict.fromkeys(("dtype", "out_dtype", "layout", "bias", "scaling"), pl.String)


def _is_list_header(names: Sequence[str]) -> bool:
    return sorted(names) == ["name", "solution_id"]


def read_solution_list(path: Source) -> Table | None:
    """The table, if it has just the columns `solution_id` and `name`."""
    try:
        return read_table(path, _is_list_header, "solution_id and name")
    except TilewrightError:
        return None


def with_named_axes(table: Table, gaps: Gaps) -> Table:
    """Fills in the tile, the split and Tensile's types from each row's kernel name."""
    names = _names(table, gaps)
    if names is None:
        return table
    distinct = names.drop_nulls().unique().alias("name").to_frame()
    read = distinct.with_columns(
        **{
            axis: pl.coalesce(pl.col("name").str.extract(tile, group) for tile in _TILES)
            for group, axis in enumerate(TILE_AXES, 1)
        },
        **{SPLIT_AXIS: pl.col("name").str.extract(_SPLIT)},
    )
    if (prefixes := distinct["name"].str.extract("^(Cijk_.*?)_MT")).is_not_null().any():
        variants = cells.for_each_distinct(prefixes.to_frame(), _variant, _VARIANT)
        read = read.with_columns(*variants.drop("fault"))
    read = names.alias("name").to_frame().join(read, "name", "left", maintain_order="left")
    stated = (column for column in read.drop("name") if column.is_not_null().any())
    return table.with_columns(**{c.name: table.column(c.name).fill_null(c) for c in stated})


def _variant(row: dict[str, Any]) -> dict[str, str | None]:
    from tilewright.formats.readers.tensile_names import (
        variant_columns,  # `readers` imports this package
    )

    return variant_columns(row["name"]) if row["name"] else {}


def _names(table: Table, gaps: Gaps) -> pl.Series | None:
    for column in _NAMED_BY:
        if column in table.columns:
            return table.column(column)
    # The list for x_timings.csv is x_solutions.csv.
    beside = re.sub("timings|results", "solutions", table.path.name)
    if "solution_id" not in table.columns or beside == table.path.name:
        return None
    path = table.path.with_name(beside)
    if not (path.is_file() and (listed := read_solution_list(path))):
        return None
    gaps.note(f"The names of its solutions are in {beside}.")
    rows = listed.frame.drop_nulls("solution_id").unique("solution_id", keep="first")
    ids = table.column("solution_id")
    return ids.replace_strict(rows["solution_id"], rows["name"], default=None)
