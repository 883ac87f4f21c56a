"""Grows the policy's decision tree, so that the shapes in a leaf suit the same configs."""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.core.ops.base import Shape
from tilewright.learning.timings import Floats, Indices
from tilewright.policy import runtime

_THRESHOLDS = 24  # tried for each feature
_MIN_GAIN = 1e-3


class DecisionTree(NamedTuple):
    branches: list[list[int]]  # as `runtime.find_leaf` reads them
    leaves: list[Indices]  # the indices of the shapes in each


class _Cut(NamedTuple):
    gain: float
    feature: int
    threshold: int


def grow_tree(
    shapes: Sequence[Shape], merit: Floats, max_leaves: int, min_shapes: int
) -> DecisionTree:
    """Grow a tree best-first, by the cuts that most reduce the variance of `merit`.

    `merit` is shapes x configs. No leaf gets fewer than `min_shapes` shapes.
    """
    values = np.array([runtime.features(shape) for shape in shapes], np.int64)
    tree = DecisionTree([], [np.arange(len(shapes))])
    parents: dict[int, list[int]] = {}  # the branch above each leaf
    queue: list[tuple[float, int, _Cut]] = []

    def consider(leaf: int) -> None:
        rows = tree.leaves[leaf]
        if len(tree.leaves) < max_leaves and len(rows) >= 2 * min_shapes:
            cut = _best_cut(values[rows], merit[rows], min_shapes)
            if cut.gain > _MIN_GAIN:
                heapq.heappush(queue, (-cut.gain, leaf, cut))

    consider(0)
    while queue and len(tree.leaves) < max_leaves:
        _, leaf, cut = heapq.heappop(queue)
        rows, new = tree.leaves[leaf], len(tree.leaves)
        above = values[rows, cut.feature] > cut.threshold
        tree.leaves[leaf] = rows[~above]
        tree.leaves.append(rows[above])
        if parent := parents.get(leaf):
            parent[parent.index(-1 - leaf)] = len(tree.branches)
        parents[leaf] = parents[new] = [cut.feature, cut.threshold, -1 - leaf, -1 - new]
        tree.branches.append(parents[leaf])
        consider(leaf)
        consider(new)
    return tree


def _best_cut(values: NDArray[np.int64], merit: Floats, min_shapes: int) -> _Cut:
    count = len(values)
    centred = (merit - merit.mean(axis=0))[:, np.ptp(merit, axis=0) > 0.01]
    best = _Cut(0.0, 0, 0)
    for feature, column in enumerate(values.T):
        order = np.argsort(column, kind="stable")
        ascending = column[order]
        quantiles = ascending[np.linspace(0, count - 1, _THRESHOLDS).astype(int)]
        ends = np.unique(np.searchsorted(ascending, quantiles, "right"))
        ends = ends[(ends >= min_shapes) & (ends <= count - min_shapes)]
        if not len(ends):
            continue
        parts = np.split(order, ends)[:-1]
        sums = np.cumsum([centred[part].sum(axis=0) for part in parts], axis=0)
        gains = (sums**2).sum(axis=1) * count / (ends * (count - ends))
        # Of equal cuts the first stays, since a plain size is easier to read than a product.
        if gains.max() > best.gain * (1 + 1e-9):
            end = ends[gains.argmax()]
            threshold = _round_threshold(int(ascending[end - 1]), int(ascending[end]))
            best = _Cut(float(gains.max()), feature, threshold)
    return best


def _round_threshold(low: int, high: int) -> int:
    """Return the multiple of the largest power of two from `low` to the geometric mean.

    Tile boundaries fall on such numbers.
    """
    middle = math.isqrt(low * high)
    spare_bits = ((low - 1) ^ middle).bit_length() - 1
    return middle >> spare_bits << spare_bits
