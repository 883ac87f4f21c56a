"""Turns readings, one at a time, into the frame that every reader gives."""

import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import AxisValue
from tilewright.core.ops.base import Problem
from tilewright.core.status import Status
from tilewright.formats.problems import Gaps
from tilewright.formats.readers import base
from tilewright.formats.results import PROBLEM_COLUMNS, Results, problem_columns
from tilewright.formats.sources import Source
from tilewright.formats.tables import FAULT, LINE, Table
from tilewright.formats.tool_output import Reading

_CHUNK = 10_000  # readings: they take many times the memory of a frame
_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("line", "cu_count"), pl.Int64),
    **dict.fromkeys(("text", "fault", "family", "status", "error", "method"), pl.String),
    **dict.fromkeys(("arch", "device", "host", "version"), pl.String),
    **dict.fromkeys(("time_us", "stated_tflops", "rel_error"), pl.Float64),
    "samples_us": pl.List(pl.Float64),
    "measured_at": pl.Datetime("us"),
}

# A kernel's name, and the names and values of its axes.
_Kernel = tuple[str | None, tuple[str, ...], tuple[AxisValue, ...]]


def collect(
    path: Source, readings: Iterable[Reading], gaps: Gaps, ignore: Collection[str]
) -> Results:
    problems: dict[Problem | None, int] = {}
    kernels: dict[_Kernel, int] = {}
    frames: list[pl.DataFrame] = []
    kept = _kept(readings, gaps)
    while (chunk := list(itertools.islice(kept, _CHUNK))) or not frames:
        columns = {name: [getattr(reading, name) for reading in chunk] for name in _FIELDS}
        columns["problem"] = [problems.setdefault(r.problem, len(problems)) for r in chunk]
        columns["kernel"] = [kernels.setdefault(_kernel(r), len(kernels)) for r in chunk]
        frames.append(pl.DataFrame(columns, {**_FIELDS, "problem": pl.UInt32, "kernel": pl.UInt32}))
    if not (problems or gaps.passed_over):
        raise TilewrightError(f"{path} ends before its first result.")

    rows = pl.concat(frames).sort("line", maintain_order=True)
    lines = rows.select(pl.col("text").str.strip_chars(), **{LINE: "line", FAULT: "fault"})
    described = [problem_columns(problem) if problem else {} for problem in problems]
    all_axes = (dict(zip(names, values, strict=True)) for _, names, values in kernels)
    return base.assemble(
        Table(path, lines, {}),
        gaps,
        _with_gaps_filled(rows.drop("text", "problem", "kernel")),
        pl.from_dicts(described, PROBLEM_COLUMNS)[rows["problem"]],
        base.configs_of(path, all_axes, ignore)[rows["kernel"]],
        pl.DataFrame({"notes": [name for name, *_ in kernels]}, {"notes": pl.String})[
            rows["kernel"]
        ],
    )


def _kept(readings: Iterable[Reading], gaps: Gaps) -> Iterator[Reading]:
    for reading in readings:
        if reading.status != Status.OK and not (reading.problem or reading.fault):
            reading.passed_over = reading.passed_over or "failures that name no problem"
        if reading.passed_over:
            gaps.passed_over[reading.passed_over] += 1
            continue
        for notice in reading.assumed:
            gaps.note(notice)
        yield reading


def _kernel(reading: Reading) -> _Kernel:
    return reading.kernel, tuple(reading.axes), tuple(reading.axes.values())


def _with_gaps_filled(rows: pl.DataFrame) -> pl.DataFrame:
    """A failure's line often lacks the device and the time of day, which its neighbours have."""
    device = pl.col("arch", "cu_count")
    return rows.with_columns(
        device.fill_null(pl.when(device.drop_nulls().n_unique() == 1).then(device.max())),
        date=pl.col("measured_at").dt.date().forward_fill().backward_fill(),
    )
