"""Products of sizes, axes and tile counts, such as a launch grid's number of programs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from tilewright.learning.timings import Floats

Columns = Mapping[str, Floats]  # by the name of a size, or of an axis

_MAX_FACTORS = 4  # of a simple formula
_MAX_TILINGS = 400  # that a search tries; the simplest come first


class Tiling(NamedTuple):
    """The number of tiles of side `axis` that cover the product of `sizes`.

    With `groups`, the items fall at random into that many groups, and each group has tiles of its
    own, as in a grouped GEMM or a batch of uneven sequences. The count is then the expected one.
    With `slices`, that many programs share the tiles, as in split-K, and the count is each one's.
    """

    sizes: tuple[str, ...]
    axis: str
    groups: str | None = None
    slices: str | None = None

    def __str__(self) -> str:
        ratio = " / ".join(
            filter(None, [" x ".join(self.sizes), self.groups, self.axis, self.slices])
        )
        return f"{self.groups} x ceil({ratio})" if self.groups else f"ceil({ratio})"

    @property
    def dims(self) -> set[str]:
        return {*self.sizes, self.groups} if self.groups else {*self.sizes}

    @property
    def length(self) -> int:
        """The number of sizes and axes that it names."""
        return len(self.sizes) + 1 + bool(self.groups) + bool(self.slices)

    def count_and_fill(self, sizes: Columns, axes: Columns) -> tuple[Floats, Floats]:
        """Return the number of tiles, and the share of their room that holds items."""
        items = math.prod((sizes[name] for name in self.sizes[1:]), start=sizes[self.sizes[0]])
        side = axes[self.axis] * axes[self.slices] if self.slices else axes[self.axis]
        if self.groups:
            count = sizes[self.groups] * _expected_tiles(items / sizes[self.groups], side)
        else:
            count = np.ceil(items / side)
        return count, items / (count * side)

    @classmethod
    def from_json(cls, entry: Sequence[Any]) -> Self:
        return cls(tuple(entry[0]), *entry[1:])


def _expected_tiles(mean: Floats, side: Floats) -> Floats:
    """Approximate the mean of ceil(items / side), where the items follow a Poisson distribution.

    The first tile is needed unless the group is empty. Of the others, only the one at the nearest
    multiple of the side is in doubt, and a logistic curve gives its chance.
    """
    nearest = np.maximum(np.rint(mean / side), 1)
    overflow = 0.5 + 0.5 * np.tanh(0.85 * (mean - nearest * side - 0.5) / np.sqrt(mean))
    tiles: Floats = -np.expm1(-mean) + (nearest - 1) + overflow * np.minimum(mean, 1)
    return tiles


def tilings(dims: Sequence[str], axes: Sequence[str]) -> list[Tiling]:
    """Return the ways in which an axis may tile some of the sizes.

    A size may be a factor twice, as the side of a square image is.
    """
    found = (
        Tiling(sizes, axis, groups)
        for count, is_ragged in ((1, False), (2, False), (1, True), (2, True), (3, False))
        for sizes in itertools.combinations_with_replacement(dims, count)
        if len({*sizes}) >= count - (not is_ragged)
        for groups in (dims if is_ragged else [None])
        if groups not in sizes
        for axis in axes
    )
    return list(itertools.islice(found, _MAX_TILINGS))


@dataclass(frozen=True)
class Formula:
    """The product of some tile counts, sizes and axes, and of a constant."""

    tiled: tuple[Tiling, ...] = ()
    sizes: tuple[str, ...] = ()
    axes: tuple[str, ...] = ()
    scale: float = 1.0

    def __str__(self) -> str:
        scale = [f"{self.scale:.3g}"] if round(self.scale, 2) != 1 else []
        return " x ".join([*scale, *self.sizes, *map(str, self.tiled), *self.axes]) or "1"

    @property
    def length(self) -> int:
        """The number of sizes and axes that it names, and more for a constant or a rare tiling."""
        plain = len(self.sizes) + len(self.axes) + 6 * (self.scale != 1)
        return plain + sum(2 * tiling.length - 2 for tiling in self.tiled)

    @property
    def dims(self) -> set[str]:
        return {*self.sizes}.union(*(tiling.dims for tiling in self.tiled))

    def is_over(self, dims: Sequence[str], axes: Sequence[str]) -> bool:
        """Return whether the formula names only these sizes and axes."""
        return self.dims <= {*dims} and {*self.axes, *(t.axis for t in self.tiled)} <= {*axes}

    def evaluate(self, sizes: Columns, axes: Columns, rows: int) -> Floats:
        factors = (
            *(tiling.count_and_fill(sizes, axes)[0] for tiling in self.tiled),
            *(sizes[name] for name in self.sizes),
            *(axes[name] for name in self.axes),
        )
        return math.prod(factors, start=np.full(rows, self.scale))

    def neighbours(
        self, dims: Sequence[str], axes: Sequence[str], options: Sequence[Tiling]
    ) -> Iterator["Formula"]:
        """Yield the formulas with one factor added or removed. No two factors share a name."""
        for dim in dims:
            yield (rest := self._without({dim}, None))
            yield Formula(rest.tiled, tuple(sorted([*rest.sizes, dim])), rest.axes, self.scale)
        for axis in axes:
            yield (rest := self._without(set(), axis))
            yield Formula(rest.tiled, rest.sizes, tuple(sorted([*rest.axes, axis])), self.scale)
        for tiling in options:
            rest = self._without(tiling.dims, tiling.axis)
            tiled = tuple(sorted([*rest.tiled, tiling], key=lambda each: each.axis))
            yield Formula(tiled, rest.sizes, rest.axes, self.scale)
        for factor in (1 / self.scale, 1 / 16, 1 / 4, 1 / 2, 2, 4, 16):
            yield replace(self, scale=self.scale * factor)

    def _without(self, dims: set[str], axis: str | None) -> "Formula":
        return Formula(
            tuple(each for each in self.tiled if each.axis != axis and not each.dims & dims),
            tuple(name for name in self.sizes if name not in dims),
            tuple(name for name in self.axes if name != axis),
            self.scale,
        )

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        tiled = tuple(map(Tiling.from_json, entry["tiled"]))
        return cls(tiled, tuple(entry["sizes"]), tuple(entry["axes"]), entry["scale"])


def simple_formulas(dims: Sequence[str], axes: Sequence[str]) -> Iterator[Formula]:
    """Yield the products of a few sizes, of which axes may tile some, and of at most one axis.

    Those with the fewest sizes come first.
    """
    for count in range(_MAX_FACTORS + 1):
        for sizes in itertools.combinations(dims, count):
            for sides in itertools.product([None, *axes], repeat=count):
                pairs = list(zip(sides, sizes, strict=True))
                tiled = sorted((axis, size) for axis, size in pairs if axis)
                if len(used := {axis for axis, _ in tiled}) < len(tiled):
                    continue
                formula = Formula(
                    tuple(Tiling((size,), axis) for axis, size in tiled),
                    tuple(sorted(size for axis, size in pairs if not axis)),
                )
                yield formula
                if count < _MAX_FACTORS:
                    yield from (replace(formula, axes=(a,)) for a in axes if a not in used)
