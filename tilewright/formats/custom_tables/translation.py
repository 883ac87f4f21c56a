"""Renames a table's columns to ours, and gives each of a row's timings a row of its own."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.status import Status
from tilewright.formats.custom_tables import column_names, derived_columns
from tilewright.formats.custom_tables.column_names import MICROSECONDS_PER_UNIT, TimeColumn
from tilewright.formats.problems import ReadContext
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import PARSE_ERROR, TextTable, column_name, read_table

_REQUIRED_COLUMNS = "m, n and k (or problem), and a time that names its unit (time_us or time_ms)"
_MAP_HINT = (
    "It is no tool's output that Tilewright knows. --map names the columns of your own table."
)
_SPEED_COLUMNS = ("tflops", "gflops")
_CONSUMED_COLUMNS = ("shape", "trans_a", "trans_b", "b_dtype", "function", "passed", "unit", "tile")
_PASS_WORDS = ("true", "t", "yes", "y", "1", "ok", "pass", "passed", "no_check", "skipped")


@dataclass(frozen=True)
class TranslatedTable:
    ours: TextTable
    theirs: TextTable  # the same rows as the file had them
    is_native: bool  # no column needed another name


def translate_table(path: InputFile, gaps: ReadContext, ignore: Collection[str]) -> TranslatedTable:
    mapped = [(column_name(ours), column_name(theirs)) for ours, theirs in gaps.options.columns]
    table = _read_with_mapping(path, mapped, ignore)
    renamed = {theirs: ours for ours, theirs in mapped if ours not in MICROSECONDS_PER_UNIT}
    found = column_names.find_time_columns([name for name in table.columns if name not in renamed])
    chosen = _selected_times(table, found, mapped)
    unmapped = [name for name in table.columns if name not in renamed]
    renamed |= column_names.native_renames(unmapped, list(renamed.values()))
    has_native_time = not (chosen or MICROSECONDS_PER_UNIT.keys().isdisjoint(table.columns))
    is_native = has_native_time and not renamed
    if renamed:
        pairs = (f"{table.headers[theirs]} as {ours}" for theirs, ours in renamed.items())
        gaps.note(f"Read {', '.join(pairs)}.")

    routine = next((theirs for theirs, ours in renamed.items() if ours == "function"), "function")
    table = _omit_rows(
        table, derived_columns.is_other_routine(table.column(routine)), "other routines", gaps
    )
    parts = [table]
    if len(chosen) > 1:
        parts = [
            _omit_rows(table, table.column(t.column).is_null(), "empty times", gaps) for t in chosen
        ]
    if chosen:
        gaps.note(f"Times are from {' and '.join(table.headers[t.column] for t in chosen)}.")
    translated = [_rename_columns(part, renamed) for part in parts]
    for index, timed in enumerate(chosen):
        translated[index] = _with_time(translated[index], timed, found, len(chosen) > 1)
    ours = replace(table, frame=pl.concat([one.frame for one in translated], how="diagonal"))
    ours = _with_problem_and_status(ours, gaps, from_names=not is_native or "tile" in ours.columns)
    if not is_native:
        ours = _without_metrics(ours, [name for name, _ in mapped], gaps)
    return TranslatedTable(
        ours, replace(table, frame=pl.concat([p.frame for p in parts])), is_native
    )


def _read_with_mapping(
    path: InputFile, mapped: Sequence[tuple[str, str]], ignore: Collection[str]
) -> TextTable:
    wanted = [theirs for _, theirs in mapped]

    def is_header(columns: Sequence[str]) -> bool:
        ours = [*columns, *(ours for ours, theirs in mapped if theirs in columns)]
        return column_names.has_sizes(ours) and (
            bool(mapped or column_names.find_time_columns(ours))
            or any(column_names.native_name(name) in _SPEED_COLUMNS for name in ours)
        )

    table = read_table(path, is_header, _REQUIRED_COLUMNS, cure=_MAP_HINT)
    ignored = set(map(column_name, ignore))
    if absent := sorted((ignored | set(wanted)) - set(table.columns)):
        raise TilewrightError(f"{path}: {unknown_name_error('column', absent[0], table.columns)}")
    if ignored & set(wanted) or not is_header([c for c in table.columns if c not in ignored]):
        raise TilewrightError(f"{path} needs {_REQUIRED_COLUMNS}, so those cannot be ignored.")
    return replace(table, frame=table.frame.drop(ignored))


def _selected_times(
    table: TextTable, found: Sequence[TimeColumn], mapped: Sequence[tuple[str, str]]
) -> list[TimeColumn]:
    """The columns to take times from. None if they have our names, or there is only a speed."""
    stems = {timed.column: timed.stem for timed in found}
    given = [
        TimeColumn(c, ours, stems.get(c) or c)
        for ours, c in mapped
        if ours in MICROSECONDS_PER_UNIT
    ]
    if given or not MICROSECONDS_PER_UNIT.keys().isdisjoint(table.columns):
        return given
    if found:
        return column_names.choose_time_columns(table, found)
    if not {*map(column_names.native_name, table.columns), *(ours for ours, _ in mapped)} & set(
        _SPEED_COLUMNS
    ):
        raise TilewrightError(f"{table.path} has no time. Name it, as in --map time_ms=COLUMN.")
    return []


def _omit_rows(table: TextTable, unwanted: pl.Series, what: str, gaps: ReadContext) -> TextTable:
    unwanted &= table.frame[PARSE_ERROR].is_null()
    if not unwanted.any():
        return table
    if unwanted.all():
        raise TilewrightError(f"{table.path} has only {what}, so there is nothing to import.")
    gaps.omitted[what] += int(unwanted.sum())
    return replace(table, frame=table.frame.filter(~unwanted))


def _rename_columns(table: TextTable, renamed: dict[str, str]) -> TextTable:
    displaced = set(renamed.values()) - set(renamed)
    return replace(table, frame=table.frame.drop(displaced, strict=False).rename(renamed))


def _with_time(
    table: TextTable, timed: TimeColumn, found: Sequence[TimeColumn], is_one_of_many: bool
) -> TextTable:
    """`best_sol` belongs to the timing `best_ms`, and to no other."""
    columns = column_names.native_time_columns(table, timed)
    stems = {one.stem for one in (timed, *found) if one.stem}
    frame = table.frame.drop({timed.column, *(one.column for one in found)}, strict=False)
    for name in frame.columns:
        if owner := next((stem for stem in stems if name.startswith(f"{stem}_")), None):
            ours = column_names.native_name(name.removeprefix(f"{owner}_"))
            is_its_own = owner == timed.stem and ours not in frame.columns
            frame = frame.rename({name: ours}) if is_its_own else frame.drop(name)
    if is_one_of_many:  # a speed of the whole row could be that of any of its timings
        shared = [name for name in _SPEED_COLUMNS if name in table.columns]
        frame = frame.drop(shared).with_columns(timing=pl.lit(timed.stem or timed.column))
    return replace(table, frame=frame.with_columns(**columns))


def _with_problem_and_status(table: TextTable, gaps: ReadContext, from_names: bool) -> TextTable:
    present = set(table.columns)
    if present & {"shape", "problem"}:
        table = derived_columns.with_sizes(table)
    if present & {"trans_a", "trans_b"} or gaps.options.row_major:
        table = derived_columns.with_layout(table, gaps, "give --row-major")
    if "b_dtype" in present:
        table = derived_columns.with_combined_dtype(table)
    if "function" in present:
        table = derived_columns.with_dtype_from_routine(table)
    if from_names:
        table = derived_columns.with_axes_from_kernel_names(table, gaps)
    if "passed" in present:
        failed = ~table.column("passed").str.to_lowercase().is_in(_PASS_WORDS)
        status = pl.when(failed).then(pl.lit(Status.WRONG.value)).otherwise(table.column("status"))
        table = table.with_columns(status=status)
    # A tile that could not be read out of its cell still tells configs apart.
    consumed = set(_CONSUMED_COLUMNS) - ({"tile"} if "tile_m" not in table.columns else set())
    return replace(table, frame=table.frame.drop(consumed, strict=False))


def _without_metrics(table: TextTable, mapped: Collection[str], gaps: ReadContext) -> TextTable:
    kept = {*mapped, *_SPEED_COLUMNS, *MICROSECONDS_PER_UNIT, "samples_us"}
    others = (name for name in table.columns if name not in kept)
    measured = [
        name for name in others if column_names.is_metric(name) or column_names.as_time_column(name)
    ]
    if measured:
        gaps.note(f"Not axes, by their names: {', '.join(measured)}. --map NAME=NAME keeps one.")
    return replace(table, frame=table.frame.drop(measured))
