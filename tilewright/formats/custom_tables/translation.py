"""Renames a table's columns to the native ones, and splits a row with several times into rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.formats.custom_tables import column_names, derived_columns
from tilewright.formats.custom_tables.column_names import US_PER_UNIT, TimeColumn
from tilewright.formats.problems import ReadContext
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import TextTable, column_name, read_table

_REQUIRED_COLUMNS = "m, n and k (or problem), and a time that names its unit (time_us or time_ms)"
_MAP_HINT = (
    "It is no tool's output that Tilewright knows. --map names the columns of your own table."
)
_SPEED_COLUMNS = ("tflops", "gflops")
_LAYOUT_COLUMNS = ("trans_a", "trans_b", "order_a", "order_b", "order_c")
_CONSUMED_COLUMNS = ("shape", *_LAYOUT_COLUMNS, "b_dtype", "function", "unit", "tile")


@dataclass(frozen=True)
class TranslatedTable:
    native: TextTable
    original: TextTable  # the same rows as the file had them


def translate_table(
    path: InputFile, context: ReadContext, ignore: Collection[str]
) -> TranslatedTable:
    """Read a table of results, and return it in both the native columns and its own."""
    mapped = [(column_name(new), column_name(old)) for new, old in context.options.columns]
    table = derived_columns.without_totals(_read_with_mapping(path, mapped, ignore), context)
    renamed = {original: native for native, original in mapped if native not in US_PER_UNIT}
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
        pairs = (f"{table.headers[original]} as {native}" for original, native in renamed.items())
        context.note(f"Read {', '.join(pairs)}.")

    routine = next((name for name in renamed if renamed[name] == "function"), "function")
    is_other_routine = derived_columns.is_other_routine(table.column(routine))
    table = context.omit_rows(table, is_other_routine, "other routines")
    parts = [table]
    if len(chosen) > 1:
        parts = [
            context.omit_rows(table, table.column(t.column).is_null(), "empty times")
            for t in chosen
        ]
    if chosen:
        context.note(f"Times are from {' and '.join(table.headers[t.column] for t in chosen)}.")
    translated = [_rename_columns(part, renamed) for part in parts]
    for index, timed in enumerate(chosen):
        translated[index] = _with_time(translated[index], timed, found, len(chosen) > 1)
    native = replace(table, frame=pl.concat([part.frame for part in translated], how="diagonal"))
    native = _with_problem_and_status(
        native, context, from_names=not is_native or "tile" in native.columns
    )
    if not is_native:
        native = _without_metrics(native, [name for name, _ in mapped], context)
    return TranslatedTable(native, replace(table, frame=pl.concat([p.frame for p in parts])))


def _read_with_mapping(
    path: InputFile, mapped: Sequence[tuple[str, str]], ignore: Collection[str]
) -> TextTable:
    mapped_columns = [original for _, original in mapped]

    def is_header(columns: Sequence[str]) -> bool:
        native = [*columns, *(native for native, original in mapped if original in columns)]
        return column_names.has_sizes(native) and (
            bool(mapped or column_names.find_time_columns(native))
            or any(column_names.native_name(name) in _SPEED_COLUMNS for name in native)
        )

    table = read_table(path, is_header, _REQUIRED_COLUMNS, advice=_MAP_HINT)
    ignored = set(map(column_name, ignore))
    if absent := sorted((ignored | set(mapped_columns)) - set(table.columns)):
        raise TilewrightError(f"{path}: {unknown_name_error('column', absent[0], table.columns)}")
    remaining = [name for name in table.columns if name not in ignored]
    if ignored & set(mapped_columns) or not is_header(remaining):
        raise TilewrightError(f"{path} needs {_REQUIRED_COLUMNS}, so those cannot be ignored.")
    return replace(table, frame=table.frame.drop(ignored))


def _selected_times(
    table: TextTable, found: Sequence[TimeColumn], mapped: Sequence[tuple[str, str]]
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


def _with_problem_and_status(table: TextTable, context: ReadContext, from_names: bool) -> TextTable:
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
    table = derived_columns.with_verdicts(
        table, [column_name(n) for n, _ in context.options.columns]
    )
    # A tile that could not be read out of its cell still tells configs apart.
    consumed = set(_CONSUMED_COLUMNS) - ({"tile"} if "tile_m" not in table.columns else set())
    return replace(table, frame=table.frame.drop(consumed, strict=False))


def _without_metrics(table: TextTable, mapped: Collection[str], context: ReadContext) -> TextTable:
    kept = {*mapped, *_SPEED_COLUMNS, *US_PER_UNIT, "samples_us"}
    others = (name for name in table.columns if name not in kept)
    metrics = [
        name for name in others if column_names.is_metric(name) or column_names.as_time_column(name)
    ]
    if metrics:
        context.note(f"Not axes, by their names: {', '.join(metrics)}. --map NAME=NAME keeps one.")
    return replace(table, frame=table.frame.drop(metrics))
