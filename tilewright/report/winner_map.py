"""Draws which choice won at which sizes, as a grid of cells over one size or two."""

import math
from collections.abc import Callable
from statistics import median_low
from typing import Any, NamedTuple

import polars as pl

from tilewright.core.log import pluralise
from tilewright.report import charts
from tilewright.report.blocks import Chart
from tilewright.report.cells import clip

_MIN_CELLS, _MAX_CELLS = 4, 10  # per axis; a cell spans as many powers of two as this needs
_MAX_CELL_TEXT = 12

Size = tuple[str, pl.Expr]  # its title, and its value in each row


class MapSpec(NamedTuple):
    """What a map shows of rows that each hold a problem's winner and its `candidates`."""

    title: str
    x: Size
    y: Size | None  # with none, the map is a single row of cells
    choice: pl.Expr  # as text
    shade: pl.Expr
    colours: tuple[str, str] = ("#e8f3fa", "#3f9bd1")


def winner_map(spec: MapSpec, rows: pl.DataFrame, only_winners: bool, wide: int) -> Chart:
    """Return the map. A cell is bold if its median problem had `wide` configs timed."""
    grid, xs, ys = _cells(spec, rows)
    caption = f"{pluralise(len(rows), 'problem')}."
    if not only_winners:
        median = median_low(rows["candidates"])
        caption += f" The median problem had {pluralise(median, 'config')} timed."
    is_wide = grid["candidates"] >= wide
    if not only_winners and not is_wide.all():
        caption += (
            f" Only cells in bold had {wide} or more: elsewhere the true best may never have been "
            "timed."
        )
    heatmap = _heatmap(spec, grid.with_columns(is_wide=is_wide), len(xs), len(ys))
    y = _axis(spec.y[0], ys) if spec.y else charts.axis("Winner", tickvals=[], fixedrange=True)
    figure = charts.figure([heatmap], _axis(spec.x[0], xs), y, height=360 if spec.y else 130)
    return Chart(spec.title, figure, caption)


def agreements(spec: MapSpec, rows: pl.DataFrame) -> int:
    """Count the problems that won with their cell's choice, less the one that sets each cell's."""
    grid, _, _ = _cells(spec, rows)
    return int(grid["wins"].sum()) - len(grid)


def _cells(spec: MapSpec, rows: pl.DataFrame) -> tuple[pl.DataFrame, range, range]:
    """Return each cell's most frequent winner, and the edges of the cells along x and y."""

    def power(size: Size | None) -> pl.Expr:
        return size[1].log(2).add(1e-9).floor().cast(pl.Int64) if size else pl.lit(0)

    points = rows.select(
        "candidates",
        x=power(spec.x),
        y=power(spec.y),
        choice=spec.choice,
        shade=spec.shade.round(2),
    )
    xs, ys = _edges(points["x"]), _edges(points["y"]) if spec.y else range(1)
    grid = (
        points.with_columns(
            x=(pl.col("x") - xs.start) // xs.step, y=(pl.col("y") - ys.start) // ys.step
        )
        .with_columns(wins=pl.len().over("x", "y", "choice"))
        .sort("wins", "shade", "choice", descending=[True, False, False])
        .group_by("x", "y", maintain_order=True)
        .agg(pl.first("choice", "shade", "wins"), pl.median("candidates"), problems=pl.len())
    )
    return grid, xs, ys


def _edges(powers: pl.Series) -> range:
    """Return the power of two at which each cell starts."""
    low = min(powers)
    high = max(*powers, low + _MIN_CELLS - 1)
    return range(low, high + 1, math.ceil((high - low + 1) / _MAX_CELLS))


def _heatmap(spec: MapSpec, grid: pl.DataFrame, width: int, height: int) -> charts.Trace:
    cells = {(cell["x"], cell["y"]): cell for cell in grid.iter_rows(named=True)}

    def matrix(value: Callable[[dict[str, Any]], object], blank: str | None = "") -> object:
        return [
            [value(cells[x, y]) if (x, y) in cells else blank for x in range(width)]
            for y in range(height)
        ]

    lightest = min(grid["shade"])
    return {
        "type": "heatmap",
        "z": matrix(lambda cell: cell["shade"], None),
        "text": matrix(_text),
        "hovertext": matrix(_hover),
        "texttemplate": "%{text}",
        "textfont": {"size": 11, "color": charts.INK},
        "colorscale": list(enumerate(spec.colours)),
        "zmin": lightest,
        "zmax": max(*grid["shade"], lightest + 1),
        "showscale": False,
        "hoverinfo": "text",
        "hoverongaps": False,
        "xgap": 2,
        "ygap": 2,
    }


def _text(cell: dict[str, Any]) -> str:
    text = charts.label(clip(cell["choice"], _MAX_CELL_TEXT))
    return f"<b>{text}</b>" if cell["is_wide"] else text


def _hover(cell: dict[str, Any]) -> str:
    return charts.label(
        f"{cell['choice']} won {cell['wins']:,} of {pluralise(cell['problems'], 'problem')}",
        f"Configs timed for each: {cell['candidates']:,.0f} (median)",
    )


def _axis(title: str, edges: range) -> dict[str, object]:
    powers = range(edges.start, edges[-1] + edges.step + 1, edges.step)
    return charts.axis(
        title,
        tickvals=[index - 0.5 for index in range(len(powers))],
        ticktext=[_power_of_two(power) for power in powers],
        range=[-0.51, len(edges) - 0.49],
        fixedrange=True,
    )


def _power_of_two(power: int) -> str:
    thousands, rest = divmod(power, 10)
    return f"{2**rest}{' KMGT'[thousands]}".strip() if thousands < 5 else f"2^{power}"
