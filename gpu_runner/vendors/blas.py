"""What hipBLAS and cuBLAS have in common."""

import ctypes
from dataclasses import dataclass
from typing import Self

from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import Gemm
from tilewright.gpu_runner.kernel import CannotRun

ONE, ZERO = ctypes.c_float(1), ctypes.c_float(0)  # alpha and beta


@dataclass(frozen=True)
class Operand:
    tensor: str
    transposed: bool
    leading: int
    batch_stride: int


@dataclass(frozen=True)
class GemmCall:
    """A GEMM with row-major C, as a column-major library sees it: C^T = B^T A^T."""

    rows: int
    columns: int
    depth: int
    batch: int
    dtype: str
    left: Operand
    right: Operand

    @classmethod
    def of(cls, gemm: Problem) -> Self:
        assert isinstance(gemm, Gemm)
        m, n, k, batch = gemm.shape
        if max(gemm.shape) >= 2**31:
            raise CannotRun("the vendor's library takes 32-bit sizes")
        a_by_column, b_by_column = (order == "c" for order in gemm.layout[:2])
        left = Operand("b", b_by_column, k if b_by_column else n, k * n)
        right = Operand("a", a_by_column, m if a_by_column else k, m * k)
        return cls(n, m, k, batch, gemm.dtype, left, right)
