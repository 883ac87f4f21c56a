"""Fits trees as Tensile uses them: a yes/no tree for each config, of which the first yes wins."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.learning.baselines.tensile_logic import (
    NO,
    YES,
    LogicRegion,
    TensileFeature,
    choose_solution,
    config_features,
    evaluate_features,
    size_features,
)
from tilewright.learning.timings import Floats, Floats32, Indices

_K_FEATURE = 2  # K's index in `size_features`
_BASELINE_TREES, _BASELINE_DEPTH = 32, 4
_MIN_SHAPES_PER_LEAF = 2


def tensile_rule(winners: Mapping[Shape, Config], cu_count: int) -> Callable[[Shape], Config]:
    """Return the baseline rule: trees fitted for the configs that won most often in training."""
    configs = [config for config, _ in Counter(winners.values()).most_common(_BASELINE_TREES)]
    commonest = configs[0]
    if commonest.split_k > 1:  # a fallback must suit every K
        configs = list(dict.fromkeys([*configs, commonest.with_split(1)]))
    index = {config: position for position, config in enumerate(configs)}
    labels = np.array([index.get(winner, -1) for winner in winners.values()])
    losses = (labels[:, None] != np.arange(len(configs))).astype(float)
    region = fit_region(list(winners), configs, losses, cu_count, _BASELINE_DEPTH)
    return lambda shape: configs[choose_solution([region], shape) or 0]


def fit_region(
    shapes: Sequence[Shape], configs: Sequence[Config], losses: Floats, cu_count: int, depth: int
) -> LogicRegion:
    """Fit a region that covers every size, and whose solutions are indices into `configs`.

    `losses` is shapes x configs. Each tree goes in front of those fitted before it, and says yes
    where that lowers the loss. No config is given a K with fewer steps than it has slices, so the
    fallback has no split.
    """
    order = [int(index) for index in np.argsort(losses.sum(axis=0), kind="stable")]
    fallback = next((index for index in order if configs[index].split_k == 1), None)
    current = np.full(len(shapes), losses.max() + 1) if fallback is None else losses[:, fallback]
    features = size_features()
    trees: list[dict[str, Any]] = []
    for index in (index for index in order if index != fallback):
        tree_features = [*size_features(), *config_features(configs[index], cu_count)]
        builder = _TreeBuilder(evaluate_features(tree_features, shapes), current - losses[:, index])
        too_short = (configs[index].split_k - 1) * configs[index].get_int("tile_k")
        if builder.grow_above(too_short, depth):
            current = np.where(builder.says_yes, losses[:, index], current)
            tree = [
                {**node, "featureIdx": _feature_index(tree_features[node["featureIdx"]], features)}
                for node in builder.nodes
            ]
            trees.insert(0, {"solution": index, "tree": tree})
    region = {"region": [], "features": features, "trees": trees}
    return region if fallback is None else {**region, "fallback": fallback}


def _feature_index(feature: TensileFeature, features: list[TensileFeature]) -> int:
    """Return the feature's index in `features`, appending it if it is new."""
    if feature not in features:
        features.append(feature)
    return features.index(feature)


class _TreeBuilder:
    """Grows one tree, whose leaves say yes where the sum of their shapes' gains is positive."""

    def __init__(self, values: Floats32, gains: Floats) -> None:
        self.values, self.gains = values, gains
        self.nodes: list[dict[str, Any]] = []
        self.says_yes = np.zeros(len(gains), bool)

    def grow_above(self, too_short: int, depth: int) -> bool:
        """Grow a tree that says no for K up to `too_short`. Return whether it ever says yes."""
        rows = np.flatnonzero(self.values[:, _K_FEATURE] > too_short)
        if too_short:
            self.nodes.append(_node(_K_FEATURE, too_short))
        root = self._grow(rows, depth)
        if too_short or root == YES:  # a tree needs a node, even if its answer is always yes
            self.nodes[:1] = [{**_node(_K_FEATURE, too_short), "nextIdxGT": root}]
        return root != NO

    def _grow(self, rows: Indices, depth: int) -> int:
        gains = self.gains[rows]
        is_mixed = (gains > 0).any() and (gains < 0).any()
        cut = _best_cut(self.values[rows], gains) if depth and is_mixed else None
        if cut is None:
            is_yes = bool(gains.sum() > 0)
            self.says_yes[rows] = is_yes
            return YES if is_yes else NO
        feature, threshold = cut
        index, node = len(self.nodes), _node(feature, threshold)
        self.nodes.append(node)
        is_low = self.values[rows, feature] <= threshold
        node["nextIdxLTE"] = low = self._grow(rows[is_low], depth - 1)
        node["nextIdxGT"] = high = self._grow(rows[~is_low], depth - 1)
        if low != high:
            return index
        self.nodes.pop()
        return low


def _node(feature: int, threshold: float) -> dict[str, Any]:
    return {"featureIdx": feature, "threshold": float(threshold), "nextIdxLTE": NO, "nextIdxGT": NO}


def _best_cut(values: Floats32, gains: Floats) -> tuple[int, float] | None:
    """Return the feature and threshold that leave the least variance in the gains."""
    order = np.argsort(values, axis=0, kind="stable")
    ordered = np.take_along_axis(values, order, axis=0)
    low_sum = gains[order].cumsum(axis=0)[:-1]
    low = np.arange(1, len(gains))[:, None]
    high = len(gains) - low
    merit = low_sum**2 / low + (gains.sum() - low_sum) ** 2 / high
    allowed = (ordered[:-1] < ordered[1:]) & (np.minimum(low, high) >= _MIN_SHAPES_PER_LEAF)
    if not allowed.any():
        return None
    row, feature = np.unravel_index(np.where(allowed, merit, -1).argmax(), merit.shape)
    below, above = ordered[row : row + 2, feature]
    middle = below / 2 + above / 2
    # The shortest decimal that float32 reads back the same keeps a logic file readable.
    return int(feature), float(str(middle if middle < above else below))
