"""Each problem's best speed against its arithmetic intensity, under the best that was measured."""

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from tilewright.report import charts
from tilewright.report.blocks import Block, Chart, Choice, Note, Section
from tilewright.report.cells import clip, counted, micros, rounded
from tilewright.report.scope import Scope

_MOST_POINTS = 1_000  # for each dtype
_INTRO = (
    "Each problem at its best time in each family. Intensity counts every input read once and "
    "every output written once. A point far below the roof has room to gain, or is too small to "
    "fill the device."
)

Point = dict[str, Any]


def section(scope: Scope) -> Section:
    points = _points(scope.best)
    blocks: list[Block] = [Note("There is no valid timing to draw yet.")]
    if not points.is_empty():
        widest = points.row(points["gbps"].arg_max(), named=True)
        families = points.group_by("name").agg(pl.sum("candidates"))
        families = families.sort("candidates", "name", descending=[True, False])
        colours = dict(zip(families["name"], charts.PALETTE, strict=False))
        groups = sorted(points.partition_by("dtype"), key=lambda rows: -rows["candidates"].sum())
        views = [
            (f"{rows['dtype'][0]}: {counted(rows['problem'].n_unique(), 'problem')}", [chart])
            for rows in groups
            for chart in [_chart(rows, widest, colours)]
        ]
        blocks = [Choice("Input type", views)]
    return Section("roofline", "Roofline", _INTRO, blocks)


def _points(best: pl.DataFrame) -> pl.DataFrame:
    flops, moved, time_us = pl.col("flops"), pl.col("bytes_moved"), pl.col("time_us")
    return best.filter(flops > 0).with_columns(  # an FFT of one point does no arithmetic
        intensity=flops / moved, tflops=flops / time_us / 1e6, gbps=moved / time_us / 1e3
    )


def _chart(rows: pl.DataFrame, widest: Point, colours: dict[str, str]) -> Chart:
    fastest = rows.row(rows["tflops"].arg_max(), named=True)
    # Every so many in order of speed, from the fastest: the sample has the spread of the whole.
    shown = rows.sort("tflops", descending=True, maintain_order=True)
    count = min(len(rows), _MOST_POINTS)
    shown = shown[[rank * len(rows) // count for rank in range(count)]]
    traces = [
        _dots(family, dots, colour)
        for family, colour in colours.items()
        if not (dots := shown.filter(name=family)).is_empty()
    ]
    if not (others := shown.filter(~pl.col("name").is_in(list(colours)))).is_empty():
        traces.append(_dots("other families", others, charts.GREY))
    traces.append(_roof(rows["intensity"], fastest["tflops"], widest["gbps"]))
    caption = (
        "The roofs are the best measured on this target, not a data sheet's: "
        f"{rounded(fastest['tflops'])} TFLOPS ({_named(fastest)}), and "
        f"{rounded(widest['gbps'])} GB/s ({_named(widest)})."
    )
    if widest["method"] != "cold":
        caption += " That timing may have had a warm cache, which can beat the memory's bandwidth."
    if len(shown) < len(rows):
        caption += f" {len(shown):,} of {len(rows):,} points are drawn, evenly by rank in speed."
    x = _axis("Arithmetic intensity (FLOP per byte)", [x for one in traces for x in one["x"]])
    y = _axis("TFLOPS", [y for one in traces for y in one["y"]])
    return Chart("", charts.figure(traces, x, y, height=420), caption)


def _axis(title: str, values: Sequence[float]) -> dict[str, Any]:
    low, high = math.log10(min(values)), math.log10(max(values))
    pad = max(0.1, 1 - (high - low) / 2)  # so that two powers of ten are in view
    span = [low - pad, high + pad]
    return charts.axis(title, type="log", dtick=1, range=span, tickformat=",~r")


def _named(point: Point) -> str:
    return f"{clip(point['name'], 60)} on {clip(point['problem'], 50)}"


def _dots(name: str, rows: pl.DataFrame, colour: str) -> charts.Trace:
    facts = rows.select("problem", "name", "tflops", "gbps", "time_us").iter_rows()
    hovers = [
        (problem, family, f"{rounded(tflops)} TFLOPS, {rounded(gbps)} GB/s, {micros(time_us)}")
        for problem, family, tflops, gbps, time_us in facts
    ]
    x, y = (rows[column].round_sig_figs(4).to_list() for column in ("intensity", "tflops"))
    marker = {"color": colour, "size": 6, "opacity": 0.65}
    return charts.trace("scatter", name, hovers, x=x, y=y, mode="markers", marker=marker)


def _roof(intensities: pl.Series, tflops: float, gbps: float) -> charts.Trace:
    ridge = tflops * 1e3 / gbps
    x = [min(ridge, *intensities) / 1.5, ridge, max(ridge, *intensities) * 1.5]
    y = [x[0] * gbps / 1e3, tflops, tflops]
    name = f"Roof: {rounded(gbps)} GB/s, {rounded(tflops)} TFLOPS"
    line = {"color": charts.INK, "width": 1.5}
    return charts.trace("scatter", name, x=x, y=y, mode="lines", line=line)
