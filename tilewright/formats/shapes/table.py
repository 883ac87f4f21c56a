"""Reads a table of shapes: m, n and k (or `problem`), with optional dtype, layout and counts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.formats import cells
from tilewright.formats.custom_tables.column_names import PROBLEM_ALIASES, has_sizes, native_name
from tilewright.formats.custom_tables.derived_columns import (
    is_other_routine,
    layout_renames,
    with_combined_dtype,
    with_layout,
    with_sizes,
    without_totals,
)
from tilewright.formats.problems import ReadContext, read_problems
from tilewright.formats.shapes import aiter
from tilewright.formats.tables import PARSE_ERROR, TextTable, find_header, read_table

_REQUIRED_COLUMNS = "the columns m, n and k (or problem)"
_OTHER_FORMATS_HINT = (
    "A list of MxNxK, or a log of hipBLASLt, rocBLAS, MIOpen, AITER or TunableOp calls, "
    "will also do."
)
_HEADERLESS_COLUMNS = ("m", "n", "k", "count")
_COUNT_COLUMNS = ("count", "counts", "call_count", "calls", "num_calls", "occurrences")
_WEIGHT_COLUMNS = ("weight", "weights", "frequency", "freq")
_USED_COLUMNS = {"problem", "op", "layout", "bias", "scaling", *aiter.COLUMNS, *PROBLEM_ALIASES}


def has_header(head: Sequence[str], within: int) -> bool:
    """Return whether one of the first `within` lines is the header."""
    header = find_header(head, has_sizes)
    return header is not None and header.rows_from <= within


def read(path: Path, context: ReadContext) -> Iterable[tuple[Problem, float]]:
    table = read_table(path, has_sizes, _REQUIRED_COLUMNS, _HEADERLESS_COLUMNS, _OTHER_FORMATS_HINT)
    weight = next(
        (name for name in (*_WEIGHT_COLUMNS, *_COUNT_COLUMNS) if name in table.columns), "weight"
    )
    renames = layout_renames(table := without_totals(table, context))
    table = replace(table, frame=table.frame.rename(renames))
    for notice in table.notices:
        context.note(notice)
    if unused := [
        table.headers[c]
        for c in table.columns
        if not {c, native_name(c)} & {*_USED_COLUMNS, *renames.values(), weight}
    ]:
        context.note(f"These columns are not used: {', '.join(unused)}.")
    table.raise_first_error(table.frame[PARSE_ERROR])
    table = with_layout(with_sizes(_with_native_names(table)), context, "add a layout column")
    if "b_dtype" in table.columns:
        table = with_combined_dtype(table)
        is_mixed = table.frame[PARSE_ERROR].is_not_null()
        table = table.with_columns(**{PARSE_ERROR: pl.lit(None, pl.String)})
        table = context.omit_rows(table, is_mixed, "rows whose A and B have different types")
    for kind, count in context.omitted.items():
        context.note(f"Passed over {kind}: {count:,}.")
    table = aiter.with_native_columns(table, context)
    _refuse_other_routines(table)
    problems = read_problems(table, context)
    table.raise_first_error(problems["fault"])
    return zip(
        map(parse_problem, problems["problem"]), _weights(table, weight, context), strict=True
    )


def _with_native_names(table: TextTable) -> TextTable:
    spellings = {
        native: sorted(
            (name for name in table.columns if native_name(name) == native), key=native.__ne__
        )
        for native in PROBLEM_ALIASES
    }
    return table.with_columns(
        **{
            native: pl.coalesce(map(table.column, columns))
            for native, columns in spellings.items()
            if columns
        }
    )


def _refuse_other_routines(table: TextTable) -> None:
    names = table.column("function")
    for row in is_other_routine(names).arg_true()[:1]:
        raise TilewrightError(
            f"{table.location(row)}: {names[row]} is not a GEMM. Remove that row."
        )


def _weights(table: TextTable, name: str, context: ReadContext) -> list[float]:
    text = table.column(name)
    read_cells = cells.parse_floats if name in _WEIGHT_COLUMNS else cells.parse_integers
    weights = read_cells(table, name).cast(pl.Float64)
    usable = weights.is_between(0, 2.0**63).fill_null(False) | text.is_null()
    kind = "a number" if name in _WEIGHT_COLUMNS else "a whole number"
    table.raise_first_error(
        (f"{name} is '" + text + "'").set(usable, None), f"Give {kind}, 0 or more."
    )
    if name in table.columns and text.has_nulls():
        context.note(f"Rows with no {name} weigh 1.")
    return weights.fill_null(1.0).to_list()
