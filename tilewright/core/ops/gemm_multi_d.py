"""A GEMM with a fused epilogue: C = (A B) * D0 * D1 ..., element by element."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from tilewright.core.dtypes import element_bytes
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.gemm import Gemm

_USUAL_D_TENSORS = 2
_MOST_D_TENSORS = 8


@dataclass(frozen=True)
class GemmMultiD(Gemm):
    """Each D has the sizes, the layout and the type of C."""

    op: ClassVar[str] = "gemm_multi_d"
    EXAMPLE: ClassVar[str] = "gemm_multi_d:fp16:rcr:128x4096x4096:d=1"

    d_tensors: int = _USUAL_D_TENSORS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.d_tensors <= _MOST_D_TENSORS:
            raise TilewrightError(
                f"A GEMM cannot have {self.d_tensors} D tensors. Give 1 to {_MOST_D_TENSORS}, "
                "or use the op gemm for none."
            )

    @classmethod
    def parse(cls, fields: Sequence[str]) -> Self:
        for position, field in enumerate(fields):
            if match := re.fullmatch("d=([0-9]{1,30})", field):
                rest = [*fields[:position], *fields[position + 1 :]]
                return replace(super().parse(rest), d_tensors=int(match[1]))
        return super().parse(fields)

    def _fields(self) -> list[str]:
        return super()._fields() + [f"d={self.d_tensors}"] * (self.d_tensors != _USUAL_D_TENSORS)

    @property
    def bytes_moved(self) -> float:
        each = self.batch * self.m * self.n * element_bytes(self.out_dtype)
        return super().bytes_moved + self.d_tensors * each
