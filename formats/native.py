"""The native table of results, as CSV, Parquet or JSON Lines. The runner's output is one."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from formats import cells
from formats.problems import Defaults, Gaps, has_problems, read_problems
from formats.results import CONFIG_COLUMNS, PROBLEM_COLUMNS, TEXT_COLUMNS, Results
from formats.sources import Source
from formats.tables import FAULT, LINE, Table, column_name, read_table
from workloads.errors import TilewrightError, unknown
from workloads.files import check_stamp
from workloads.instances import SPLIT_AXIS, TILE_AXES, Config, in_axis_order
from workloads.outcomes import RESULTS_VERSION, Status

_MICROSECONDS = {"time_us": 1.0, "time_ms": 1e3, "time_s": 1e6, "time_ns": 1e-3}
_NEEDS = "m, n and k (or problem), and a time that names its unit (time_us or time_ms)"
_COUNTS = (*TILE_AXES, SPLIT_AXIS)
_NOT_AXES = {
    *PROBLEM_COLUMNS, *TEXT_COLUMNS, *_MICROSECONDS,
    "config", "date", "measured_at", "cu_count", "status", "samples_us", "rel_error", "occupancy",
    "disturbed",
    # Worked out again, or given by the import.
    "tflops", "source", "line", "load_id", "date_assumed", "format", "format_version",
}  # fmt: skip
_STATUS_ALIASES = {
    **dict.fromkeys(("pass", "passed", "success"), Status.OK.value),
    **dict.fromkeys(("timeout", "hang"), Status.TIMED_OUT.value),
    **dict.fromkeys(("crash", "error", "fail", "failed"), Status.CRASHED.value),
    "incorrect": Status.WRONG.value,
}


def _is_header(names: Sequence[str]) -> bool:
    return has_problems(names) and not _MICROSECONDS.keys().isdisjoint(names)


def read_native(path: Source, defaults: Defaults, ignore: Collection[str] = ()) -> Results:
    table = _without(read_table(path, _is_header, _NEEDS), ignore)
    _check_format(table)
    gaps = Gaps(defaults)
    problems = read_problems(table, gaps)
    configs = _configs(table)
    units = {name: scale for name, scale in _MICROSECONDS.items() if name in table.columns}
    values = {
        "date": cells.moments(table, "date", as_utc=False).dt.date(),
        "measured_at": cells.moments(table, "measured_at"),
        "cu_count": cells.integers(table, "cu_count"),
        "occupancy": cells.integers(table, "occupancy"),
        "rel_error": cells.numbers(table, "rel_error"),
        "disturbed": cells.booleans(table, "disturbed"),
        "stated_tflops": cells.numbers(table, "tflops"),
        "samples_us": _samples(table.column("samples_us")),
        **{name: cells.numbers(table, name) * scale for name, scale in units.items()},
    }
    unreadable = [
        pl.when(value.is_null()).then(pl.lit(f"cannot read {name} '") + table.column(name) + "'")
        for name, value in values.items()
        if name in table.columns
    ]
    # Tables that were joined may give some rows' times in one unit, and the rest in another.
    values["time_us"] = pl.select(pl.coalesce([values.pop(name) for name in units])).to_series()
    status = table.column("status").str.to_lowercase().str.replace_all("[ -]", "_")
    frame = problems.with_columns(
        *configs.drop("fault"),
        *(table.column(name) for name in TEXT_COLUMNS),
        **values,
        line=table.frame[LINE],
        status=status.replace(_STATUS_ALIASES).fill_null(Status.OK.value),
        fault=pl.coalesce(table.frame[FAULT], problems["fault"], configs["fault"], *unreadable),
    )
    axes = {name for key in configs["config"].drop_nulls().unique() for name in json.loads(key)}
    return Results(frame, table, tuple(in_axis_order(axes)), (*table.notices, *gaps.notices))


def _without(table: Table, ignore: Collection[str]) -> Table:
    names = {column_name(name) for name in ignore}
    if absent := sorted(names - set(table.columns)):
        raise TilewrightError(f"{table.path}: {unknown('column', absent[0], table.columns)}")
    if not _is_header([name for name in table.columns if name not in names]):
        raise TilewrightError(f"{table.path} needs {_NEEDS}, so those cannot be ignored.")
    return replace(table, frame=table.frame.drop(names))


def _check_format(table: Table) -> None:
    stamps = pl.DataFrame([table.column("format"), cells.integers(table, "format_version")])
    for stamp in stamps.drop_nulls().unique().iter_rows(named=True):
        check_stamp(stamp, "results", RESULTS_VERSION, table.path)


def _samples(text: pl.Series) -> pl.Series:
    parts = text.str.strip_chars("[] ").str.split(",")
    samples = parts.list.eval(pl.element().str.strip_chars().cast(pl.Float64, strict=False))
    is_whole = samples.list.drop_nulls().list.len() == samples.list.len()
    return pl.select(pl.when(is_whole).then(samples)).to_series()


def _configs(table: Table) -> pl.DataFrame:
    """`CONFIG_COLUMNS` and `fault` for each row. Axes come from `config` and from other columns."""
    axes = [
        (cells.integers if name in _COUNTS else cells.axis)(table, name)
        .cast(pl.String)
        .fill_null(table.column(name))
        for name in table.columns
        if name not in _NOT_AXES
    ]
    keys = pl.DataFrame([table.column("config"), *axes])
    return cells.for_each_distinct(keys, _config_columns, CONFIG_COLUMNS)


def _config_columns(row: dict[str, Any]) -> dict[str, object]:
    axes = _stated_axes(row.pop("config"))
    axes |= {name: cells.axis_value(text) for name, text in row.items() if text is not None}
    for name in _COUNTS:
        if name in axes and (type(axes[name]) is not int or abs(axes[name]) >= 2**31):
            raise TilewrightError(f"{name} is {axes[name]!r}, not a whole number below 2^31")
    return {"config": Config.of(axes).key, **{name: axes.get(name) for name in _COUNTS}}


def _stated_axes(text: str | None) -> dict[str, Any]:
    """A `config` cell is a JSON object of axes, or else a label."""
    if text is None or not text.startswith("{"):
        return {"config": text} if text else {}
    try:
        axes = {name: value for name, value in json.loads(text).items() if value is not None}
        json.dumps(axes, ensure_ascii=False).encode()  # refuses half a surrogate pair
    except (ValueError, RecursionError):
        raise TilewrightError(f"config is not valid JSON: {text[:80]}") from None
    for name, value in axes.items():
        if isinstance(value, list | dict) or (type(value) is float and not math.isfinite(value)):
            axes[name] = json.dumps(value)
    return axes
