"""The features of Tensile's decision trees, described as its logic files describe them.

Every step is in float32, as in Tensile: there 672 * (1 / 224) is over 3, and so makes 4 tiles.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.core.errors import unknown
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape

Feature = Mapping[str, Any]
Singles = NDArray[np.float32]

_SIZES = ("FreeSizeA", "FreeSizeB", "BoundSize", "BatchSize")  # in the order of `Shape`
_OTHERS = (
    "Tile0Granularity", "Tile1Granularity", "CUGranularity", "WavesPerSIMD", "ProblemScaleMeasure",
)  # fmt: skip
_SIMDS_PER_CU, _WAVE_THREADS = 4, 64


def size_features() -> list[Feature]:
    """M, N, K and the batch."""
    return [{"type": name, "index": 0} for name in _SIZES]


def config_features(config: Config, cu_count: int) -> list[Feature]:
    """How well a config's tile fits the problem, and how well its tiles fill the device."""
    tile_m, tile_n, _ = config.tile
    scales = {"mt0": 1 / tile_m, "mt1": 1 / tile_n, "cus": config.split_k / cu_count}
    return [
        {"type": "Tile0Granularity", "value": scales["mt0"]},
        {"type": "Tile1Granularity", "value": scales["mt1"]},
        {"type": "CUGranularity", "value": scales},
        {"type": "WavesPerSIMD", "value": {**scales, "ws": _waves(config) / _SIMDS_PER_CU}},
    ]


def _waves(config: Config) -> int:
    """Of a workgroup. Where a config does not say, one for each SIMD: a tree ignores the scale."""
    threads = [config.axes.get(f"wg_{dimension}") for dimension in range(3)]
    counts = [count for count in threads if isinstance(count, int)]
    return -(-math.prod(counts) // _WAVE_THREADS) if counts else _SIMDS_PER_CU


def evaluate(features: Sequence[Feature], shapes: Sequence[Shape]) -> Singles:
    """A row for each shape, a column for each feature."""
    sizes = np.array(shapes, np.int64).astype(np.float32).T
    with np.errstate(over="ignore", invalid="ignore"):  # Tensile overflows to inf, too
        return np.stack([_column(feature, sizes) for feature in features], axis=1)


def _column(feature: Feature, sizes: Singles) -> Singles:
    m, n, _, batch = sizes
    kind, value = feature["type"], feature.get("value", {})
    column: Singles
    if kind in _SIZES:
        column = sizes[_SIZES.index(kind)]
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
        raise unknown("Tensile feature", kind, (*_SIZES, *_OTHERS))
    return column


def _granularity(count: Singles) -> Singles:
    return np.asarray(count / np.ceil(count), np.float32)


def _tiles_per_cu(m: Singles, n: Singles, scales: Mapping[str, float]) -> Singles:
    mt0, mt1, cus = (np.float32(scales[name]) for name in ("mt0", "mt1", "cus"))
    return np.asarray(np.ceil(m * mt0) * np.ceil(n * mt1) * cus, np.float32)
