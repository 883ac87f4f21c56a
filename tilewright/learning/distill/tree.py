"""Grows the policy's tree, so that the shapes of a leaf are suited by the same configs."""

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
    branches: list[list[int]]  # as `arithmetic.leaf_of` reads them
    leaves: list[Indices]  # the shapes in each


class _Cut(NamedTuple):
    gain: float
    feature: int
    threshold: int


def grow_tree(
    shapes: Sequence[Shape], merit: Floats, most_leaves: int, least_shapes: int
) -> DecisionTree:
    """Always cuts the leaf that most lowers the variance of `merit`, shapes x configs."""
    values = np.array([runtime.features(shape) for shape in shapes], np.int64)
    tree = DecisionTree([], [np.arange(len(shapes))])
    parents: dict[int, list[int]] = {}  # the branch above each leaf
    waiting: list[tuple[float, int, _Cut]] = []

    def consider(leaf: int) -> None:
        rows = tree.leaves[leaf]
        if len(tree.leaves) < most_leaves and len(rows) >= 2 * least_shapes:
            cut = _best_cut(values[rows], merit[rows], least_shapes)
            if cut.gain > _MIN_GAIN:
                heapq.heappush(waiting, (-cut.gain, leaf, cut))

    consider(0)
    while waiting and len(tree.leaves) < most_leaves:
        _, leaf, cut = heapq.heappop(waiting)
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


def _best_cut(values: NDArray[np.int64], merit: Floats, least_shapes: int) -> _Cut:
    count = len(values)
    centred = (merit - merit.mean(axis=0))[:, np.ptp(merit, axis=0) > 0.01]
    best = _Cut(0.0, 0, 0)
    for feature, column in enumerate(values.T):
        order = np.argsort(column, kind="stable")
        ascending = column[order]
        wanted = ascending[np.linspace(0, count - 1, _THRESHOLDS).astype(int)]
        ends = np.unique(np.searchsorted(ascending, wanted, "right"))
        ends = ends[(ends >= least_shapes) & (ends <= count - least_shapes)]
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
    """The roundest number from `low` up to the geometric middle: tiles end at round numbers."""
    middle = math.isqrt(low * high)
    spare_bits = ((low - 1) ^ middle).bit_length() - 1
    return middle >> spare_bits << spare_bits
