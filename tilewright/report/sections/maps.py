"""The section that maps the fastest config over the problem sizes."""

import itertools
import json
from collections.abc import Iterator, Sequence
from functools import partial

import polars as pl

from tilewright.core.instances import AxisValue, in_axis_order, parse_config
from tilewright.core.log import pluralise
from tilewright.core.ops import parse_problem
from tilewright.report.blocks import Block, Columns, Dropdown, Note, Section
from tilewright.report.cells import BY, NONE, clip
from tilewright.report.scope import Scope
from tilewright.report.winner_map import MapSpec, Size, agreements, winner_map

_MAX_VIEWS, _MAX_AXES, _MAX_SIZES = 40, 6, 6
_INTRO = (
    "Maps the fastest timed config of each problem. Problems of similar size share a cell, "
    "which shows the choice that won most often."
)

_M, _N, _K, _BATCH = (pl.col(name).cast(pl.Float64) for name in ("m", "n", "k", "batch"))
_GEMM_MAPS = (
    MapSpec(
        f"Tile (m {BY} n)",
        ("m", _M),
        ("n", _N),
        pl.concat_str("tile_m", "tile_n", separator=BY),
        (pl.col("tile_m").cast(pl.Float64) * pl.col("tile_n")).log(2),
    ),
    # A split helps where K is deep and the output has too few tiles to fill the device.
    MapSpec(
        "Split-K",
        (f"Output elements (m {BY} n {BY} batch)", _M * _N * _BATCH),
        ("k", _K),
        pl.col("split_k").cast(pl.String),
        pl.col("split_k").log(2),
        ("#f6f2ea", "#ee8a1e"),
    ),
)


def section(scope: Scope) -> Section:
    best = scope.best.filter(pl.col("config") != "{}")
    groups = best.partition_by("name", "variant", "dims", as_dict=True)
    ranked = sorted(groups.items(), key=lambda item: -int(item[1]["candidates"].sum()))
    views = [
        (
            f"{clip(family, 60)}, {clip(variant, 80)}: {pluralise(len(rows), 'problem')}",
            _view(rows),
        )
        for (family, variant, _), rows in ranked[:_MAX_VIEWS]
    ]
    blocks: list[Block] = [Dropdown("Kernel", views)]
    if not views:
        blocks = [Note("No timing here has a config to choose, as with FFTs and vendor libraries.")]
    elif len(views) < len(ranked):
        blocks.append(Note(f"These are the {len(views)} most timed of {len(ranked):,} kernels."))
    return Section("maps", "Best configs", _INTRO, blocks)


def _view(rows: pl.DataFrame) -> list[Block]:
    only_winners = bool((rows["candidates"] == 1).all())  # as in a tuner's list of winners
    maps = [
        (spec, known)
        for spec in _GEMM_MAPS
        if not (known := rows.filter(spec.choice.is_not_null())).is_empty()
    ]
    notes = ["Only one config was timed for each of these problems."] * only_winners
    if not maps:
        maps, more_notes = _axis_maps(rows)
        notes += more_notes
    charts = [winner_map(spec, known, only_winners, rows["wide"][0]) for spec, known in maps]
    pairs = (Columns(charts[start : start + 2]) for start in range(0, len(charts), 2))
    return [*pairs, *map(Note, notes)]


def _axis_maps(rows: pl.DataFrame) -> tuple[list[tuple[MapSpec, pl.DataFrame]], list[str]]:
    """Return a map for each axis whose winning value varies, and notes on what is not drawn."""
    problems = [parse_problem(key) for key in rows["problem"]]
    configs = [parse_config(key).axes for key in rows["config"]]
    columns = {name: [float(p.dims[name]) for p in problems] for name in problems[0].dims}
    by_spread = sorted(columns, key=lambda name: -len({*columns[name]}))[:_MAX_SIZES]
    shown = [n for n in columns if n in by_spread and len({*columns[n]}) > 1] or by_spread[:1]
    # A user's names never name a column, since Polars reads some names as patterns.
    sizes = [(name, pl.lit(pl.Series(columns[name]))) for name in shown]
    pairs: Sequence[tuple[Size, Size | None]] = list(itertools.combinations(sizes, 2))
    pairs = pairs or [(sizes[0], None)]

    axes = in_axis_order({name for config in configs for name in config})
    winners = {name: _ranked([config.get(name) for config in configs]) for name in axes}
    varying = [name for name in axes if winners[name]["choice"].n_unique() > 1]
    maps = []
    for name in varying[:_MAX_AXES]:
        known = winners[name].with_columns(rows["candidates"])
        specs = (MapSpec(clip(name), *pair, pl.col("choice"), pl.col("shade")) for pair in pairs)
        maps.append((max(specs, key=partial(agreements, rows=known)), known))
    fixed = [f"{name}={winners[name]['choice'][0]}" for name in axes if name not in varying]
    return maps, list(_notes(len(sizes), fixed, varying[_MAX_AXES:]))


def _ranked(values: Sequence[AxisValue]) -> pl.DataFrame:
    """Return each value as text, in `choice`, and its rank among them, in `shade`."""
    texts = [NONE if v is None else v if isinstance(v, str) else json.dumps(v) for v in values]
    numbers = [value if isinstance(value, int | float) else 0 for value in values]
    order = sorted({*zip(numbers, texts, strict=True)})
    ranks = {text: float(rank) for rank, (_, text) in enumerate(order)}
    return pl.DataFrame({"choice": texts, "shade": [ranks[text] for text in texts]})


def _notes(size_count: int, fixed: Sequence[str], left_out: Sequence[str]) -> Iterator[str]:
    if size_count > 2:
        yield "Each axis is drawn over the two sizes that best separate its winning values."
    if fixed:
        yield f"Every winner has {clip(', '.join(fixed))}."
    if left_out:
        yield f"Not drawn: {clip(', '.join(left_out))}. The SQL view best_configs has them."
