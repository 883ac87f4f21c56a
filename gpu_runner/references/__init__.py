"""What each op's tensors are, and what the right answer is. One file for each op.

An answer takes one of two forms, sums of products or a separable transform, and that is all that
the back ends know of an op.
"""

from importlib import import_module

from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.references.products import ProductReference
from tilewright.gpu_runner.references.separable import TransformReference

Reference = ProductReference | TransformReference


def reference_for(problem: Problem, arch: str) -> Reference:
    """Describes the problem with its output row-major, and allocates nothing large."""
    module = import_module(f"{__name__}.{problem.op}")
    reference: Reference = module.reference(problem.with_row_major_c(), arch)
    return reference
