"""Renames a table's columns to the native ones, and splits a row with several times into rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops import OPS, op_name
from tilewright.formats.custom_tables import column_names, derived_columns, named_columns
from tilewright.formats.custom_tables.column_names import US_PER_UNIT, TimeColumn
from tilewright.formats.problems import ReadContext, ReadOptions
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import TextTable, column_name, read_table

_GEMM_SIZES = "m, n and k (or problem, or the sizes that --dims names)"
_TIME = "a time that names its unit (time_us or time_ms)"
_MAP_HINT = (
    "It is no tool's output that Tilewright knows. --map names the columns of your own table."
)
_SPEED_COLUMNS = ("tflops", "gflops")
_LAYOUT_COLUMNS = ("trans_a", "trans_b", "order_a", "order_b", "order_c")
_CONSUMED_COLUMNS = ("shape", *_LAYOUT_COLUMNS, "b_dtype", "function", "unit", "tile")


_Mapping = Sequence[tuple[str, str]]  # pairs of a native name and the table's column


@dataclass(frozen=True)
class TranslatedTable:
    native: TextTable
    original: TextTable  # the same rows as the file had them
    is_named: bool  # whether its problems are named ones, or else of the built-in ops


def translate_table(
    path: InputFile, context: ReadContext, ignore: Collection[str]
) -> list[TranslatedTable]:
    """Read a table of results, and return it in both the native columns and its own.

    The rows of named problems and those of the built-in ops are returned apart.
    """
    table, mapped = _read_with_mapping(path, context.options, ignore)
    table = named_columns.with_op(derived_columns.without_totals(table, context), context)
    as_mapped = table.with_columns(**{native: table.column(column) for native, column in mapped})
    is_named = named_columns.is_named(as_mapped, context.options)
    parts = []
    if not is_named.all():
        built_in = table.filter(~is_named)
        _check_built_in(as_mapped.filter(~is_named))
        parts.append(_translate(built_in, built_in, mapped, context, is_named=False))
    if is_named.any():
        original = table.filter(is_named)
        named = named_columns.with_problem_keys(original, context, dict(mapped))
        mapped = [(native, column) for native, column in mapped if column in named.columns]
        named = named_columns.with_axes_hidden(named, [column for _, column in mapped])
        parts.append(_translate(named, original, mapped, context, is_named=True))
    return parts


def _check_built_in(table: TextTable) -> None:
    """Raise if a table has no row that can be of a built-in op, or has two headers alike."""
    ops = table.column("op").drop_nulls().unique()
    is_other = len(ops) > 0 and not any(op_name(op) in OPS for op in ops)
    if is_other and "problem" not in table.columns:
        raise named_columns.unknown_sizes_error(table) or unknown_name_error("op", ops[0], OPS)
    table.check_distinct_names()


def _translate(
    table: TextTable, original: TextTable, mapped: _Mapping, context: ReadContext, is_named: bool
) -> TranslatedTable:
    renamed = {column: native for native, column in mapped if native not in US_PER_UNIT}
    found = column_names.find_time_columns([name for name in table.columns if name not in renamed])
    chosen = _selected_times(table, found, mapped)
    for name, layout_name in derived_columns.layout_renames(table).items():
        if layout_name not in renamed.values():
            renamed.setdefault(name, layout_name)
    unmapped = [name for name in table.columns if name not in renamed]
    renamed |= column_names.native_renames(unmapped, list(renamed.values()))
    has_native_time = not (chosen or US_PER_UNIT.keys().isdisjoint(table.columns))
    is_native = has_native_time and not renamed
    if renamed:
        pairs = (f"{table.headers[column]} as {native}" for column, native in renamed.items())
        context.note(f"Read {', '.join(pairs)}.")

    routine = next((name for name in renamed if renamed[name] == "function"), "function")
    is_other_routine = derived_columns.is_other_routine(table.column(routine))
    is_wanted = context.kept_rows(table, is_other_routine, "other routines")
    table, original = table.filter(is_wanted), original.filter(is_wanted)
    selections = [pl.repeat(True, len(table.frame), eager=True)]
    if len(chosen) > 1:
        selections = [
            context.kept_rows(table, table.column(t.column).is_null(), "empty times")
            for t in chosen
        ]
    if chosen:
        context.note(f"Times are from {' and '.join(table.headers[t.column] for t in chosen)}.")
    translated = [_rename_columns(table.filter(is_kept), renamed) for is_kept in selections]
    for index, timed in enumerate(chosen):
        translated[index] = _with_time(translated[index], timed, found, len(chosen) > 1)
    native = replace(table, frame=pl.concat([part.frame for part in translated], how="diagonal"))
    if is_named:
        spellings = {column_name(new): new.strip() for new, _ in context.options.columns}
        native = replace(native, headers={**native.headers, **spellings})
    else:
        native = _with_gemm_columns(native, context, not is_native or "tile" in native.columns)
    kept = [name for name, _ in mapped]
    native = derived_columns.with_verdicts(native, kept)
    if is_named and is_native:  # a count may be an axis, but a fraction such as gbps is not
        kept += [name for name in native.columns if named_columns.is_whole(native, name)]
    if is_named or not is_native:
        native = _without_metrics(native, kept, context)
    rows = pl.concat(original.frame.filter(is_kept) for is_kept in selections)
    return TranslatedTable(native, replace(original, frame=rows), is_named)


def _read_with_mapping(
    path: InputFile, options: ReadOptions, ignore: Collection[str]
) -> tuple[TextTable, _Mapping]:
    """Return the table without its ignored columns, and the pairs of `--map`."""
    pairs = [(column_name(new), column_name(old)) for new, old in options.columns]
    dims = set() if options.allows_gemm else set(map(column_name, options.dims))

    def has_time(columns: Sequence[str]) -> bool:
        return bool(pairs or column_names.find_time_columns(columns)) or any(
            column_names.native_name(name) in _SPEED_COLUMNS for name in columns
        )

    def is_header(columns: Sequence[str]) -> bool:
        native = [*columns, *(new for new, old in pairs if old in columns)]
        return (column_names.has_sizes(native) or not dims.isdisjoint(native)) and has_time(native)

    needs = f"{', '.join(options.dims) if dims else _GEMM_SIZES}, and {_TIME}"
    try:
        table = read_table(path, is_header, needs, advice=_MAP_HINT, keep_case=True)
    except TilewrightError as error:
        raise _missing_sizes_error(path, options) or error from None

    def find(spelling: str) -> str:
        if not (column := table.find_column(spelling)):
            raise named_columns.unknown_column_error(table, spelling)
        return column

    ignored, mapped = (
        set(map(find, ignore)),
        [(column_name(n), find(o)) for n, o in options.columns],
    )
    used = {*(column for _, column in mapped), *map(table.find_column, options.dims + options.tags)}
    if ignored & used or not is_header([name for name in table.columns if name not in ignored]):
        raise TilewrightError(f"{path} needs {needs}, so those cannot be ignored.")
    return replace(table, frame=table.frame.drop(ignored)), mapped


def _missing_sizes_error(path: InputFile, options: ReadOptions) -> TilewrightError | None:
    """Return the error for a table that has times but not the expected sizes, if it is one."""
    mapped = {column_name(old) for _, old in options.columns}

    def is_header(columns: Sequence[str]) -> bool:
        has_time = column_names.find_time_columns(columns) or mapped.intersection(columns)
        return len(columns) > 1 and bool(has_time)

    try:
        table = read_table(path, is_header, _TIME, keep_case=True)
    except TilewrightError:
        return None
    if absent := [name for name in options.dims if not table.find_column(name)]:
        return named_columns.unknown_column_error(table, absent[0])
    return None if options.dims else named_columns.unknown_sizes_error(table)


def _selected_times(
    table: TextTable, found: Sequence[TimeColumn], mapped: _Mapping
) -> list[TimeColumn]:
    """Return the columns to take times from: none if they are native, or there is only a speed."""
    stems = {timed.column: timed.stem for timed in found}
    given = [
        TimeColumn(c, native, stems.get(c) or c) for native, c in mapped if native in US_PER_UNIT
    ]
    if given or not US_PER_UNIT.keys().isdisjoint(table.columns):
        return given
    if found:
        return column_names.choose_time_columns(table, found)
    names = {*map(column_names.native_name, table.columns), *(native for native, _ in mapped)}
    if names.isdisjoint(_SPEED_COLUMNS):
        raise TilewrightError(f"{table.path} has no time. Name it, as in --map time_ms=COLUMN.")
    return []


def _rename_columns(table: TextTable, renamed: dict[str, str]) -> TextTable:
    displaced = set(renamed.values()) - set(renamed)
    return replace(table, frame=table.frame.drop(displaced, strict=False).rename(renamed))


def _with_time(
    table: TextTable, timed: TimeColumn, found: Sequence[TimeColumn], is_one_of_many: bool
) -> TextTable:
    """Keep one time and its own columns: `best_sol` belongs to `best_ms`, and to no other time."""
    columns = column_names.native_time_columns(table, timed)
    stems = {other.stem for other in (timed, *found) if other.stem}
    frame = table.frame.drop({timed.column, *(other.column for other in found)}, strict=False)
    for name in frame.columns:
        if owner := next((stem for stem in stems if name.startswith(f"{stem}_")), None):
            native = column_names.native_name(name.removeprefix(f"{owner}_"))
            belongs = owner == timed.stem and native not in frame.columns
            frame = frame.rename({name: native}) if belongs else frame.drop(name)
    if is_one_of_many:  # a speed of the whole row could be that of any of its timings
        shared = [name for name in _SPEED_COLUMNS if name in table.columns]
        frame = frame.drop(shared).with_columns(timing=pl.lit(timed.stem or timed.column))
    return replace(table, frame=frame.with_columns(**columns))


def _with_gemm_columns(table: TextTable, context: ReadContext, from_names: bool) -> TextTable:
    present = set(table.columns)
    if present & {"shape", "problem"}:
        table = derived_columns.with_sizes(table)
    if present.intersection(_LAYOUT_COLUMNS) or context.options.row_major:
        table = derived_columns.with_layout(table, context, "give --row-major")
    if "b_dtype" in present:
        table = derived_columns.with_combined_dtype(table)
    if "function" in present:
        table = derived_columns.with_dtype_from_routine(table)
    if from_names:
        table = derived_columns.with_axes_from_kernel_names(table, context)
    # A tile that could not be read out of its cell still tells configs apart.
    consumed = set(_CONSUMED_COLUMNS) - ({"tile"} if "tile_m" not in table.columns else set())
    return replace(table, frame=table.frame.drop(consumed, strict=False))


def _without_metrics(table: TextTable, mapped: Collection[str], context: ReadContext) -> TextTable:
    kept = {*mapped, *_SPEED_COLUMNS, *US_PER_UNIT, "samples_us", "flops"}
    others = (name for name in table.columns if name not in kept)
    metrics = [
        name for name in others if column_names.is_metric(name) or column_names.as_time_column(name)
    ]
    if metrics:
        context.note(f"Not axes, by their names: {', '.join(metrics)}. --map NAME=NAME keeps one.")
    return replace(table, frame=table.frame.drop(metrics))
