"""Describes how the configs divide a problem, which is what the cost formulas and the tree read.

A launch has ceil(m / tile_m) x ceil(n / tile_n) x batch x slices workgroups, and each takes
ceil(k / (tile_k x slices)) steps. A GEMM states all of these. For named sizes, `tiling` finds the
products of sizes and the axes that play those parts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.learning.timings import Floats, Indices
from tilewright.policy import runtime

_GEMM_FEATURES = 10  # all that version 1 of the format has, which users' own readers may follow

Product = tuple[tuple[int, ...], tuple[int, ...]]  # indices of sizes: the factors and the divisors


@dataclass(frozen=True)
class Geometry:
    """The geometry of a prediction table's choices at its sizes."""

    sizes: Indices
    tiles: Indices  # choices x (tile_m, tile_n, tile_k, slices)
    cu_count: int
    products: Sequence[Product] = ()  # m, n, k, batch and further features; none for a GEMM
    terms: Sequence[tuple[int, int]] = runtime.GEMM_TERMS
    groups: int | None = None  # the index of the size that counts the groups which share m

    @cached_property
    def features(self) -> Indices:
        """Problems x features: what a branch may test."""
        rows = self.sizes.tolist()
        values = np.array([runtime.features(row, self.products, self.groups) for row in rows])
        return values if self.products else values[:, :_GEMM_FEATURES]

    def cost_terms(self, rows: Indices, columns: Indices) -> Floats:
        """Return terms x candidates x rows: the values that the runtime multiplies by weights."""
        features = self.features[rows].T
        steps = self._busiest_steps(features[:4], self.tiles.T[:, columns])
        shared = (features[feature] >> shift for feature, shift in self.terms)
        terms: Floats = np.stack(np.broadcast_arrays(1, steps, *shared))
        return terms.clip(max=runtime.MAX_TERM)

    def to_json(self) -> dict[str, Any]:
        """Return the tables that a policy of named sizes has beyond a GEMM's."""
        products = [[list(times), list(over)] for times, over in self.products]
        tables = {"products": products, "terms": [*map(list, self.terms)], "groups": self.groups}
        return tables if products else {}

    def _busiest_steps(self, shape: Indices, tiles: Indices) -> Floats:
        """Return the workgroups of the busiest CU times the steps of each, as the runtime does."""
        (m, n, k, batch), (tile_m, tile_n, tile_k, slices) = shape, tiles
        margin = 0 if self.groups is None else np.floor(np.sqrt(tile_m))
        tiles_m = np.ceil((m - margin).clip(min=1) / tile_m) + np.ceil((m + margin) / tile_m)
        workgroups = np.ceil(tiles_m * np.ceil(n / tile_n) * batch / 2) * slices
        steps: Floats = np.ceil(workgroups / self.cu_count) * np.ceil(k / (tile_k * slices))
        return steps
