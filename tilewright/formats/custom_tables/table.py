"""Renames a table's columns to ours, and gives each of a row's timings a row of its own."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from tilewright.core.errors import TilewrightError, unknown
from tilewright.core.status import Status
from tilewright.formats.custom_tables import kernels, names, sizes, times
from tilewright.formats.custom_tables.times import MICROSECONDS, Timed
from tilewright.formats.problems import Gaps
from tilewright.formats.sources import Source
from tilewright.formats.tables import FAULT, Table, column_name, read_table

_NEEDS = "m, n and k (or problem), and a time that names its unit (time_us or time_ms)"
_CURE = "It is no tool's output that Tilewright knows. --map names the columns of your own table."
_SPEEDS = ("tflops", "gflops")
_CONSUMED = ("shape", "trans_a", "trans_b", "b_dtype", "function", "passed", "unit", "tile")
_PASSED = ("true", "t", "yes", "y", "1", "ok", "pass", "passed", "no_check", "skipped")


@dataclass(frozen=True)
class Translated:
    ours: Table
    theirs: Table  # the same rows as the file had them
    is_native: bool  # no column needed another name


def translate(path: Source, gaps: Gaps, ignore: Collection[str]) -> Translated:
    mapped = [(column_name(ours), column_name(theirs)) for ours, theirs in gaps.defaults.columns]
    table = _read(path, mapped, ignore)
    renamed = {theirs: ours for ours, theirs in mapped if ours not in MICROSECONDS}
    found = times.timed_columns([name for name in table.columns if name not in renamed])
    chosen = _chosen(table, found, mapped)
    unmapped = [name for name in table.columns if name not in renamed]
    renamed |= names.renamings(unmapped, list(renamed.values()))
    has_native_time = not (chosen or MICROSECONDS.keys().isdisjoint(table.columns))
    is_native = has_native_time and not renamed
    if renamed:
        pairs = (f"{table.headers[theirs]} as {ours}" for theirs, ours in renamed.items())
        gaps.note(f"Read {', '.join(pairs)}.")

    routine = next((theirs for theirs, ours in renamed.items() if ours == "function"), "function")
    table = _less(table, sizes.is_other_routine(table.column(routine)), "other routines", gaps)
    parts = [table]
    if len(chosen) > 1:
        parts = [
            _less(table, table.column(t.column).is_null(), "empty times", gaps) for t in chosen
        ]
    if chosen:
        gaps.note(f"Times are from {' and '.join(table.headers[t.column] for t in chosen)}.")
    translated = [_renamed(part, renamed) for part in parts]
    for index, timed in enumerate(chosen):
        translated[index] = _with_time(translated[index], timed, found, len(chosen) > 1)
    ours = replace(table, frame=pl.concat([one.frame for one in translated], how="diagonal"))
    ours = _with_problem_and_status(ours, gaps, from_names=not is_native or "tile" in ours.columns)
    if not is_native:
        ours = _without_measured(ours, [name for name, _ in mapped], gaps)
    return Translated(ours, replace(table, frame=pl.concat([p.frame for p in parts])), is_native)


def _read(path: Source, mapped: Sequence[tuple[str, str]], ignore: Collection[str]) -> Table:
    wanted = [theirs for _, theirs in mapped]

    def is_header(columns: Sequence[str]) -> bool:
        ours = [*columns, *(ours for ours, theirs in mapped if theirs in columns)]
        return names.has_sizes(ours) and (
            bool(mapped or times.timed_columns(ours))
            or any(names.our_name(name) in _SPEEDS for name in ours)
        )

    table = read_table(path, is_header, _NEEDS, cure=_CURE)
    ignored = set(map(column_name, ignore))
    if absent := sorted((ignored | set(wanted)) - set(table.columns)):
        raise TilewrightError(f"{path}: {unknown('column', absent[0], table.columns)}")
    if ignored & set(wanted) or not is_header([c for c in table.columns if c not in ignored]):
        raise TilewrightError(f"{path} needs {_NEEDS}, so those cannot be ignored.")
    return replace(table, frame=table.frame.drop(ignored))


def _chosen(table: Table, found: Sequence[Timed], mapped: Sequence[tuple[str, str]]) -> list[Timed]:
    """The columns to take times from. None if they have our names, or there is only a speed."""
    stems = {timed.column: timed.stem for timed in found}
    given = [Timed(c, ours, stems.get(c) or c) for ours, c in mapped if ours in MICROSECONDS]
    if given or not MICROSECONDS.keys().isdisjoint(table.columns):
        return given
    if found:
        return times.obvious_times(table, found)
    if not {*map(names.our_name, table.columns), *(ours for ours, _ in mapped)} & set(_SPEEDS):
        raise TilewrightError(f"{table.path} has no time. Name it, as in --map time_ms=COLUMN.")
    return []


def _less(table: Table, unwanted: pl.Series, what: str, gaps: Gaps) -> Table:
    unwanted &= table.frame[FAULT].is_null()
    if not unwanted.any():
        return table
    if unwanted.all():
        raise TilewrightError(f"{table.path} has only {what}, so there is nothing to import.")
    gaps.passed_over[what] += int(unwanted.sum())
    return replace(table, frame=table.frame.filter(~unwanted))


def _renamed(table: Table, renamed: dict[str, str]) -> Table:
    displaced = set(renamed.values()) - set(renamed)
    return replace(table, frame=table.frame.drop(displaced, strict=False).rename(renamed))


def _with_time(table: Table, timed: Timed, found: Sequence[Timed], is_one_of_many: bool) -> Table:
    """`best_sol` belongs to the timing `best_ms`, and to no other."""
    columns = times.time_columns(table, timed)
    stems = {one.stem for one in (timed, *found) if one.stem}
    frame = table.frame.drop({timed.column, *(one.column for one in found)}, strict=False)
    for name in frame.columns:
        if owner := next((stem for stem in stems if name.startswith(f"{stem}_")), None):
            ours = names.our_name(name.removeprefix(f"{owner}_"))
            is_its_own = owner == timed.stem and ours not in frame.columns
            frame = frame.rename({name: ours}) if is_its_own else frame.drop(name)
    if is_one_of_many:  # a speed of the whole row could be that of any of its timings
        shared = [name for name in _SPEEDS if name in table.columns]
        frame = frame.drop(shared).with_columns(timing=pl.lit(timed.stem or timed.column))
    return replace(table, frame=frame.with_columns(**columns))


def _with_problem_and_status(table: Table, gaps: Gaps, from_names: bool) -> Table:
    present = set(table.columns)
    if present & {"shape", "problem"}:
        table = sizes.with_sizes(table)
    if present & {"trans_a", "trans_b"} or gaps.defaults.row_major:
        table = sizes.with_layout(table, gaps, "give --row-major")
    if "b_dtype" in present:
        table = sizes.with_second_dtype(table)
    if "function" in present:
        table = sizes.with_routines_dtype(table)
    if from_names:
        table = kernels.with_named_axes(table, gaps)
    if "passed" in present:
        failed = ~table.column("passed").str.to_lowercase().is_in(_PASSED)
        status = pl.when(failed).then(pl.lit(Status.WRONG.value)).otherwise(table.column("status"))
        table = table.with_columns(status=status)
    # A tile that could not be read out of its cell still tells configs apart.
    consumed = set(_CONSUMED) - ({"tile"} if "tile_m" not in table.columns else set())
    return replace(table, frame=table.frame.drop(consumed, strict=False))


def _without_measured(table: Table, mapped: Collection[str], gaps: Gaps) -> Table:
    kept = {*mapped, *_SPEEDS, *MICROSECONDS, "samples_us"}
    others = (name for name in table.columns if name not in kept)
    measured = [name for name in others if names.is_measured(name) or times.as_timed(name)]
    if measured:
        gaps.note(f"Not axes, by their names: {', '.join(measured)}. --map NAME=NAME keeps one.")
    return replace(table, frame=table.frame.drop(measured))
