"""The reference for `gemm_multi_d`. The D tensors lie one after another in `d`."""

from dataclasses import replace

from gpu_runner.operands.tensors import Tensor
from gpu_runner.references import gemm
from gpu_runner.references.products import ProductReference
from workloads.ops.gemm_multi_d import GemmMultiD


def reference(problem: GemmMultiD, arch: str) -> ProductReference:
    plain = gemm.reference(problem, arch)
    return replace(plain, d=Tensor("d", problem.out_dtype, problem.d_tensors * plain.c.elements))
