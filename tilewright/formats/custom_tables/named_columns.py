"""Sorts the columns of a table of named problems into sizes, tags, axes and native columns.

Sizes, tags and axes keep the user's spelling, and none of the GEMM's column names means anything.
"""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops import OPS, is_named_key, op_name, parse_problem
from tilewright.core.ops.base import BUILT_IN_TAGS
from tilewright.core.ops.gemm import Gemm
from tilewright.core.ops.named import NamedProblem
from tilewright.formats import cells
from tilewright.formats.custom_tables import column_names
from tilewright.formats.custom_tables.derived_columns import is_verdict
from tilewright.formats.problems import ReadContext, ReadOptions
from tilewright.formats.results import (
    DETAIL_COLUMNS,
    EXPORTED_COLUMNS,
    TEXT_COLUMNS,
    WORK_COLUMNS,
    journal_columns,
)
from tilewright.formats.tables import PARSE_ERROR, TextTable, column_name

NATIVE_COLUMNS = {
    *TEXT_COLUMNS, *DETAIL_COLUMNS, *WORK_COLUMNS, *column_names.US_PER_UNIT,
    "problem", "op", "dtype", "config", "status", "disturbed", "bytes_moved", "tflops", "gflops",
    "unit",
}  # fmt: skip

_DTYPE_COLUMNS = ("dtype", "data_type", "datatype")
# A kernel's constant may have one of these names. It is then in capitals, unlike other headers.
_NATIVE_UNLESS_CAPITALS = (
    "method", "version", "occupancy", "unit", "config", "programs", "bytes", "layout", "bias",
    "scaling",
)  # fmt: skip
_AXIS_NAME = re.compile(
    r"block|tile|warp|stage|split|unroll|wave|thread|cta|vec|group_size|kpack|^b[mnk]$"
)


def with_op(table: TextTable, context: ReadContext) -> TextTable:
    """Apply `--op`, which names the table's op, or else chooses one of its several ops."""
    options = context.options
    if not options.op or "op" in map(table.find_column, options.dims + options.tags):
        return table
    ops = cells.map_values(table.column("op"), op_name)
    if ops.drop_nulls().n_unique() > 1:
        if op_name(options.op) not in ops:
            error = unknown_name_error("op", options.op, ops.drop_nulls().unique())
            raise TilewrightError(f"{table.path}: {error}")
        table = context.omit_rows(table, ops != op_name(options.op), "rows of other ops")
    return table.with_columns(op=pl.lit(options.op))


def is_named(table: TextTable, options: ReadOptions) -> pl.Series:
    """Return whether each row is of a named problem, by its key or else by `--dims` and its op."""
    by_key = cells.map_values(table.column("problem"), _is_of_named_problem, pl.Boolean)
    if not options.dims:  # a row with no key goes with the others, to be quarantined
        has_only_keys = not column_names.has_gemm_sizes(table.columns)
        return by_key.fill_null(has_only_keys and bool(by_key.any()))
    if not options.allows_gemm:
        return by_key.fill_null(True)
    is_gemm = cells.map_values(table.column("op"), _is_gemm, pl.Boolean)
    return by_key.fill_null(~is_gemm.fill_null(True))


def _is_of_named_problem(text: str) -> bool | None:
    """Return whether a key is that of a named problem, or None for text that is no key."""
    op, colon, _ = text.partition(":")
    return is_named_key(text) or (False if colon and op_name(op) in OPS else None)


def _is_gemm(op: str) -> bool:
    return issubclass(OPS.get(op_name(op), object), Gemm)


def with_problem_keys(
    table: TextTable, context: ReadContext, mapped: Mapping[str, str]
) -> TextTable:
    """Replace the columns of the op, the sizes and the tags with a `problem` column of keys.

    `mapped` gives the table's column for each native name in `--map`.
    """
    options, keyed = context.options, mapped.get("problem", "problem")
    keys = table.column(keyed)
    if not options.dims or cells.map_values(keys, is_named_key, pl.Boolean).sum() == len(keys):
        return _without_restated_columns(table, keys)
    sizes, tags = _size_and_tag_columns(table, options, mapped)
    op, claimed = mapped.get("op", "op"), {*sizes.values(), *tags.values()}
    ops = table.column(op).clear(len(keys)) if op in claimed else table.column(op)
    if default_op := options.op or (Gemm.op if options.has_gemm_dims else None):
        ops = ops.fill_null(default_op)
    elif ops.is_null().all():
        raise TilewrightError(f"{table.path} has no column `op`. Name its op, as in --op rmsnorm.")
    context.note(f"Sizes: {', '.join(sizes)}." + f" Tags: {', '.join(tags)}." * bool(tags))
    problems = _problem_keys(table, ops, sizes, tags, options.dtype)
    errors = table.frame[PARSE_ERROR].fill_null(problems["fault"])
    frame = table.frame.drop({*claimed, op, keyed}, strict=False)
    return replace(table, frame=frame.with_columns(problems["problem"], errors))


def _size_and_tag_columns(
    table: TextTable, options: ReadOptions, mapped: Mapping[str, str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the column of each size, and of each tag. Those of a GEMM are tags unasked."""
    names: dict[str, str] = {}  # by column
    for name in (*options.dims, *(tag for tag in options.tags if tag.lower() != "dtype")):
        if not (column := mapped.get(column_name(name)) or table.find_column(name)):
            raise unknown_column_error(table, name)
        if names.setdefault(column, name) != name:
            raise TilewrightError(
                f"{table.path}: {names[column]} and {name} are the same column. Give it once."
            )
    for tag in BUILT_IN_TAGS:
        spellings = _DTYPE_COLUMNS if tag == "dtype" else (tag,)
        found = (c for c in spellings if c in table.columns and not _is_constant(table, c))
        if (column := mapped.get(tag) or next(found, None)) and tag not in names.values():
            names.setdefault(column, tag)
    sizes = {name: column for column, name in names.items() if name in options.dims}
    return sizes, {name: column for column, name in names.items() if name not in sizes}


def unknown_column_error(table: TextTable, name: str) -> TilewrightError:
    error = unknown_name_error("column", name, table.headers.values())
    return TilewrightError(f"{table.path}: {error}")


def _problem_keys(
    table: TextTable,
    ops: pl.Series,
    sizes: Mapping[str, str],
    tags: Mapping[str, str],
    default_dtype: str | None,
) -> pl.DataFrame:
    """Return `problem` and `fault`. `sizes` and `tags` give the column of each name."""
    parts = {"op": ops}
    for name, column in sizes.items():
        parts[f"size {name}"] = cells.parse_integers(table, column)
        parts[f"text {name}"] = table.column(column)
    for name, column in tags.items():
        parts[f"tag {name}"] = cells.parse_axis_column(table, column).cast(pl.String)

    def key_of(row: dict[str, Any]) -> dict[str, str]:
        for name in sizes:
            if row[f"size {name}"] is None:
                text = row[f"text {name}"]
                fault = f"{text!r}, not a whole number below 2^63" if text else "missing"
                raise TilewrightError(f"{name} is {fault}")
        if not row["op"]:
            raise TilewrightError("op is missing")
        stated = {
            name: cells.parse_axis_value(text) for name in tags if (text := row[f"tag {name}"])
        }
        if str(stated.get("scaling", "")).lower() == "none":  # as in a GEMM's table
            del stated["scaling"]
        default = {"dtype": default_dtype} if default_dtype and "dtype" not in sizes else {}
        dims = {name: row[f"size {name}"] for name in sizes}
        return {"problem": NamedProblem.of(op_name(row["op"]), dims, default | stated).key}

    return cells.map_distinct_rows(pl.DataFrame(parts), key_of, {"problem": pl.String})


def _without_restated_columns(table: TextTable, keys: pl.Series) -> TextTable:
    """Drop the columns that repeat a size or a tag of the keys, or that an export added."""

    def names_in(row: dict[str, Any]) -> dict[str, list[str]]:
        variant = parse_problem(row[keys.name] or "").variant
        return {"names": [*variant.dims, *variant.tags]}

    found = cells.map_distinct_rows(keys.unique().to_frame(), names_in, {"names": pl.List(str)})
    names = {name for names in found["names"].drop_nulls().to_list() for name in names}
    restated = {name for name in table.columns if table.headers.get(name) in names}
    dropped = (restated - NATIVE_COLUMNS) | {*EXPORTED_COLUMNS, "dims", "tags"}
    return replace(table, frame=table.frame.drop(dropped, strict=False))


def with_axes_hidden(table: TextTable, mapped: Collection[str]) -> TextTable:
    """Give each axis a column name that no rule for native columns matches.

    `headers` still has its spelling. So `BLOCK_M` is no tile, and `BLOCK_S` no time in seconds.
    """
    hidden = {name: f"@{table.columns.index(name)}" for name in _axis_columns(table, mapped)}
    headers = {hidden.get(name, name): header for name, header in table.headers.items()}
    return replace(table, frame=table.frame.rename(hidden), headers=headers)


def _axis_columns(table: TextTable, mapped: Collection[str] = ()) -> list[str]:
    """Return the columns that are not native, a time, a check or another metric."""
    named_as_times = [timed.column for timed in column_names.find_time_columns(table.columns)]
    times = [
        name
        for name in named_as_times
        if name in mapped or column_names.has_time_word(name) or not is_whole(table, name)
    ] or named_as_times

    def is_native(name: str) -> bool:
        if _is_constant(table, name):
            return False
        native = column_names.native_name(name)
        return name in NATIVE_COLUMNS | journal_columns(table) or (
            native in NATIVE_COLUMNS - {"dtype"} and native not in table.columns
        )

    return [
        name
        for name in table.columns
        if not (name in (*mapped, *times) or is_native(name) or column_names.is_metric(name))
        and not is_verdict(table, name)
    ]


def _is_constant(table: TextTable, name: str) -> bool:
    """Return whether a column with a native name is an axis all the same, by its capitals."""
    if name not in _NATIVE_UNLESS_CAPITALS or not table.headers[name].isupper():
        return False
    return not all(header.isupper() for header in table.headers.values())


def is_whole(table: TextTable, name: str) -> bool:
    """Return whether each filled cell of a column is a whole number in plain digits."""
    return table.column(name).drop_nulls().unique().str.contains(r"^-?\d+$").all()


def unknown_sizes_error(table: TextTable) -> TilewrightError | None:
    """Return an error that shows `--dims` with the likely columns, or None if there are none."""
    candidates = [name for name in _axis_columns(table) if name not in BUILT_IN_TAGS]
    if not (sizes := _likely_sizes(table, candidates)):
        return None
    switches = [
        name
        for name in candidates
        if table.headers[name].islower()
        and set(table.column(name).unique().str.to_lowercase()) == {"true", "false"}
    ]
    flags = [
        f"{flag} {shlex.quote(','.join(table.headers[name] for name in names))}"
        for flag, names in (("--dims", sizes), ("--tags", switches))
        if names
    ] + ["--op NAME"] * ("op" not in table.columns)
    return TilewrightError(
        f"{table.path} does not say which of its columns are the problem's sizes. Name them, as "
        f"in {' '.join(flags)}, and check that guess: any column that is not in --dims or --tags "
        "is tuned. A GEMM needs m, n and k, which --map can name. "
        f"Its columns: {', '.join(table.headers.values())[:400]}."
    )


def _likely_sizes(table: TextTable, candidates: Sequence[str]) -> list[str]:
    """Return the first run of columns of whole numbers that do not look like axes."""
    counts = [
        name
        for name in candidates
        if 2 * (table.column(name).cast(pl.Float64, strict=False) % 1 == 0).sum() > len(table.frame)
    ]
    likely: list[str] = []
    for name in counts:
        # In capitals, a size is a constant of the kernel. Unlike an axis, it adds few problems.
        is_swept = (
            bool(likely)
            and table.headers[name].isupper()
            and not table.headers[likely[0]].isupper()
            and table.frame[[*likely, name]].n_unique() > 2 * table.frame[likely].n_unique()
        )
        if not (_AXIS_NAME.search(name) or is_swept):
            likely.append(name)
        elif likely:
            break
    return likely or counts[:2]
