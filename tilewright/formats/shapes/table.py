"""Reads a table of sizes or of problems' keys, with optional dtype, layout and counts."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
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
from tilewright.formats.problems import ReadContext, ReadOptions, read_problems
from tilewright.formats.shapes import aiter, named_sizes
from tilewright.formats.tables import PARSE_ERROR, TextTable, column_name, find_header, read_table

_REQUIRED_COLUMNS = "the columns m, n and k (or problem)"
_OTHER_FORMATS_HINT = (
    "A list of MxNxK, or a log of hipBLASLt, rocBLAS, MIOpen, AITER or TunableOp calls, "
    "will also do. Name any other op's sizes, as in --op rmsnorm --dims rows,cols."
)
_HEADERLESS_COLUMNS: Sequence[str] = ("m", "n", "k", "count")
_COUNT_COLUMNS = ("count", "counts", "call_count", "calls", "num_calls", "occurrences")
_WEIGHT_COLUMNS = ("weight", "weights", "frequency", "freq")
_USED_COLUMNS = {"problem", "op", "layout", "bias", "scaling", *aiter.COLUMNS, *PROBLEM_ALIASES}


def has_header(head: Sequence[str], within: int, forms: Sequence[ReadOptions] = ()) -> bool:
    """Return whether one of the first `within` lines is the header."""
    header = find_header(head, partial(_is_header, forms))
    return header is not None and header.rows_from <= within


def _is_header(forms: Sequence[ReadOptions], columns: Sequence[str]) -> bool:
    return has_sizes(columns) or any(named_sizes.has_columns(columns, form) for form in forms)


def read(
    path: Path, context: ReadContext, forms: Sequence[ReadOptions] = ()
) -> Iterable[tuple[Problem, float]]:
    """Read a table. `forms` are those in which it may hold named problems."""
    options = context.options
    needs, headerless, hint = _REQUIRED_COLUMNS, _HEADERLESS_COLUMNS, _OTHER_FORMATS_HINT
    if len(forms) == 1 and (options.dims or options.op == forms[0].op):
        needs, hint = f"the columns {', '.join(forms[0].dims)} (or problem)", "Add one."
        headerless = tuple(dict.fromkeys([*map(column_name, forms[0].dims), "count"]))
    table = read_table(path, partial(_is_header, forms), needs, headerless, hint, keep_case=True)
    if form := named_sizes.form_of(table, options, forms):
        return _read_named(without_totals(table, context), form, context)
    table.check_distinct_names()
    return _read_built_in(table, context)


def _weight_column(columns: Collection[str]) -> str:
    return next((name for name in (*_WEIGHT_COLUMNS, *_COUNT_COLUMNS) if name in columns), "@none")


def _read_named(
    table: TextTable, form: ReadOptions, context: ReadContext
) -> Iterable[tuple[Problem, float]]:
    table.raise_first_error(table.frame[PARSE_ERROR])
    used = {*map(table.find_column, (*form.dims, *form.tags)), "op", "dtype", "problem"}
    weight = _weight_column({*table.columns} - used)
    for notice in table.notices:
        context.note(notice)
    if form.dims and (
        unused := [table.headers[c] for c in table.columns if c not in {*used, weight}]
    ):
        context.note(f"These columns are not used: {', '.join(unused)}.")
    problems = named_sizes.read_problems(table, form, context.options.op)
    if weight not in table.columns and "time_us" in table.columns:  # its rows are not calls
        return dict.fromkeys(problems, 1.0).items()
    return zip(problems, _weights(table, weight, context), strict=True)


def _read_built_in(table: TextTable, context: ReadContext) -> Iterable[tuple[Problem, float]]:
    weight = _weight_column(table.columns)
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
