"""Evaluates the `Library` of a Tensile DecisionTree logic file."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.core.errors import TilewrightError, unknown
from tilewright.core.ops.base import Shape
from tilewright.learning.baselines.tensile_features import Singles, evaluate

NO, YES = -1, -2

Node = Mapping[str, Any]
Region = Mapping[str, Any]


def choose(
    library: Sequence[Region], shape: Shape, supports: Callable[[int], bool] = lambda index: True
) -> int | None:
    """The index of a solution: the first that gets a yes and is supported, or else the fallback."""
    for region in library:
        if all(_holds(predicate, shape) for predicate in region["region"]):
            [values] = evaluate(region["features"], [shape])
            for entry in region["trees"]:
                if votes_yes(entry["tree"], values) and supports(entry["solution"]):
                    return int(entry["solution"])
            if "fallback" in region:
                return int(region["fallback"])
    return None


def votes_yes(tree: Sequence[Node], values: Singles) -> bool:
    index = 0
    while index not in (NO, YES):
        node = tree[index]
        is_low = values[node["featureIdx"]] <= np.float32(node["threshold"])
        following = node["nextIdxLTE" if is_low else "nextIdxGT"]
        if following not in (NO, YES) and not index < following < len(tree):
            raise TilewrightError(
                f"Node {index} of a tree leads to {following}. Give a later node, -1 or -2."
            )
        index = following
    return index == YES


def _holds(predicate: Mapping[str, Any], shape: Shape) -> bool:
    kind, value = predicate["type"], predicate.get("value", {})
    if kind not in ("SizeEqual", "SizeInRange"):
        raise unknown("Tensile predicate", kind, ("SizeEqual", "SizeInRange"))
    size: int = (shape.m, shape.n, shape.batch, shape.k)[predicate["index"]]
    if kind == "SizeEqual":
        return bool(size == value)
    return bool(value.get("min", 0) <= size < value.get("max", size + 1))
