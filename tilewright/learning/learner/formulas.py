"""Products of sizes, axes and tile counts, such as a launch grid's number of programs."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tilewright.learning.timings import Floats

Columns = Mapping[str, Floats]  # by the name of a size, or of an axis


@dataclass(frozen=True, order=True)
class Formula:
    """The product of `ceil(size / axis)` for each tiled size, of other sizes, and of axes."""

    tiled: tuple[tuple[str, str], ...] = ()
    sizes: tuple[str, ...] = ()
    axes: tuple[str, ...] = ()

    def __str__(self) -> str:
        tiles = [f"ceil({size} / {axis})" for size, axis in self.tiled]
        return " x ".join([*self.sizes, *tiles, *self.axes]) or "1"

    def evaluate(self, sizes: Columns, axes: Columns, rows: int) -> Floats:
        product = np.ones(rows)
        for size, axis in self.tiled:
            product *= np.ceil(sizes[size] / axes[axis])
        for size in self.sizes:
            product *= sizes[size]
        for axis in self.axes:
            product *= axes[axis]
        return product

    def neighbours(self, sizes: Columns, axes: Columns) -> Iterator["Formula"]:
        """Yield the formulas that use one size or one axis differently."""
        for size in sizes:
            tiled = tuple(pair for pair in self.tiled if pair[0] != size)
            plain = tuple(other for other in self.sizes if other != size)
            yield Formula(tiled, plain, self.axes)
            yield Formula(tiled, tuple(sorted([*plain, size])), self.axes)
            for axis in axes:
                yield Formula(tuple(sorted([*tiled, (size, axis)])), plain, self.axes)
        for axis in axes:
            yield Formula(self.tiled, self.sizes, tuple(sorted({*self.axes} ^ {axis})))

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(tuple(map(tuple, entry["tiled"])), tuple(entry["sizes"]), tuple(entry["axes"]))


def search(cost: Callable[[Formula], float], sizes: Columns, axes: Columns) -> Formula:
    """Return a formula that no change of one factor makes cheaper."""
    costs = {(best := Formula()): cost(best)}
    while True:
        costs |= {each: cost(each) for each in best.neighbours(sizes, axes) if each not in costs}
        if (cheapest := min(costs, key=costs.__getitem__)) == best:
            return best
        best = cheapest


def fit_observed(values: Floats, sizes: Columns, axes: Columns) -> Formula:
    """Return the formula that is most nearly in proportion to `values`."""
    return search(
        lambda formula: float(np.log(formula.evaluate(sizes, axes, len(values)) / values).var()),
        sizes,
        axes,
    )
