"""Finds a geometry for named sizes, from nothing but the model's predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from tilewright.learning.distill.geometry import Geometry, Product, busiest_steps
from tilewright.learning.distill.predictions import Choice, PredictionTable
from tilewright.learning.distill.shortlist import greedy_subset
from tilewright.learning.distill.tree import grow_tree, merit_of
from tilewright.learning.learner.formulas import Formula
from tilewright.learning.timings import Floats, Indices
from tilewright.policy import runtime

_ROWS, _CHOICES = 250, 20  # that the search for a tiling looks at
_MAX_MOVES, _MIN_GAIN = 8, 1.01
_MAX_LOSS = 0.7  # in log time; how slow a hopeless config is changes no pick
_TRIAL_ROWS, _TRIAL_LEAVES, _MAX_TRIED_PRODUCTS = 800, 12, 60
_MAX_EXTRA_PRODUCTS = 3  # the time to make a pick grows with this
_AREA, _WORK = 4, 5  # among the features
_TERM_BITS = 8  # that a term keeps at its smaller values
_ONE: Product = ((), ())


class _Tiling(NamedTuple):
    shape: tuple[Product, ...] = (_ONE,) * 4  # m, n, k and batch
    axes: tuple[str | None, ...] = (None,) * 4  # the tiles of m, n and k, and the slices of k

    def changed(self, slot: int, part: Product, axis: str | None) -> "_Tiling":
        return _Tiling(
            (*self.shape[:slot], part, *self.shape[slot + 1 :]),
            (*self.axes[:slot], axis, *self.axes[slot + 1 :]),
        )


def plain_geometry(table: PredictionTable, cu_count: int) -> Geometry:
    """Return the geometry in which nothing is tiled, so that only the sizes can be tested."""
    return Geometry(table.sizes, _tiles(table.choices, _Tiling().axes), cu_count, _Tiling().shape)


def find_geometry(
    table: PredictionTable, dims: Sequence[str], grid: Formula | None, cu_count: int
) -> Geometry:
    """Return the geometry that best explains the table. `grid` is the model's launch grid."""
    axes = _whole_axes(table.choices)
    tiling = _best_tiling(table, _tiling_of(grid, dims, axes), axes, cu_count)
    trial = Geometry(
        table.sizes[:_TRIAL_ROWS], _tiles(table.choices, tiling.axes), cu_count, tiling.shape
    )
    smaller = np.quantile(trial.features[:, [_AREA, _WORK]], 0.05, axis=0).tolist()
    area_shift, work_shift = (max(0, int(value).bit_length() - _TERM_BITS) for value in smaller)
    return replace(
        trial,
        sizes=table.sizes,
        products=(*tiling.shape, *_useful_products(table, trial)),
        terms=((_AREA, area_shift), (_WORK, work_shift)),
    )


def _whole_axes(choices: Sequence[Choice]) -> list[str]:
    """Return the axes that vary, and are whole numbers that could be a tile in every config."""
    configs = [choice.config.axes for choice in choices]
    values = {name: {config.get(name) for config in configs} for name in configs[0]}
    return [
        name
        for name, seen in values.items()
        if len(seen) > 1 and all(type(v) is int and 1 <= v <= runtime.MAX_SIDE for v in seen)
    ]


def _tiles(choices: Sequence[Choice], axes: Sequence[str | None]) -> Indices:
    return np.array([[c.config.get_int(axis) if axis else 1 for axis in axes] for c in choices])


def _tiling_of(grid: Formula | None, dims: Sequence[str], axes: Sequence[str]) -> _Tiling:
    tiling = _Tiling()
    if grid:
        tiled = [t for t in grid.tiled if t.dims <= {*dims} and t.axis in axes][:2]
        for slot, each in enumerate(tiled):
            over = (dims.index(each.groups),) if each.groups else ()
            tiling = tiling.changed(slot, (tuple(map(dims.index, each.sizes)), over), each.axis)
        plain = [*grid.sizes, *(each.groups for each in tiled if each.groups)]
        batch = tuple(dims.index(size) for size in plain if size in dims)
        tiling = tiling.changed(3, (batch, ()), next((a for a in grid.axes if a in axes), None))
    return tiling


def _best_tiling(
    table: PredictionTable, start: _Tiling, axes: Sequence[str], cu_count: int
) -> _Tiling:
    """Improve a tiling one change at a time, until its steps explain no more of the losses.

    Only what a size and a config do together counts, and only beyond a trend in each size, which
    the tree can follow by itself.
    """
    sizes, losses = table.sizes[:_ROWS], table.losses[:_ROWS]
    columns = greedy_subset(losses, _CHOICES)
    choices = [table.choices[column] for column in columns]
    trends = np.linalg.qr(np.column_stack([np.ones(len(sizes)), np.log(sizes)]))[0]

    def interaction(values: Floats) -> Floats:
        centred: Floats = values - values.mean(axis=1, keepdims=True)
        centred -= trends @ (trends.T @ centred)
        return centred

    wanted = interaction(losses[:, columns].clip(max=_MAX_LOSS).astype(float))
    value_of = cache(lambda part: _values(sizes, part)[:, None].clip(max=runtime.MAX_K))
    tiles_of = cache(lambda names: _tiles(choices, names).T)

    @cache
    def explained(tiling: _Tiling) -> float:
        logs = np.log(
            busiest_steps([*map(value_of, tiling.shape)], tiles_of(tiling.axes), cu_count)
        )
        found = interaction((logs - logs.min(axis=1, keepdims=True)).clip(max=2 * _MAX_LOSS))
        return float((found * wanted).sum() / (np.linalg.norm(found) + 1e-9))

    tiling = start
    for _ in range(_MAX_MOVES):
        best = max(_neighbours(tiling, sizes.shape[1], axes), key=explained)
        if explained(best) <= _MIN_GAIN * max(explained(tiling), 0):
            break
        tiling = best
    return tiling


def _neighbours(tiling: _Tiling, dims: int, axes: Sequence[str]) -> Iterator[_Tiling]:
    """Yield the tilings that differ in one axis, one factor, or one tiled size."""
    for slot, ((times, over), axis) in enumerate(zip(*tiling, strict=True)):
        yield from (tiling.changed(slot, (times, over), other) for other in (None, *axes))
        for dim in range(dims):
            yield tiling.changed(slot, (tuple(sorted({*times} ^ {dim})), over), axis)
            if times:
                yield tiling.changed(slot, (times, tuple(sorted({*over} ^ {dim}))), axis)
            if not axis and slot < 3:
                yield from (tiling.changed(slot, ((dim,), ()), other) for other in axes)


def _values(sizes: Indices, part: Product) -> Floats:
    times, over = (sizes[:, list(dims)].prod(axis=1, dtype=float) for dims in part)
    values: Floats = np.ceil(times.clip(max=runtime.MAX_PRODUCT) / over)
    return values


def _useful_products(table: PredictionTable, trial: Geometry) -> list[Product]:
    """Return the products and ratios of sizes that a small tree chooses to test."""
    varied = np.flatnonzero(np.ptp(trial.sizes, axis=0)).tolist()
    tried = [
        (times, over)
        for factors, divisors in ((2, 0), (1, 1), (3, 0), (2, 1))
        for times, over in product(combinations(varied, factors), combinations(varied, divisors))
        if not {*times} & {*over}
    ][:_MAX_TRIED_PRODUCTS]
    values = np.column_stack(
        [trial.features, *(_values(trial.sizes, p).astype(int) for p in tried)]
    )
    tree = grow_tree(values, merit_of(table.losses[:_TRIAL_ROWS]), _TRIAL_LEAVES, 10)
    used = dict.fromkeys(branch[0] - trial.features.shape[1] for branch in tree.branches)
    return [tried[index] for index in used if index >= 0][:_MAX_EXTRA_PRODUCTS]
