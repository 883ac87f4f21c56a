"""Assembles the frame of results from a table's columns, or from a log's parsed results."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.instances import AxisValue, Config
from tilewright.core.ops.base import Problem
from tilewright.core.status import Status
from tilewright.formats import cells
from tilewright.formats.problems import ReadContext
from tilewright.formats.results import (
    CONFIG_COLUMNS,
    DETAIL_COLUMNS,
    PROBLEM_COLUMNS,
    TEXT_COLUMNS,
    ParsedResults,
    axis_names,
    problem_columns,
)
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import LINE, PARSE_ERROR, TextTable, column_name
from tilewright.formats.tool_output import ToolResult

_CHUNK_RESULTS = 10_000  # parsed results take many times the memory of a frame
_RESULT_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("line", "cu_count"), pl.Int64),
    **dict.fromkeys(("text", "parse_error", "family", "status", "error", "method"), pl.String),
    **dict.fromkeys(("arch", "device", "host", "version"), pl.String),
    **dict.fromkeys(("time_us", "stated_tflops", "rel_error"), pl.Float64),
    "samples_us": pl.List(pl.Float64),
    "measured_at": pl.Datetime("us"),
}

# A kernel's name, and the names and values of its axes.
_KernelKey = tuple[str | None, tuple[str, ...], tuple[AxisValue, ...]]

# A condition, the status of the rows that meet it, and the error that they are stored with.
_FailureRule = tuple[pl.Series, Status, str]

_NULLABLE_COLUMNS = {**dict.fromkeys(TEXT_COLUMNS, pl.String()), **DETAIL_COLUMNS}


def collect_results(
    path: InputFile, results: Iterable[ToolResult], context: ReadContext, ignore: Collection[str]
) -> ParsedResults:
    """Gather the results of a log into a frame, describing each problem and kernel only once."""
    problems: dict[Problem | None, int] = {}
    kernels: dict[_KernelKey, int] = {}
    frames: list[pl.DataFrame] = []
    kept = _without_omitted(results, context)
    while (chunk := list(itertools.islice(kept, _CHUNK_RESULTS))) or not frames:
        columns = {name: [getattr(result, name) for result in chunk] for name in _RESULT_FIELDS}
        columns["problem"] = [problems.setdefault(r.problem, len(problems)) for r in chunk]
        columns["kernel"] = [kernels.setdefault(_kernel_key(r), len(kernels)) for r in chunk]
        frames.append(
            pl.DataFrame(columns, {**_RESULT_FIELDS, "problem": pl.UInt32, "kernel": pl.UInt32})
        )
    if not (problems or context.omitted):
        raise TilewrightError(f"{path} ends before its first result.")

    rows = pl.concat(frames).sort("line", maintain_order=True).rename({"parse_error": "fault"})
    lines = rows.select(pl.col("text").str.strip_chars(), **{LINE: "line", PARSE_ERROR: "fault"})
    described = [problem_columns(problem) if problem else {} for problem in problems]
    all_axes = (dict(zip(names, values, strict=True)) for _, names, values in kernels)
    kernel_names = pl.Series("notes", [name for name, *_ in kernels], pl.String)
    return assemble_results(
        TextTable(path, lines, {}),
        context,
        _with_device_and_date(rows.drop("text", "problem", "kernel")),
        pl.from_dicts(described, PROBLEM_COLUMNS)[rows["problem"]],
        _config_frame(path, all_axes, ignore)[rows["kernel"]],
        kernel_names.to_frame()[rows["kernel"]],
    )


def _without_omitted(results: Iterable[ToolResult], context: ReadContext) -> Iterator[ToolResult]:
    for result in results:
        if result.status != Status.OK and not (result.problem or result.parse_error):
            result.omitted = result.omitted or "failures that name no problem"
        if result.omitted:
            context.omitted[result.omitted] += 1
            continue
        for notice in result.assumed:
            context.note(notice)
        yield result


def _kernel_key(result: ToolResult) -> _KernelKey:
    return result.kernel, tuple(result.axes), tuple(result.axes.values())


def _with_device_and_date(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the device and the date from neighbouring rows, since a failure often lacks them."""
    device = pl.col("arch", "cu_count")
    return rows.with_columns(
        device.fill_null(pl.when(device.drop_nulls().n_unique() == 1).then(device.max())),
        date=pl.col("measured_at").dt.date().forward_fill().backward_fill(),
    )


def cell_parse_errors(table: TextTable, name: str, values: pl.Series) -> pl.Expr:
    """Return an error for each row whose cell has text that gave no value."""
    return pl.when(values.is_null()).then(
        pl.lit(f"cannot read {name} '") + table.column(name) + "'"
    )


def status_columns(*failures: _FailureRule) -> pl.DataFrame:
    """Return `status` and `error`, from the first of `failures` that each row meets."""
    statuses = [pl.when(met).then(pl.lit(status.value)) for met, status, _ in failures]
    errors = [pl.when(met).then(pl.lit(error)) for met, _, error in failures]
    return pl.select(
        status=pl.coalesce(*statuses, pl.lit(Status.OK.value)), error=pl.coalesce(errors)
    )


def read_configs(
    table: TextTable,
    keys: pl.DataFrame,
    axes_of: Callable[[dict[str, Any]], Mapping[str, AxisValue]],
    ignore: Collection[str],
) -> pl.DataFrame:
    """Return `CONFIG_COLUMNS` and `fault` for each row of `keys`, without the axes in `ignore`."""
    configs = _ConfigBuilder(ignore)
    frame = cells.map_distinct_rows(keys, lambda row: configs.columns(axes_of(row)), CONFIG_COLUMNS)
    configs.check_ignored(table.path)
    return frame


def _config_frame(
    path: InputFile, all_axes: Iterable[Mapping[str, AxisValue]], ignore: Collection[str]
) -> pl.DataFrame:
    """Return `CONFIG_COLUMNS` for each set of axes, without those in `ignore`."""
    configs = _ConfigBuilder(ignore)
    frame = pl.from_dicts(list(map(configs.columns, all_axes)), CONFIG_COLUMNS)
    configs.check_ignored(path)
    return frame


class _ConfigBuilder:
    """Builds config columns without the ignored axes, and checks that those axes exist."""

    def __init__(self, ignore: Collection[str]) -> None:
        self._ignored, self._found = set(map(column_name, ignore)), set[str]()

    def columns(self, axes: Mapping[str, AxisValue]) -> dict[str, object]:
        self._found.update(axes)
        config = Config.of({name: axes[name] for name in axes.keys() - self._ignored})
        return {**{name: config.axes.get(name) for name in CONFIG_COLUMNS}, "config": config.key}

    def check_ignored(self, path: InputFile) -> None:
        if self._found and (absent := sorted(self._ignored - self._found)):
            raise TilewrightError(f"{path}: {unknown_name_error('axis', absent[0], self._found)}")


def assemble_results(table: TextTable, context: ReadContext, *parts: pl.DataFrame) -> ParsedResults:
    """Combine frames that each hold some of the columns. A row keeps its first parse error."""
    unstated = {name: pl.lit(None, kind) for name, kind in _NULLABLE_COLUMNS.items()}
    errors = [table.frame[PARSE_ERROR], *(part["fault"] for part in parts if "fault" in part)]
    frame = table.frame.select(line=LINE, **unstated)
    for part in parts:
        frame = frame.with_columns(*part)
    frame = frame.with_columns(fault=pl.coalesce(errors))
    notices = (*table.notices, *context.notices)
    return ParsedResults(frame, table, axis_names(frame["config"]), notices, context.omitted)
