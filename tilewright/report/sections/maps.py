"""Which tile and which split won, over the sizes that were timed."""

import math
from collections.abc import Callable
from statistics import median_low
from typing import Any, NamedTuple

import polars as pl

from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS
from tilewright.report import charts
from tilewright.report.blocks import Beside, Block, Chart, Choice, Note, Section
from tilewright.report.cells import BY, clip, counted
from tilewright.report.scope import Scope

_MOST_VIEWS = 40
_LEAST_CELLS, _MOST_CELLS = 4, 10  # along an axis; to keep to it, a cell spans more powers of two
_INTRO = (
    "The fastest config that was timed for each problem. Problems of like size share a cell, "
    "which shows the choice that won most often."
)


class _Map(NamedTuple):
    title: str
    needs: tuple[str, ...]
    x: tuple[str, pl.Expr]
    y: tuple[str, pl.Expr]
    choice: pl.Expr
    size: pl.Expr  # of the choice; it sets the shade
    colours: tuple[str, str]


_M, _N, _K, _BATCH = (pl.col(name).cast(pl.Float64) for name in ("m", "n", "k", "batch"))
_MAPS = (
    _Map(
        f"Tile (m {BY} n)",
        ("tile_m", "tile_n"),
        ("m", _M),
        ("n", _N),
        pl.concat_str("tile_m", "tile_n", separator=BY),
        pl.col("tile_m").cast(pl.Float64) * pl.col("tile_n"),
        ("#e8f3fa", "#3f9bd1"),
    ),
    # A split pays where the output has too few tiles to fill the device, and K is deep.
    _Map(
        "Split-K",
        ("split_k",),
        (f"Output elements (m {BY} n {BY} batch)", _M * _N * _BATCH),
        ("k", _K),
        pl.col("split_k").cast(pl.String),
        pl.col("split_k"),
        ("#f6f2ea", "#ee8a1e"),
    ),
)


def section(scope: Scope) -> Section:
    tiled = scope.best.filter(
        pl.any_horizontal(pl.all_horizontal(pl.col(one.needs).is_not_null()) for one in _MAPS)
    )
    groups = tiled.partition_by("name", "dtype", "layout", as_dict=True)
    ranked = sorted(groups.items(), key=lambda item: -int(item[1]["candidates"].sum()))
    views = [
        (f"{clip(family, 60)}, {dtype} {layout}: {counted(len(rows), 'problem')}", _view(rows))
        for (family, dtype, layout), rows in ranked[:_MOST_VIEWS]
    ]
    blocks: list[Block] = [Choice("Kernel", views)]
    if not views:
        blocks = [
            Note(
                "No timing here has a tile (m and n) or a split, as with FFTs and vendor libraries."
            )
        ]
    elif len(views) < len(ranked):
        blocks.append(Note(f"These are the {len(views)} most timed of {len(ranked):,} kernels."))
    return Section("maps", "Tile and split-K", _INTRO, blocks)


def _view(rows: pl.DataFrame) -> list[Block]:
    are_lone = bool((rows["candidates"] == 1).all())  # as in a tuner's file of winners
    drawn = [
        _chart(one, known, are_lone)
        for one in _MAPS
        if not (known := rows.drop_nulls(one.needs)).is_empty()
    ]
    blocks: list[Block] = [Beside(drawn)]
    if are_lone:
        blocks.append(Note("Each problem has only one config here, with no rival to beat."))
    return blocks


def _chart(one: _Map, rows: pl.DataFrame, are_lone: bool) -> Chart:
    points = rows.select(
        "candidates",
        x=one.x[1].log(2).add(1e-9).floor().cast(pl.Int64),
        y=one.y[1].log(2).add(1e-9).floor().cast(pl.Int64),
        choice=one.choice,
        shade=one.size.log(2).round(2),
    )
    xs, ys = _edges(points["x"]), _edges(points["y"])
    grid = (
        points.with_columns(
            x=(pl.col("x") - xs.start) // xs.step, y=(pl.col("y") - ys.start) // ys.step
        )
        .with_columns(wins=pl.len().over("x", "y", "choice"))
        .sort("wins", "shade", "choice", descending=[True, False, False])
        .group_by("x", "y", maintain_order=True)
        .agg(pl.first("choice", "shade", "wins"), pl.median("candidates"), problems=pl.len())
    )
    caption = f"{counted(len(rows), 'problem')}."
    if not are_lone:
        caption += f" The median one had {counted(median_low(rows['candidates']), 'config')} timed."
    is_wide = grid["candidates"] >= MIN_TIMED_CONFIGS
    if not are_lone and not is_wide.all():
        caption += (
            f" Only cells in bold had {MIN_TIMED_CONFIGS} or more: elsewhere the true best may "
            "never have been timed."
        )
    heatmap = _heatmap(one, grid.with_columns(is_wide=is_wide), len(xs), len(ys))
    x, y = _axis(one.x[0], xs), _axis(one.y[0], ys)
    return Chart(one.title, charts.figure([heatmap], x, y, height=360), caption)


def _edges(powers: pl.Series) -> range:
    """The power of two at which each cell starts."""
    low = min(powers)
    high = max(*powers, low + _LEAST_CELLS - 1)
    return range(low, high + 1, math.ceil((high - low + 1) / _MOST_CELLS))


def _heatmap(one: _Map, grid: pl.DataFrame, width: int, height: int) -> charts.Trace:
    cells = {(cell["x"], cell["y"]): cell for cell in grid.iter_rows(named=True)}

    def each(value: Callable[[dict[str, Any]], object], blank: str | None = "") -> object:
        return [
            [value(cells[x, y]) if (x, y) in cells else blank for x in range(width)]
            for y in range(height)
        ]

    lightest = min(grid["shade"])
    return {
        "type": "heatmap",
        "z": each(lambda cell: cell["shade"], None),
        "text": each(
            lambda cell: ("<b>{}</b>" if cell["is_wide"] else "{}").format(cell["choice"])
        ),
        "hovertext": each(_hover),
        "texttemplate": "%{text}",
        "textfont": {"size": 11, "color": charts.INK},
        "colorscale": list(enumerate(one.colours)),
        "zmin": lightest,
        "zmax": max(*grid["shade"], lightest + 1),
        "showscale": False,
        "hoverinfo": "text",
        "hoverongaps": False,
        "xgap": 2,
        "ygap": 2,
    }


def _hover(cell: dict[str, Any]) -> str:
    return charts.label(
        f"{cell['choice']} won {cell['wins']:,} of {counted(cell['problems'], 'problem')}",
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
