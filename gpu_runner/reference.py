"""The right answer to a GEMM, on the host in float64, and how close a kernel must come."""

import math

import numpy as np

from gpu_runner.operands import OUTPUT, PERIOD, VARIANCE, Floats, pattern_values, size_of
from workloads.instances import Config, Instance
from workloads.ops.base import Problem
from workloads.ops.gemm import Gemm

_UNIT_ROUNDOFF = {"fp16": 2.0**-11, "bf16": 2.0**-8, "fp32": 2.0**-24}


def row_major_gemm(problem: Problem) -> Gemm:
    """The GEMM that kernels are given. Every built-in kernel writes C row-major."""
    assert isinstance(problem, Gemm)
    return problem.with_row_major_c()


def row_major_instance(instance: Instance) -> tuple[Gemm, Config]:
    """`tile_m` always cuts the m that the problem states, so the tile turns with the problem."""
    gemm = row_major_gemm(instance.problem)
    return gemm, instance.config if gemm is instance.problem else instance.config.transposed()


def strides(gemm: Gemm) -> dict[str, tuple[int, int]]:
    """The distance, in elements, between the rows and between the columns of A and of B."""
    return {
        "a": (gemm.k, 1) if gemm.layout[0] == "r" else (1, gemm.m),
        "b": (gemm.n, 1) if gemm.layout[1] == "r" else (1, gemm.k),
    }


class Reference:
    """A problem's tensors, and its output for the inputs at the start of their pools."""

    def __init__(self, problem: Problem) -> None:
        self._gemm = gemm = row_major_gemm(problem)
        self.dtype = gemm.dtype
        m, n, k, batch = gemm.shape
        self.output_count = batch * m * n
        self._counts = {"a": batch * m * k, "b": batch * k * n, OUTPUT: self.output_count}
        self.tensor_bytes = {name: n * size_of(gemm.dtype) for name, n in self._counts.items()}

    @property
    def tolerance(self) -> float:
        """The largest error allowed, as a share of the largest value.

        Two roundings of the output, plus fp32 sums: random rounding grows with the root of k,
        and matrix units, which truncate, add a bias for each 16 terms.
        """
        k = self._gemm.k
        return 2 * _UNIT_ROUNDOFF[self.dtype] + _UNIT_ROUNDOFF["fp32"] * (8 * math.sqrt(k) + k / 16)

    def relative(self, worst_error: float, largest_value: float) -> float:
        # With few outputs the largest may be near zero by chance, so a typical one is the floor.
        return worst_error / max(largest_value, VARIANCE * math.sqrt(self._gemm.k))

    def whole(self) -> Floats:
        """Every element of the output."""
        m, n, k, batch = self._gemm.shape
        a: Floats
        b: Floats
        a, b = (np.resize(pattern_values(name, self.dtype), self._counts[name]) for name in "ab")
        a = a.reshape(batch, m, k) if self._gemm.layout[0] == "r" else a.reshape(batch, k, m).mT
        b = b.reshape(batch, k, n) if self._gemm.layout[1] == "r" else b.reshape(batch, n, k).mT
        product: Floats = a @ b
        return product.ravel()

    def element(self, index: int) -> float:
        """One element of the output, for problems too large to work out on the host."""
        m, n, k, _ = self._gemm.shape
        batch, row, column = index // (m * n), index // n % m, index % n
        (a_row, a_step), (b_step, b_column) = strides(self._gemm).values()
        terms = np.arange(k, dtype=np.int64)
        a = (batch * m * k + row * a_row + terms * a_step) % PERIOD
        b = (batch * k * n + column * b_column + terms * b_step) % PERIOD
        return float(pattern_values("a", self.dtype)[a] @ pattern_values("b", self.dtype)[b])
