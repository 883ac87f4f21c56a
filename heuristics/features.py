"""Describes an instance to the model, in terms of how it fills the device."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from heuristics.menus import Menu
from heuristics.timings import Floats, Pairs, Sized
from workloads.dtypes import element_bytes
from workloads.instances import SPLIT_AXIS, TILE_AXES, Config
from workloads.ops.base import Variant

# An axis with such a name holds labels, even if they are written as numbers.
_LABEL_AXIS = re.compile(r"(^|_)(id|idx|index|solution|algo|kernel|config)$|^(solidx|kernelid)$")


def _flops(problem: Sized) -> float:
    return 2.0 * math.prod(problem.shape)


def _bytes_moved(problem: Sized) -> float:
    (m, n, k, batch), variant = problem.shape, problem.variant
    inputs = (m + n) * k * element_bytes(variant.dtype)
    return float(batch * (inputs + m * n * element_bytes(variant.out_dtype)))


@dataclass(frozen=True)
class Roofline:
    """The best that the family has shown, so it needs no data sheet and suits any device."""

    flops_per_us: Mapping[str, float]  # by dtype
    bytes_per_us: float
    floor_us: float

    @classmethod
    def fit(cls, pairs: Pairs, time_us: Floats) -> Self:
        best = np.full(len(pairs.problems), np.inf)
        np.minimum.at(best, pairs.problem_index, time_us)
        flops: dict[str, float] = {}
        for problem, time in zip(pairs.problems, best.tolist(), strict=True):
            dtype = problem.variant.dtype
            flops[dtype] = max(flops.get(dtype, 0.0), _flops(problem) / time)
        moved = np.array([_bytes_moved(problem) for problem in pairs.problems])
        return cls(flops, float((moved / best).max()), float(best.min()))

    def time_us(self, problem: Sized) -> float:
        compute = _flops(problem) / self.flops_per_us[problem.variant.dtype]
        return self.floor_us + max(compute, _bytes_moved(problem) / self.bytes_per_us)


@dataclass(frozen=True)
class Encoder:
    cu_count: int
    roofline: Roofline
    numeric_axes: Sequence[str]
    label_axes: Mapping[str, Sequence[str]]  # the values of each, as JSON

    @classmethod
    def fit(cls, pairs: Pairs, time_us: Floats, cu_count: int) -> Self:
        values: dict[str, set[str]] = {}
        labelled = set()
        for config in pairs.configs:
            for name, value in config.items:
                if name not in (*TILE_AXES, SPLIT_AXIS):
                    values.setdefault(name, set()).add(json.dumps(value))
                    if isinstance(value, str) or _LABEL_AXIS.search(name) or abs(value) > 1e30:
                        labelled.add(name)
        labels = {name: sorted(values[name]) for name in sorted(labelled)}
        return cls(cu_count, Roofline.fit(pairs, time_us), sorted(values.keys() - labelled), labels)

    def encode(self, pairs: Pairs, menus: Mapping[Variant, Menu]) -> NDArray[np.float32]:
        """One row of features for each instance. The last columns are the label axes."""
        of_problem = np.array([self._problem_features(problem) for problem in pairs.problems])
        of_config = np.array([(*config.tile, config.split_k) for config in pairs.configs], float)
        turned, m, n, k, batch, size, compute, roof, *rest = of_problem.T
        row = pairs.problem_index
        tile_m, tile_n, tile_k, split = of_config[pairs.config_index].T
        tile_m, tile_n = np.where(turned[row], (tile_n, tile_m), (tile_m, tile_n))
        occupancy = _occupancies(pairs, menus)

        tiles_m, tiles_n = np.ceil(m[row] / tile_m), np.ceil(n[row] / tile_n)
        steps = np.ceil(np.ceil(k[row] / tile_k) / split)
        groups = tiles_m * tiles_n * batch[row] * split
        per_cu, waves = groups / self.cu_count, groups / self.cu_count / occupancy
        memory_us = self.roofline.bytes_per_us * roof[row]
        step_bytes = (tile_m + tile_n) * tile_k * size[row]
        useful = (m * n * k * batch)[row] / (groups * steps * tile_m * tile_n * tile_k)
        spread = per_cu / np.ceil(per_cu)
        columns = [
            *(values[row] for values in (m, n, k, batch, size, compute / roof, roof, *rest)),
            *(tile_m, tile_n, tile_k, split, tile_m * tile_n, tile_m / tile_n, occupancy),
            *(m[row] / (tiles_m * tile_m), n[row] / (tiles_n * tile_n), useful),
            *(tiles_m, tiles_n, per_cu / split, per_cu, spread, waves, waves / np.ceil(waves)),
            *(steps, step_bytes, np.ceil(waves) * steps / roof[row]),
            (compute / roof)[row] / useful / spread,
            groups * steps * step_bytes / memory_us,
            np.ceil(per_cu) * self.cu_count * steps * step_bytes / memory_us,
            (split > 1) * split * (8 * m * n * batch)[row] / memory_us,
            *(values[pairs.config_index] for values in self._axis_features(pairs.configs)),
        ]
        features = np.empty((len(row), len(columns)), np.float32)
        for index, column in enumerate(columns):
            features[:, index] = np.minimum(column, 1e37)
        return features

    def _problem_features(self, problem: Sized) -> list[float]:
        m, n, k, batch = problem.shape
        variant = problem.variant
        a_by_row, b_by_row, turned = (a == b for a, b in zip(variant.layout, "rrc", strict=False))
        if turned:  # C^T = B^T A^T is the same work, so the two layouts teach each other
            m, n, a_by_row, b_by_row = n, m, not b_by_row, not a_by_row
        return [
            *(turned, float(m), float(n), float(k), float(batch), element_bytes(variant.dtype)),
            _flops(problem) / self.roofline.flops_per_us[variant.dtype],
            self.roofline.time_us(problem),
            *(a_by_row, b_by_row, variant.bias, variant.scaling != "none"),
            element_bytes(variant.out_dtype),
            # How wide each operand's loads can be, and whether K tiles come out even.
            *(math.gcd(size, 16) for size in (k if a_by_row else m, n if b_by_row else k, n)),
            math.gcd(k, 256),
        ]

    def _axis_features(self, configs: Sequence[Config]) -> list[Floats]:
        columns = [[c.axes.get(name, np.nan) for c in configs] for name in self.numeric_axes]
        for name, labels in self.label_axes.items():
            codes = {label: code for code, label in enumerate(labels)}
            columns.append([codes.get(json.dumps(c.axes.get(name)), np.nan) for c in configs])
        return [np.array(column, float) for column in columns]


def _occupancies(pairs: Pairs, menus: Mapping[Variant, Menu]) -> Floats:
    """The menu's figure, not the row's, since a pick has not been built yet."""
    position = {variant: index for index, variant in enumerate(menus)}
    table = np.ones((len(menus) + 1, len(pairs.configs)))
    for index, menu in enumerate(menus.values()):
        known = {kernel.config.key: kernel.occupancy for kernel in menu}
        table[index] = [known.get(config.kernel.key, 1) for config in pairs.configs]
    variants = np.array([position.get(problem.variant, -1) for problem in pairs.problems])
    occupancies: Floats = table[variants[pairs.problem_index], pairs.config_index]
    return occupancies
