"""Reads the native table of results, as CSV, Parquet or JSON, and users' tables mapped onto it."""

import json
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import check_format_header
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, Config
from tilewright.core.status import RESULTS_VERSION, Status
from tilewright.formats import cells
from tilewright.formats.custom_tables import (
    NATIVE_COLUMNS,
    US_PER_UNIT,
    TranslatedTable,
    translate_table,
)
from tilewright.formats.problems import ReadContext, ReadOptions, read_named_problems, read_problems
from tilewright.formats.results import (
    CONFIG_COLUMNS,
    DETAIL_COLUMNS,
    EXPORTED_COLUMNS,
    PROBLEM_COLUMNS,
    TEXT_COLUMNS,
    ParsedResults,
    axis_names,
    journal_columns,
    work_columns,
)
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import LINE, PARSE_ERROR, TextTable

_INTEGER_AXES = (*TILE_AXES, SPLIT_AXIS)
_TFLOPS_PER_UNIT = {"tflops": 1.0, "gflops": 1e-3}
_STORED = {**DETAIL_COLUMNS, "disturbed": pl.Boolean(), "programs": pl.Int64()}
_COLUMN_PARSERS: Mapping[str, Callable[[TextTable, str], pl.Series]] = {
    "date": lambda table, name: cells.parse_timestamps(table, name, as_utc=False).dt.date(),
    "measured_at": cells.parse_timestamps,
    **dict.fromkeys(("cu_count", "occupancy", "programs"), cells.parse_integers),
    **dict.fromkeys(("rel_error", *US_PER_UNIT, *_TFLOPS_PER_UNIT), cells.parse_floats),
    "disturbed": cells.parse_booleans,
    "samples_us": lambda table, name: _parse_samples(table.column(name)),
}
_WORK_PARSERS = dict.fromkeys(("flops", "bytes", "bytes_moved"), cells.parse_floats)
# In a plain GEMM table these are axes, since the id of a stored row depends on its axes.
_NOT_AXES_BESIDE_A_KEY = {"dims", "tags", "programs", "bytes"}
_NOT_GEMM_AXES = {
    *PROBLEM_COLUMNS, *TEXT_COLUMNS, *_COLUMN_PARSERS, *EXPORTED_COLUMNS, "config", "status",
} - _NOT_AXES_BESIDE_A_KEY  # fmt: skip
_BUILD_FAILURES = (
    *(f"{s}_{end}" for s in ("build", "compile", "compilation") for end in ("error", "failed")),
    "out_of_resources", "outofresources", "compilationerror",  # as Triton names its errors
)  # fmt: skip
_FAILURE_WORDS = {
    **{status.value: status.value for status in Status if status != Status.OK},
    **dict.fromkeys(("timeout", "hang"), Status.TIMED_OUT.value),
    **dict.fromkeys(("crash", "error", "fail", "failed"), Status.CRASHED.value),
    **dict.fromkeys(("incorrect", "mismatch", "wrong_result"), Status.WRONG.value),
    **dict.fromkeys(_BUILD_FAILURES, Status.UNSUPPORTED.value),
    "oom": Status.SKIPPED.value,
}
_STATUS_ALIASES = {
    **dict.fromkeys(("pass", "passed", "success", "true"), Status.OK.value),
    "false": Status.WRONG.value,
    **_FAILURE_WORDS,
}


def read_native(
    path: InputFile, options: ReadOptions, ignore: Collection[str] = ()
) -> ParsedResults:
    """Read a native table, or a user's own table after renaming its columns to the native ones."""
    context = ReadContext(options)
    parts = translate_table(path, context, ignore)
    frame, original = pl.concat(_read_rows(part, context) for part in parts), parts[0].original
    if len(parts) > 1:
        rows = pl.concat(part.original.frame for part in parts).sort(LINE, maintain_order=True)
        frame, original = frame.sort("line", maintain_order=True), replace(original, frame=rows)
    notices = (*original.notices, *context.notices)
    return ParsedResults(frame, original, axis_names(frame["config"]), notices, context.omitted)


def _read_rows(translated: TranslatedTable, context: ReadContext) -> pl.DataFrame:
    table = _with_failure_words(translated.native)
    _check_format(table)
    if translated.is_named:
        problems, not_axes = read_named_problems(table), NATIVE_COLUMNS
    else:
        problems, not_axes = read_problems(table, context), _NOT_GEMM_AXES
        if "problem" in translated.original.columns:
            not_axes = not_axes | _NOT_AXES_BESIDE_A_KEY
    not_axes = not_axes | journal_columns(table)
    configs = _read_configs(table, not_axes, translated.is_named)
    parsers = {**_COLUMN_PARSERS, **(_WORK_PARSERS if translated.is_named else {})}
    values = {
        name: read(table, name)
        for name, read in parsers.items()
        if name in table.columns and name in not_axes
    }
    unreadable = [
        pl.when(value.is_null()).then(pl.lit(f"cannot read {name} '") + table.column(name) + "'")
        for name, value in values.items()
        if value.null_count() > table.column(name).null_count()
    ]

    def stated(*names: str) -> pl.Expr:
        return pl.coalesce(*(values[n] for n in names if n in values), pl.lit(None, pl.Float64))

    frame = problems.with_columns(
        *configs.drop("fault"),
        *(table.column(name) for name in TEXT_COLUMNS),
        *work_columns(stated("flops"), stated("bytes", "bytes_moved")),
        **{name: values.get(name, pl.lit(None, kind)) for name, kind in _STORED.items()},
        branch=table.column("branch") if "branch" in not_axes else pl.lit(None, pl.String),
        line=table.frame[LINE],
        fault=pl.coalesce(
            table.frame[PARSE_ERROR], problems["fault"], configs["fault"], *unreadable
        ),
    )
    return frame.with_columns(*_time_and_status(table, values, frame["flops"]))


def _with_failure_words(table: TextTable) -> TextTable:
    """Move a word such as `failed` or `OOM` from a time's cell to the row's status and error."""
    for name in US_PER_UNIT.keys() & set(table.columns):
        text = table.column(name)
        status = text.str.to_lowercase().replace_strict(_FAILURE_WORDS, default=None)
        if (is_word := status.is_not_null() & table.column("status").is_null()).any():
            table = table.with_columns(
                status=table.column("status").fill_null(status),
                error=table.column("error").fill_null(
                    ("the file gave " + text).set(~is_word, None)
                ),
                **{name: text.set(is_word, None)},
            )
    return table


def _time_and_status(
    table: TextTable, values: Mapping[str, pl.Series], flops: pl.Series
) -> pl.DataFrame:
    """Return `time_us`, `stated_tflops`, `status` and `error` for each row."""

    def first_filled(scales: Mapping[str, float]) -> pl.Expr:
        """Return the first of these columns that a row fills, scaled: joined tables mix units."""
        scaled = (values[name] * scale for name, scale in scales.items() if name in values)
        return pl.coalesce(*scaled, pl.lit(None, pl.Float64))

    time_us, stated, given_units = (
        first_filled(US_PER_UNIT),
        first_filled(_TFLOPS_PER_UNIT),
        US_PER_UNIT,
    )
    if US_PER_UNIT.keys().isdisjoint(values):
        time_us, stated, given_units = (
            flops / stated / 1e6,
            pl.lit(None, pl.Float64),
            _TFLOPS_PER_UNIT,
        )
    status = table.column("status").str.to_lowercase().str.replace_all("[ -]", "_")
    status = status.replace(_STATUS_ALIASES)
    # A row with no status may mark a failure in place of its time: -1, inf, nan or a word.
    sentinel = first_filled(dict.fromkeys(given_units, 1.0))
    is_failure = ((sentinel == -1) | ~sentinel.is_finite()) & status.is_null()
    return table.frame.select(
        time_us=time_us,
        stated_tflops=stated,
        status=pl.when(is_failure)
        .then(pl.lit(Status.CRASHED.value))
        .otherwise(status.fill_null(Status.OK.value)),
        error=pl.coalesce(
            table.column("error"), pl.when(is_failure).then(pl.format("the file gave {}", sentinel))
        ),
    )


def _check_format(table: TextTable) -> None:
    stamps = pl.DataFrame([table.column("format"), cells.parse_integers(table, "format_version")])
    for stamp in stamps.drop_nulls().unique().iter_rows(named=True):
        check_format_header(stamp, "results", RESULTS_VERSION, table.path)


def _parse_samples(text: pl.Series) -> pl.Series:
    parts = text.str.strip_chars("[] ").str.split(",")
    samples = parts.list.eval(pl.element().str.strip_chars().cast(pl.Float64, strict=False))
    all_parsed = samples.list.drop_nulls().list.len() == samples.list.len()
    return pl.select(pl.when(all_parsed).then(samples)).to_series()


def _read_configs(table: TextTable, not_axes: Collection[str], is_named: bool) -> pl.DataFrame:
    """Return `CONFIG_COLUMNS` and `fault`. Axes come from `config` and from unknown columns."""
    columns = [name for name in table.columns if name not in not_axes]
    spellings = {name: table.headers.get(name, name) if is_named else name for name in columns}
    integers = () if is_named else _INTEGER_AXES
    axes = [
        (cells.parse_integers if name in integers else cells.parse_axis_column)(table, name)
        .cast(pl.String)
        .fill_null(table.column(name))
        for name in columns
    ]

    def columns_of(row: dict[str, Any]) -> dict[str, object]:
        config = _parse_config_cell(row.pop("config"))
        filled = {spellings[name]: text for name, text in row.items() if text is not None}
        config |= {name: cells.parse_axis_value(text) for name, text in filled.items()}
        return config_columns(config, is_named)

    keys = pl.DataFrame([table.column("config"), *axes])
    return cells.map_distinct_rows(keys, columns_of, CONFIG_COLUMNS)


def config_columns(config: dict[str, Any] | str | None, is_named: bool) -> dict[str, object]:
    """Return `CONFIG_COLUMNS` for a JSON object of axes, or for its text.

    The config of a named problem has no tile and no split, whatever its axes are called.
    """
    stated = config if isinstance(config, dict) else _parse_config_cell(config)
    axes = {name: value for name, value in stated.items() if value is not None}
    for name, value in axes.items():
        if isinstance(value, list | dict) or (type(value) is float and not math.isfinite(value)):
            axes[name] = json.dumps(value)
    if is_named:
        return {"config": Config.of(axes).key}
    for name in _INTEGER_AXES:
        if name in axes and (type(axes[name]) is not int or abs(axes[name]) >= 2**31):
            raise TilewrightError(f"{name} is {axes[name]!r}, not a whole number below 2^31")
    return {"config": Config.of(axes).key, **{name: axes.get(name) for name in _INTEGER_AXES}}


def _parse_config_cell(text: str | None) -> dict[str, Any]:
    """Return the axes in a `config` cell, which holds a JSON object or else a plain label."""
    if text is None or not text.startswith("{"):
        return {"config": text} if text else {}
    try:
        axes: dict[str, Any] = json.loads(text)
        json.dumps(axes, ensure_ascii=False).encode()  # raises for a lone surrogate
    except (ValueError, RecursionError):
        raise TilewrightError(f"config is not valid JSON: {text[:80]}") from None
    return axes
