"""Finds the columns that hold times, and their units. A unit is never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.formats.custom_tables.names import our_name
from tilewright.formats.tables import FAULT, Table

MICROSECONDS = {"time_us": 1.0, "time_ms": 1e3, "time_s": 1e6, "time_ns": 1e-3}

_UNITS = {
    spelling: f"time_{unit}"
    for unit, word in {"ns": "nano", "us": "micro", "ms": "milli", "s": ""}.items()
    for spelling in (unit, f"{unit}ec", f"{unit}ecs", f"{word}second", f"{word}seconds")
} | {"millis": "time_ms", "micros": "time_us", "nanos": "time_ns"}
_TIME = "time|timing|latency|duration|elapsed|runtime"
_PLAIN = {*_TIME.split("|"), "t", "kernel", "gpu", "device", "exec", "execution", "run"}
_PLAIN |= {"in", "per", "call", "iter"}
# Of several statistics of one timing, the first of these is taken.
_STATISTICS = ("", "median", "p50", "mean", "avg", "average", "best", "min")
_BASELINES = ("def", "default", "baseline")
_JOINED = re.compile(rf"({_TIME}|{'|'.join(_STATISTICS[1:])})(?=[a-z])(?!stamp|out|ute|imum)")
_SPEED = re.compile(r"(^|_)([kmgt]i?b|[gt]?flops?|[gt]ops|bytes|tokens|per)_(s|sec|second)$")


@dataclass(frozen=True)
class Timed:
    column: str
    unit: str | None  # one of `MICROSECONDS`, if the name gives it
    stem: str  # what tells it from the other times of its row: `best` in `best_ms`


def as_timed(column: str) -> Timed | None:
    words = _JOINED.sub(r"\1_", column).split("_")
    units = [_UNITS[word] for word in words if word in _UNITS and (word != "s" or words[1:])]
    if _SPEED.search(column) or not (units or re.search(rf"(^|_)({_TIME})(_|$)", "_".join(words))):
        return None
    stem = "_".join(word for word in words if word not in _UNITS and word not in _PLAIN)
    return None if our_name(column) != column else Timed(column, units[0] if units else None, stem)


def timed_columns(columns: Sequence[str]) -> list[Timed]:
    return [timed for timed in map(as_timed, columns) if timed]


def obvious_times(table: Table, found: Sequence[Timed]) -> list[Timed]:
    """The one column that is plainly the time, or a best time with the default's beside it."""
    found = [timed for timed in found if timed.unit] or found
    stems = [timed.stem for timed in found]
    if "best" in stems and (baselines := [one for one in found if one.stem in _BASELINES]):
        return [found[stems.index("best")], *baselines]
    for statistic in _STATISTICS:
        if stems.count(statistic) == 1:
            return [found[stems.index(statistic)]]
        if statistic in stems:
            break
    names = ", ".join(table.headers[timed.column] for timed in found)
    raise TilewrightError(
        f"{table.path}: it is not plain which of its columns is the kernel's time ({names}). "
        f"Name each with its unit, as in --map {found[0].unit or 'time_ms'}={found[0].column}."
    )


def time_columns(table: Table, timed: Timed) -> dict[str, pl.Series]:
    """The native columns for a time. Its unit is in its name, its cells, or a `unit` column."""
    text = table.column(timed.column)
    parts = text.str.extract_groups(r"^(.*\d)\s*(\p{L}+)$").struct.unnest()
    in_cells = _units(parts["2"])
    if timed.unit and in_cells.is_null().all():
        return {timed.unit: text}
    units = in_cells.fill_null(timed.unit or _units(table.column("unit")))
    if units.is_null().all():
        raise TilewrightError(
            f"{table.path}: {table.headers[timed.column]} does not say its unit, and none is "
            f"guessed. Give it, as in --map time_ms={timed.column} or --map time_us={timed.column}."
        )
    numbers = parts["1"].zip_with(in_cells.is_not_null(), text)
    lacking = pl.when(units.is_null() & text.is_not_null()).then(pl.lit("the time has no unit"))
    return {
        FAULT: pl.select(pl.coalesce(table.frame[FAULT], lacking)).to_series(),
        **{unit: numbers.set(units.ne_missing(unit), None) for unit in units.drop_nulls().unique()},
    }


def _units(text: pl.Series) -> pl.Series:
    spelled = text.str.to_lowercase().str.replace("[µμ]", "u")
    return spelled.replace_strict(_UNITS, default=None, return_dtype=pl.String)
