"""The section that plots each problem's best speed against its arithmetic intensity."""

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from tilewright.core.log import pluralise
from tilewright.report import charts
from tilewright.report.blocks import Block, Chart, Dropdown, Note, Section
from tilewright.report.cells import clip, format_number, format_us
from tilewright.report.scope import Scope

_MAX_POINTS = 1_000  # for each dtype
_INTRO = (
    "Plots each problem at its best time in each family. Intensity assumes that every input is "
    "read once and every output written once. A point far below the roof could be faster, or is "
    "too small to fill the device."
)

Point = dict[str, Any]


def section(scope: Scope) -> Section:
    points = _points(scope.best)
    reason = "No timing here gives its flops and bytes, which a roofline needs."
    blocks: list[Block] = [Note(reason if len(scope.best) else "There is no valid timing yet.")]
    if not points.is_empty():
        best_bandwidth = points.row(points["gbps"].arg_max(), named=True)
        families = points.group_by("name").agg(pl.sum("candidates"))
        families = families.sort("candidates", "name", descending=[True, False])
        colours = dict(zip(families["name"], charts.PALETTE, strict=False))
        groups = sorted(points.partition_by("dtype"), key=lambda rows: -rows["candidates"].sum())
        views = [
            (
                f"{clip(rows['dtype'][0], 60)}: {pluralise(rows['problem'].n_unique(), 'problem')}",
                [chart],
            )
            for rows in groups
            for chart in [_chart(rows, best_bandwidth, colours)]
        ]
        blocks = [Dropdown("Input type", views)]
    return Section("roofline", "Roofline", _INTRO, blocks)


def _points(best: pl.DataFrame) -> pl.DataFrame:
    flops, moved, time_us = pl.col("flops"), pl.col("bytes_moved"), pl.col("time_us")
    return best.filter(flops > 0, moved > 0).with_columns(
        dtype=pl.col("dtype").fill_null("not stated"),
        intensity=flops / moved,
        tflops=flops / time_us / 1e6,
        gbps=moved / time_us / 1e3,
    )


def _chart(rows: pl.DataFrame, best_bandwidth: Point, colours: dict[str, str]) -> Chart:
    fastest = rows.row(rows["tflops"].arg_max(), named=True)
    # Take evenly spaced ranks in speed, starting with the fastest, to keep the spread of the
    # points.
    shown = rows.sort("tflops", descending=True, maintain_order=True)
    count = min(len(rows), _MAX_POINTS)
    shown = shown[[rank * len(rows) // count for rank in range(count)]]
    traces = [
        _dots(family, dots, colour)
        for family, colour in colours.items()
        if not (dots := shown.filter(name=family)).is_empty()
    ]
    if not (others := shown.filter(~pl.col("name").is_in(list(colours)))).is_empty():
        traces.append(_dots("other families", others, charts.GREY))
    traces.append(_roof(rows["intensity"], fastest["tflops"], best_bandwidth["gbps"]))
    caption = (
        "The roofs are the best measured on this target, not data-sheet peaks: "
        f"{format_number(fastest['tflops'])} TFLOPS ({_describe(fastest)}), and "
        f"{format_number(best_bandwidth['gbps'])} GB/s ({_describe(best_bandwidth)})."
    )
    if best_bandwidth["method"] != "cold":
        caption += " That timing may have had a warm cache, which can beat the memory's bandwidth."
    if len(shown) < len(rows):
        caption += f" {len(shown):,} of {len(rows):,} points are drawn, evenly by rank in speed."
    x = _axis("Arithmetic intensity (FLOP per byte)", [x for trace in traces for x in trace["x"]])
    y = _axis("TFLOPS", [y for trace in traces for y in trace["y"]])
    return Chart("", charts.figure(traces, x, y, height=420), caption)


def _axis(title: str, values: Sequence[float]) -> dict[str, Any]:
    low, high = math.log10(min(values)), math.log10(max(values))
    pad = max(0.1, 1 - (high - low) / 2)  # so that two powers of ten are in view
    span = [low - pad, high + pad]
    return charts.axis(title, type="log", dtick=1, range=span, tickformat=",~r")


def _describe(point: Point) -> str:
    return f"{clip(point['name'], 60)} on {clip(point['problem'], 50)}"


def _dots(name: str, rows: pl.DataFrame, colour: str) -> charts.Trace:
    points = rows.select("problem", "name", "tflops", "gbps", "time_us").iter_rows()
    hovers = [
        (
            problem,
            family,
            f"{format_number(tflops)} TFLOPS, {format_number(gbps)} GB/s, {format_us(time_us)}",
        )
        for problem, family, tflops, gbps, time_us in points
    ]
    x, y = (rows[column].round_sig_figs(4).to_list() for column in ("intensity", "tflops"))
    marker = {"color": colour, "size": 6, "opacity": 0.65}
    return charts.trace("scatter", name, hovers, x=x, y=y, mode="markers", marker=marker)


def _roof(intensities: pl.Series, tflops: float, gbps: float) -> charts.Trace:
    ridge = tflops * 1e3 / gbps
    x = [min(ridge, *intensities) / 1.5, ridge, max(ridge, *intensities) * 1.5]
    y = [x[0] * gbps / 1e3, tflops, tflops]
    name = f"Roof: {format_number(gbps)} GB/s, {format_number(tflops)} TFLOPS"
    line = {"color": charts.INK, "width": 1.5}
    return charts.trace("scatter", name, x=x, y=y, mode="lines", line=line)
