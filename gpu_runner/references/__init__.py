"""The tensors of each op, and the correct output to check a kernel against.

A reference is either a set of matrix products or a separable transform. The back ends need to know
nothing else about an op.
"""

from collections.abc import Callable
from typing import Any

from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.references import fft, matrix_ops, products

Reference = products.ProductReference | fft.TransformReference

_REFERENCES: dict[str, Callable[[Any, str], Reference]] = {
    "gemm": matrix_ops.gemm_reference,
    "gemm_preshuffle": matrix_ops.gemm_preshuffle_reference,
    "gemm_multi_d": matrix_ops.gemm_multi_d_reference,
    "grouped_gemm": matrix_ops.grouped_gemm_reference,
    "conv_bwd_weight": matrix_ops.conv_bwd_weight_reference,
    "fft": fft.fft_reference,
}


def reference_for(problem: Problem, arch: str) -> Reference:
    """Return a problem's reference, with its output row-major. Nothing large is allocated."""
    return _REFERENCES[problem.op](problem.with_row_major_c(), arch)
