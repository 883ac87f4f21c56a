"""The section that maps the fastest tile and split over the problem sizes."""

import math
from collections.abc import Callable
from statistics import median_low
from typing import Any, NamedTuple

import polars as pl

from tilewright.learning.evaluation.scoring import MIN_TIMED_CONFIGS
from tilewright.report import charts
from tilewright.report.blocks import Block, Chart, Columns, Dropdown, Note, Section
from tilewright.report.cells import BY, clip, pluralise
from tilewright.report.scope import Scope

_MAX_VIEWS = 40
_MIN_CELLS, _MAX_CELLS = 4, 10  # per axis; a cell spans as many powers of two as this needs
_INTRO = (
    "Maps the fastest timed config of each problem. Problems of similar size share a cell, "
    "which shows the choice that won most often."
)


class _MapSpec(NamedTuple):
    title: str
    columns: tuple[str, ...]
    x: tuple[str, pl.Expr]
    y: tuple[str, pl.Expr]
    choice: pl.Expr
    size: pl.Expr  # the choice's size, which sets the shade
    colours: tuple[str, str]


_M, _N, _K, _BATCH = (pl.col(name).cast(pl.Float64) for name in ("m", "n", "k", "batch"))
_MAPS = (
    _MapSpec(
        f"Tile (m {BY} n)",
        ("tile_m", "tile_n"),
        ("m", _M),
        ("n", _N),
        pl.concat_str("tile_m", "tile_n", separator=BY),
        pl.col("tile_m").cast(pl.Float64) * pl.col("tile_n"),
        ("#e8f3fa", "#3f9bd1"),
    ),
    # A split helps where K is deep and the output has too few tiles to fill the device.
    _MapSpec(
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
        pl.any_horizontal(pl.all_horizontal(pl.col(spec.columns).is_not_null()) for spec in _MAPS)
    )
    groups = tiled.partition_by("name", "dtype", "layout", as_dict=True)
    ranked = sorted(groups.items(), key=lambda item: -int(item[1]["candidates"].sum()))
    views = [
        (f"{clip(family, 60)}, {dtype} {layout}: {pluralise(len(rows), 'problem')}", _view(rows))
        for (family, dtype, layout), rows in ranked[:_MAX_VIEWS]
    ]
    blocks: list[Block] = [Dropdown("Kernel", views)]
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
    only_winners = bool((rows["candidates"] == 1).all())  # as in a tuner's list of winners
    drawn = [
        _chart(spec, known, only_winners)
        for spec in _MAPS
        if not (known := rows.drop_nulls(spec.columns)).is_empty()
    ]
    blocks: list[Block] = [Columns(drawn)]
    if only_winners:
        blocks.append(Note("Only one config was timed for each of these problems."))
    return blocks


def _chart(spec: _MapSpec, rows: pl.DataFrame, only_winners: bool) -> Chart:
    points = rows.select(
        "candidates",
        x=spec.x[1].log(2).add(1e-9).floor().cast(pl.Int64),
        y=spec.y[1].log(2).add(1e-9).floor().cast(pl.Int64),
        choice=spec.choice,
        shade=spec.size.log(2).round(2),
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
    caption = f"{pluralise(len(rows), 'problem')}."
    if not only_winners:
        median = median_low(rows["candidates"])
        caption += f" The median problem had {pluralise(median, 'config')} timed."
    is_wide = grid["candidates"] >= MIN_TIMED_CONFIGS
    if not only_winners and not is_wide.all():
        caption += (
            f" Only cells in bold had {MIN_TIMED_CONFIGS} or more: elsewhere the true best may "
            "never have been timed."
        )
    heatmap = _heatmap(spec, grid.with_columns(is_wide=is_wide), len(xs), len(ys))
    x, y = _axis(spec.x[0], xs), _axis(spec.y[0], ys)
    return Chart(spec.title, charts.figure([heatmap], x, y, height=360), caption)


def _edges(powers: pl.Series) -> range:
    """Return the power of two at which each cell starts."""
    low = min(powers)
    high = max(*powers, low + _MIN_CELLS - 1)
    return range(low, high + 1, math.ceil((high - low + 1) / _MAX_CELLS))


def _heatmap(spec: _MapSpec, grid: pl.DataFrame, width: int, height: int) -> charts.Trace:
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
        "text": matrix(
            lambda cell: ("<b>{}</b>" if cell["is_wide"] else "{}").format(cell["choice"])
        ),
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
