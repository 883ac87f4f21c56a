"""Gives named sizes a geometry, from the launch grid and the loops that the model found."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from tilewright.learning.distill.geometry import Geometry, Product
from tilewright.learning.distill.predictions import PredictionTable
from tilewright.learning.distill.tree import grow_tree
from tilewright.learning.learner.formulas import Formula, Tiling
from tilewright.learning.timings import Floats, Indices
from tilewright.policy import runtime

_TRIAL_ROWS, _TRIAL_LEAVES, _MAX_TRIED_PRODUCTS = 1500, 16, 60
_MAX_EXTRA_PRODUCTS = 3  # the time to make a pick grows with this
_TERMS = 2, 4  # among the features: k and the area
_TERM_BITS = 8  # that a term keeps at its smaller values
_UNTILED = Tiling((), "")


def plain_geometry(table: PredictionTable, cu_count: int) -> Geometry:
    """Return the geometry in which nothing is tiled, so that only the sizes can be tested."""
    return Geometry(table.sizes, np.ones((len(table.choices), 4), int), cu_count, [((), ())] * 4)


def find_geometry(
    table: PredictionTable,
    dims: Sequence[str],
    grid: Formula,
    loops: Sequence[Tiling],
    cu_count: int,
) -> Geometry:
    """Return the geometry in which the grid's tiles are m and n, and the main loop is k."""

    def indices(names: Iterable[str | None]) -> tuple[int, ...]:
        return tuple(dims.index(name) for name in names if name in dims)

    def sides(*axes: str | None) -> list[int]:
        values = ([choice.config.axes.get(axis or "") for axis in axes] for choice in table.choices)
        whole = (math.prod(v for v in row if type(v) is int and v > 0) for row in values)
        return [min(side, runtime.MAX_K) for side in whole]

    m, n, *rest = [*sorted(grid.tiled, key=lambda t: not t.groups), _UNTILED, _UNTILED]
    batch = [*grid.sizes, *(name for t in rest for name in t.sizes)]
    # With no loop, a program's work is taken to grow with the sizes that the grid does not hold.
    k = loops[0] if loops else Tiling(tuple(dim for dim in dims if dim not in grid.dims), "")
    shape = [(indices(names), ()) for names in (m.sizes, n.sizes, k.sizes, batch)]
    tiles = np.array([sides(m.axis), sides(n.axis), sides(k.axis), sides(*grid.axes)]).T
    groups = dims.index(m.groups) if m.groups in dims else None
    trial = Geometry(table.sizes[:_TRIAL_ROWS], tiles, cu_count, shape, groups=groups)
    smaller = np.quantile(trial.features[:, _TERMS], 0.05, axis=0).tolist()
    shifts = (max(0, int(value).bit_length() - _TERM_BITS) for value in smaller)
    return replace(
        trial,
        sizes=table.sizes,
        products=(*shape, *_useful_products(table, trial)),
        terms=tuple(zip(_TERMS, shifts, strict=True)),
    )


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
    tree = grow_tree(values, table.losses[:_TRIAL_ROWS], _TRIAL_LEAVES, 10)
    used = dict.fromkeys(branch[0] - trial.features.shape[1] for branch in tree.branches)
    return [tried[index] for index in used if index >= 0][:_MAX_EXTRA_PRODUCTS]
