"""The native table of results, as CSV, Parquet or JSON Lines. The runner's output is one."""

import json
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import check_format_header
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, Config, in_axis_order
from tilewright.core.status import RESULTS_VERSION, Status
from tilewright.formats import cells
from tilewright.formats.custom_tables import MICROSECONDS_PER_UNIT, translate_table
from tilewright.formats.problems import ReadContext, ReadOptions, read_problems
from tilewright.formats.results import CONFIG_COLUMNS, PROBLEM_COLUMNS, TEXT_COLUMNS, ParsedResults
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import LINE, PARSE_ERROR, TextTable

_INTEGER_AXES = (*TILE_AXES, SPLIT_AXIS)
_TFLOPS_PER_UNIT = {"tflops": 1.0, "gflops": 1e-3}
_STORED = {
    "date": pl.Date(),
    "measured_at": pl.Datetime("us"),
    **dict.fromkeys(("cu_count", "occupancy"), pl.Int64()),
    "rel_error": pl.Float64(),
    "disturbed": pl.Boolean(),
    "samples_us": pl.List(pl.Float64),
}
_COLUMN_PARSERS: Mapping[str, Callable[[TextTable, str], pl.Series]] = {
    "date": lambda table, name: cells.parse_timestamps(table, name, as_utc=False).dt.date(),
    "measured_at": cells.parse_timestamps,
    **dict.fromkeys(("cu_count", "occupancy"), cells.parse_integers),
    **dict.fromkeys(("rel_error", *MICROSECONDS_PER_UNIT, *_TFLOPS_PER_UNIT), cells.parse_floats),
    "disturbed": cells.parse_booleans,
    "samples_us": lambda table, name: _parse_samples(table.column(name)),
}
_NON_AXIS_COLUMNS = {
    *PROBLEM_COLUMNS, *TEXT_COLUMNS, *_COLUMN_PARSERS, "config", "status",
    # Worked out again, or given by the import.
    "time_error_us", "source", "line", "load_id", "date_assumed", "format", "format_version",
}  # fmt: skip
_STATUS_ALIASES = {
    **dict.fromkeys(("pass", "passed", "success"), Status.OK.value),
    **dict.fromkeys(("timeout", "hang"), Status.TIMED_OUT.value),
    **dict.fromkeys(("crash", "error", "fail", "failed"), Status.CRASHED.value),
    "incorrect": Status.WRONG.value,
}


def read_native(
    path: InputFile, defaults: ReadOptions, ignore: Collection[str] = ()
) -> ParsedResults:
    """Reads a table of anyone's own too, once its columns have been given our names."""
    gaps = ReadContext(defaults)
    translated = translate_table(path, gaps, ignore)
    table = translated.ours
    _check_format(table)
    problems = read_problems(table, gaps)
    configs = _read_configs(table)
    values = {
        name: read(table, name) for name, read in _COLUMN_PARSERS.items() if name in table.columns
    }
    unreadable = [
        pl.when(value.is_null()).then(pl.lit(f"cannot read {name} '") + table.column(name) + "'")
        for name, value in values.items()
        if value.null_count() > table.column(name).null_count()
    ]
    timings = _time_and_status(table, values, problems["flops"], translated.is_native)
    frame = problems.with_columns(
        *configs.drop("fault"),
        *(table.column(name) for name in TEXT_COLUMNS),
        **{name: values.get(name, pl.lit(None, kind)) for name, kind in _STORED.items()},
        line=table.frame[LINE],
        fault=pl.coalesce(
            table.frame[PARSE_ERROR], problems["fault"], configs["fault"], *unreadable
        ),
    ).with_columns(*timings)
    axes = {name for key in configs["config"].drop_nulls().unique() for name in json.loads(key)}
    notices = (*table.notices, *gaps.notices)
    return ParsedResults(
        frame, translated.theirs, tuple(in_axis_order(axes)), notices, gaps.omitted
    )


def _time_and_status(
    table: TextTable, values: Mapping[str, pl.Series], flops: pl.Series, is_native: bool
) -> pl.DataFrame:
    def first(scales: Mapping[str, float]) -> pl.Expr:
        """Tables that were joined may give some rows in one unit, and the rest in another."""
        scaled = (values[name] * scale for name, scale in scales.items() if name in values)
        return pl.coalesce(*scaled, pl.lit(None, pl.Float64))

    time_us, stated, written = (
        first(MICROSECONDS_PER_UNIT),
        first(_TFLOPS_PER_UNIT),
        MICROSECONDS_PER_UNIT,
    )
    if MICROSECONDS_PER_UNIT.keys().isdisjoint(values):
        time_us, stated, written = flops / stated / 1e6, pl.lit(None, pl.Float64), _TFLOPS_PER_UNIT
    status = table.column("status").str.to_lowercase().str.replace_all("[ -]", "_")
    status = status.replace(_STATUS_ALIASES)
    # The native table has a column for failures. Other people mark one in place of the time.
    mark = first(dict.fromkeys(written, 1.0))
    is_marked = ((mark == -1) | mark.is_infinite()) & (not is_native) & status.is_null()
    return table.frame.select(
        time_us=time_us,
        stated_tflops=stated,
        status=pl.when(is_marked)
        .then(pl.lit(Status.CRASHED.value))
        .otherwise(status.fill_null(Status.OK.value)),
        error=pl.coalesce(
            table.column("error"), pl.when(is_marked).then(pl.format("the file gave {}", mark))
        ),
    )


def _check_format(table: TextTable) -> None:
    stamps = pl.DataFrame([table.column("format"), cells.parse_integers(table, "format_version")])
    for stamp in stamps.drop_nulls().unique().iter_rows(named=True):
        check_format_header(stamp, "results", RESULTS_VERSION, table.path)


def _parse_samples(text: pl.Series) -> pl.Series:
    parts = text.str.strip_chars("[] ").str.split(",")
    samples = parts.list.eval(pl.element().str.strip_chars().cast(pl.Float64, strict=False))
    is_whole = samples.list.drop_nulls().list.len() == samples.list.len()
    return pl.select(pl.when(is_whole).then(samples)).to_series()


def _read_configs(table: TextTable) -> pl.DataFrame:
    """`CONFIG_COLUMNS` and `fault` for each row. Axes come from `config` and from other columns."""
    axes = [
        (cells.parse_integers if name in _INTEGER_AXES else cells.parse_axis_column)(table, name)
        .cast(pl.String)
        .fill_null(table.column(name))
        for name in table.columns
        if name not in _NON_AXIS_COLUMNS
    ]
    keys = pl.DataFrame([table.column("config"), *axes])
    return cells.map_distinct_rows(keys, _config_columns, CONFIG_COLUMNS)


def _config_columns(row: dict[str, Any]) -> dict[str, object]:
    axes = _parse_config_cell(row.pop("config"))
    axes |= {name: cells.parse_axis_value(text) for name, text in row.items() if text is not None}
    for name in _INTEGER_AXES:
        if name in axes and (type(axes[name]) is not int or abs(axes[name]) >= 2**31):
            raise TilewrightError(f"{name} is {axes[name]!r}, not a whole number below 2^31")
    return {"config": Config.of(axes).key, **{name: axes.get(name) for name in _INTEGER_AXES}}


def _parse_config_cell(text: str | None) -> dict[str, Any]:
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
