"""The reference for `grouped_gemm`. Each tensor holds its groups one after another."""

import numpy as np

from tilewright.core.ops.base import MAX_SIZE, Shape
from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.gpu_runner.kernel import Skipped
from tilewright.gpu_runner.references.gemm import dense_product
from tilewright.gpu_runner.references.products import ProductReference, operand_tensors


def reference(problem: GroupedGemm, arch: str) -> ProductReference:
    """Kernels read the table `groups`. A row is m, n, k and the origins in A, B and C."""
    products, a, b, c = [], 0, 0, 0
    for m, n, k in problem.groups:
        products.append(dense_product(Shape(m, n, k), problem.layout, (a, b, c)))
        a, b, c = a + m * k, b + k * n, c + m * n
    if max(a, b, c) > MAX_SIZE:
        raise Skipped("needs more memory than 64 bits can address")
    table = np.array([(*each.shape[:3], *each.origins) for each in products], np.int64)
    tensors = operand_tensors(problem.variant, arch, a, b, c)
    return ProductReference(*tensors, products, tables={"groups": table})
