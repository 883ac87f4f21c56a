"""A GEMM whose B holds weights, packed once into the order in which the kernel reads them."""

from dataclasses import dataclass
from typing import ClassVar

from tilewright.core.ops.gemm import Gemm


@dataclass(frozen=True)
class GemmPreshuffle(Gemm):
    """The layout gives B as it lay before packing, which is never part of the time."""

    op: ClassVar[str] = "gemm_preshuffle"
    EXAMPLE: ClassVar[str] = "gemm_preshuffle:fp8:rcr:16x4096x4096"
