"""The reference for `gemm`."""

import numpy as np

from tilewright.core.ops.base import Shape
from tilewright.core.ops.gemm import Gemm
from tilewright.gpu_runner.references.products import (
    Gather,
    Lookup,
    Product,
    ProductReference,
    operand_tensors,
)


def reference(gemm: Gemm, arch: str) -> ProductReference:
    m, n, k, batch = gemm.shape
    tensors = operand_tensors(gemm.variant, arch, batch * m * k, batch * k * n, batch * m * n)
    return ProductReference(*tensors, [dense_product(gemm.shape, gemm.layout)])


def dense_product(shape: Shape, layout: str, origins: tuple[int, int, int] = (0, 0, 0)) -> Product:
    """A product of matrices that have no gaps."""
    m, n, k, _ = shape
    a_row, a_term = (k, 1) if layout[0] == "r" else (1, m)
    b_term, b_column = (n, 1) if layout[1] == "r" else (1, k)

    def find_b() -> Gather:
        return Gather(Lookup(np.arange(k) * b_term, np.arange(n) * b_column))

    return Product(shape, (m * k, a_row, a_term), k * n, find_b, origins)
