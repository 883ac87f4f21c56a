"""The least time that a problem could take. The model predicts time as a multiple of it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tilewright.core.dtypes import element_bytes
from tilewright.learning.timings import Floats, Sized


@dataclass(frozen=True)
class Roofline:
    """The best that the family has shown, so it needs no data sheet and suits any device."""

    flops_per_us: Mapping[str, float]  # by dtype
    bytes_per_us: float
    floor_us: float

    @classmethod
    def fit(cls, problems: Sequence[Sized], best_us: Floats) -> Self:
        flops: dict[str, float] = {}
        for problem, time in zip(problems, best_us.tolist(), strict=True):
            dtype = problem.variant.dtype
            flops[dtype] = max(flops.get(dtype, 0.0), _flops(problem) / time)
        moved = np.array([_bytes_moved(problem) for problem in problems])
        return cls(flops, float((moved / best_us).max()), float(best_us.min()))

    def compute_us(self, problem: Sized) -> float:
        return _flops(problem) / self.flops_per_us[problem.variant.dtype]

    def memory_us(self, problem: Sized) -> float:
        return _bytes_moved(problem) / self.bytes_per_us

    def time_us(self, problem: Sized) -> float:
        return self.floor_us + max(self.compute_us(problem), self.memory_us(problem))

    def times_us(self, problems: Sequence[Sized]) -> Floats:
        return np.array([self.time_us(problem) for problem in problems])


def _flops(problem: Sized) -> float:
    return 2.0 * math.prod(problem.shape)


def _bytes_moved(problem: Sized) -> float:
    (m, n, k, batch), variant = problem.shape, problem.variant
    inputs = (m + n) * k * element_bytes(variant.dtype)
    return float(batch * (inputs + m * n * element_bytes(variant.out_dtype)))
