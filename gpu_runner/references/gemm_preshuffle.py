"""The reference for `gemm_preshuffle`. The random B counts as packed, and is unpacked here."""

from dataclasses import replace

import numpy as np

from tilewright.core.ops.gemm import GemmPreshuffle
from tilewright.gpu_runner.kernels.packing import BLOCK_COLUMNS, BLOCK_TERMS, packed_sizes
from tilewright.gpu_runner.references.gemm import dense_product
from tilewright.gpu_runner.references.products import (
    Gather,
    Lookup,
    ProductReference,
    operand_tensors,
)


def reference(gemm: GemmPreshuffle, arch: str) -> ProductReference:
    m, n, k, batch = gemm.shape
    depth, width = packed_sizes(k, n)

    def find_b() -> Gather:
        block, term = np.divmod(np.arange(k), BLOCK_TERMS)
        panel, column = np.divmod(np.arange(n), BLOCK_COLUMNS)
        terms = block * BLOCK_COLUMNS * BLOCK_TERMS + term
        return Gather(Lookup(terms, panel * BLOCK_COLUMNS * depth + column * BLOCK_TERMS))

    tensors = operand_tensors(
        gemm.variant, arch, batch * m * k, batch * depth * width, batch * m * n
    )
    product = replace(
        dense_product(gemm.shape, gemm.layout), b_batch_stride=depth * width, find_b=find_b
    )
    return ProductReference(*tensors, [product])
