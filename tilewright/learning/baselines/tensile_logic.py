"""Evaluates the `Library` of a Tensile DecisionTree logic file, and the features that it tests.

Every step is in float32, as in Tensile: there 672 * (1 / 224) is over 3, and so makes 4 tiles.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.learning.timings import Floats32

TensileFeature = Mapping[str, Any]

_SIZE_FEATURES = ("FreeSizeA", "FreeSizeB", "BoundSize", "BatchSize")  # in the order of `Shape`
_OTHER_FEATURES = (
    "Tile0Granularity", "Tile1Granularity", "CUGranularity", "WavesPerSIMD", "ProblemScaleMeasure",
)  # fmt: skip
_SIMDS_PER_CU, _WAVE_THREADS = 4, 64

NO, YES = -1, -2

TreeNode = Mapping[str, Any]
LogicRegion = Mapping[str, Any]


def choose_solution(
    library: Sequence[LogicRegion],
    shape: Shape,
    supports: Callable[[int], bool] = lambda index: True,
) -> int | None:
    """Return the first supported solution whose tree says yes, or else the region's fallback."""
    for region in library:
        if all(_predicate_holds(predicate, shape) for predicate in region["region"]):
            [values] = evaluate_features(region["features"], [shape])
            for entry in region["trees"]:
                if votes_yes(entry["tree"], values) and supports(entry["solution"]):
                    return int(entry["solution"])
            if "fallback" in region:
                return int(region["fallback"])
    return None


def votes_yes(tree: Sequence[TreeNode], values: Floats32) -> bool:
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


def _predicate_holds(predicate: Mapping[str, Any], shape: Shape) -> bool:
    kind, value = predicate["type"], predicate.get("value", {})
    if kind not in ("SizeEqual", "SizeInRange"):
        raise unknown_name_error("Tensile predicate", kind, ("SizeEqual", "SizeInRange"))
    size: int = (shape.m, shape.n, shape.batch, shape.k)[predicate["index"]]
    if kind == "SizeEqual":
        return bool(size == value)
    return bool(value.get("min", 0) <= size < value.get("max", size + 1))


def size_features() -> list[TensileFeature]:
    """Return the features for M, N, K and the batch."""
    return [{"type": name, "index": 0} for name in _SIZE_FEATURES]


def config_features(config: Config, cu_count: int) -> list[TensileFeature]:
    """Return the features for how a config's tile fits the problem and fills the device."""
    tile_m, tile_n, _ = config.tile
    scales = {"mt0": 1 / tile_m, "mt1": 1 / tile_n, "cus": config.split_k / cu_count}
    waves_per_simd = _waves_per_workgroup(config) / _SIMDS_PER_CU
    return [
        {"type": "Tile0Granularity", "value": scales["mt0"]},
        {"type": "Tile1Granularity", "value": scales["mt1"]},
        {"type": "CUGranularity", "value": scales},
        {"type": "WavesPerSIMD", "value": {**scales, "ws": waves_per_simd}},
    ]


def _waves_per_workgroup(config: Config) -> int:
    """Return the waves in a workgroup, by default one for each SIMD: a tree ignores the scale."""
    threads = [config.axes.get(f"wg_{dimension}") for dimension in range(3)]
    counts = [count for count in threads if isinstance(count, int)]
    return -(-math.prod(counts) // _WAVE_THREADS) if counts else _SIMDS_PER_CU


def evaluate_features(features: Sequence[TensileFeature], shapes: Sequence[Shape]) -> Floats32:
    """Return the features' values, with a row for each shape and a column for each feature."""
    sizes = np.array(shapes, np.int64).astype(np.float32).T
    with np.errstate(over="ignore", invalid="ignore"):  # Tensile overflows to inf, too
        return np.stack([_feature_column(feature, sizes) for feature in features], axis=1)


def _feature_column(feature: TensileFeature, sizes: Floats32) -> Floats32:
    m, n, _, batch = sizes
    kind, value = feature["type"], feature.get("value", {})
    column: Floats32
    if kind in _SIZE_FEATURES:
        column = sizes[_SIZE_FEATURES.index(kind)]
    elif kind == "ProblemScaleMeasure":
        column = n * n * batch  # N twice, as published
    elif kind == "Tile0Granularity":
        column = _granularity(m * np.float32(value))
    elif kind == "Tile1Granularity":
        column = _granularity(n * np.float32(value))
    elif kind == "CUGranularity":
        column = _granularity(_tiles_per_cu(m, n, value))
    elif kind == "WavesPerSIMD":
        column = np.ceil(_tiles_per_cu(m, n, value)) * np.float32(value["ws"])
    else:
        raise unknown_name_error("Tensile feature", kind, (*_SIZE_FEATURES, *_OTHER_FEATURES))
    return column


def _granularity(count: Floats32) -> Floats32:
    return np.asarray(count / np.ceil(count), np.float32)


def _tiles_per_cu(m: Floats32, n: Floats32, scales: Mapping[str, float]) -> Floats32:
    mt0, mt1, cus = (np.float32(scales[name]) for name in ("mt0", "mt1", "cus"))
    return np.asarray(np.ceil(m * mt0) * np.ceil(n * mt1) * cus, np.float32)
