"""The reference for `gemm_multi_d`. The D tensors lie one after another in `d`."""

from dataclasses import replace

from tilewright.core.ops.gemm import GemmMultiD
from tilewright.gpu_runner.operands.tensors import Tensor
from tilewright.gpu_runner.references import gemm
from tilewright.gpu_runner.references.products import ProductReference


def reference(problem: GemmMultiD, arch: str) -> ProductReference:
    plain = gemm.reference(problem, arch)
    return replace(plain, d=Tensor("d", problem.out_dtype, problem.d_tensors * plain.c.elements))
