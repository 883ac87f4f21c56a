"""Grows the policy's decision tree, so that the problems in a leaf suit the same configs."""

import heapq
import math
from typing import NamedTuple

import numpy as np

from tilewright.learning.distill.shortlist import greedy_subset
from tilewright.learning.timings import Floats32, Indices

_THRESHOLDS = 24  # tried for each feature
_MIN_GAIN = 1e-3
_TOLERANCE = 0.08  # in log time: a config this far behind has 1/e of the best one's merit
_CUT_CONFIGS = 16  # the most useful ones judge a cut, so that near copies do not outvote the rest
_MAX_CUT_ROWS = 1500  # a larger node is cut as a sample of it would be


class DecisionTree(NamedTuple):
    branches: list[list[int]]  # as the runtime reads them
    leaves: list[Indices]  # the indices of the problems in each


class _Cut(NamedTuple):
    gain: float
    feature: int
    threshold: int


def merit_of(losses: Floats32) -> Floats32:
    """Return 1 for the best config of each problem, and nearly 0 for any that is far behind."""
    merit: Floats32 = np.exp(losses / -_TOLERANCE)
    return merit


def grow_tree(
    values: Indices,
    losses: Floats32,
    max_leaves: int,
    min_rows: int,
    root: tuple[int, int] | None = None,
) -> DecisionTree:
    """Grow a tree best-first, by the cuts that most reduce the variance of the configs' merits.

    `values` is problems x features, and `losses` problems x configs. No leaf gets fewer than
    `min_rows` problems. `root` is the feature and threshold of a cut to make first.
    """
    tree = DecisionTree([], [np.arange(len(values))])
    parents: dict[int, list[int]] = {}  # the branch above each leaf
    queue: list[tuple[float, int, _Cut]] = []

    def consider(leaf: int) -> None:
        rows = tree.leaves[leaf]
        if len(tree.leaves) < max_leaves and len(rows) >= 2 * min_rows:
            step = 1 + len(rows) // _MAX_CUT_ROWS
            sample = losses[rows[::step]]
            merit = merit_of(sample[:, greedy_subset(sample, _CUT_CONFIGS)])
            cut = _best_cut(values[rows[::step]], merit, min_rows)
            if cut.gain > _MIN_GAIN:
                heapq.heappush(queue, (-cut.gain * step, leaf, cut))

    below = int((values[:, root[0]] <= root[1]).sum()) if root else 0
    if root and min_rows <= below <= len(values) - min_rows:
        queue.append((0.0, 0, _Cut(0.0, *root)))
    else:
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


def _best_cut(values: Indices, merit: Floats32, min_rows: int) -> _Cut:
    count, ascending = len(values), np.sort(values, axis=0)
    quantiles = ascending[np.linspace(0, count - 1, _THRESHOLDS).astype(int)].T
    is_new = np.diff(quantiles, append=ascending[-1:].T) > 0
    features, thresholds = np.nonzero(is_new)[0], quantiles[is_new]
    at_most = (values.T[features] <= thresholds[:, None]).astype(np.float32)  # cuts x problems
    ends = at_most.sum(axis=1)
    sums = at_most @ (merit - merit.mean(axis=0))
    gains = (sums**2).sum(axis=1) * count / (ends * (count - ends))
    gains[(ends < min_rows) | (ends > count - min_rows)] = 0
    if not gains.any():
        return _Cut(0.0, 0, 0)
    # Of equal cuts the first is taken, since a plain size is easier to read than a product.
    best = int(np.argmax(gains >= gains.max() * (1 - 1e-5)))
    low, high = ascending[int(ends[best]) - 1 :, features[best]][:2].tolist()
    return _Cut(float(gains[best]), int(features[best]), _round_threshold(low, high))


def _round_threshold(low: int, high: int) -> int:
    """Return the multiple of the largest power of two from `low` to the geometric mean.

    Tile boundaries fall on such numbers.
    """
    middle = math.isqrt(low * high)
    spare_bits = ((low - 1) ^ middle).bit_length() - 1
    return middle >> spare_bits << spare_bits
