"""Defines GEMM problems: plain, with preshuffled weights, and with a fused epilogue."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from tilewright.core.dtypes import default_out_dtype, element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem, Shape, Variant, check_sizes

_BLAS_LAYOUTS = {"nn": "ccc", "nt": "crc", "tn": "rcc", "tt": "rrc"}
_OTHER_ORDER = {"r": "c", "c": "r"}
SCALE_BLOCK = 128  # the side of a block of B, and the length of a run of A, that share one scale
_WHOLE = 2**62  # a block of scales that spans its axis


def parse_layout(text: str) -> str:
    """Parse a layout: `r` or `c` for each of A, B and C, or a BLAS pair such as `TN`."""
    name = text.strip().lower()
    name = _BLAS_LAYOUTS.get(name, name)
    if not re.fullmatch("[rc]{3}", name):
        raise TilewrightError(
            f"Unknown layout {text!r}. Give r (row-major) or c (column-major) for each of A, B "
            "and C, as in rcr, or a BLAS pair such as TN."
        )
    return name


def transposed_layout(layout: str) -> str:
    """Return the layout of C^T = B^T A^T on the same memory."""
    a, b, c = (_OTHER_ORDER[order] for order in layout)
    return b + a + c


def parse_shape(text: str) -> Shape:
    match = re.fullmatch(r"([0-9]{1,30})x([0-9]{1,30})x([0-9]{1,30})", text.strip().lower())
    if not match:
        raise TilewrightError(f"{text!r} is not a shape. Write MxNxK, as in 128x4096x4096.")
    shape = Shape(*map(int, match.groups()))
    check_sizes(shape)
    return shape


@dataclass(frozen=True)
class Gemm(Problem):
    """C[m, n] = A[m, k] B[k, n], for each of `batch` sets of operands."""

    op: ClassVar[str] = "gemm"
    EXAMPLE: ClassVar[str] = "gemm:fp16:rcr:128x4096x4096"

    m: int
    n: int
    k: int
    dtype: str = "fp16"
    layout: str = "rcr"
    batch: int = 1
    out_dtype: str = ""  # empty stands for the default: `dtype`, or bf16 for 8-bit floats
    bias: bool = False
    scaling: str = "none"

    def __post_init__(self) -> None:
        check_sizes(self.shape)
        if not re.fullmatch("[a-z0-9_]+", self.scaling):
            raise TilewrightError(
                f"{self.scaling!r} is not a scaling mode. Use letters, digits and _, as in block."
            )
        object.__setattr__(self, "dtype", parse_dtype(self.dtype))
        out_dtype = self.out_dtype or default_out_dtype(self.dtype)
        object.__setattr__(self, "out_dtype", parse_dtype(out_dtype))
        object.__setattr__(self, "layout", parse_layout(self.layout))

    @classmethod
    def parse(cls, fields: Sequence[str]) -> Self:
        match = re.fullmatch(
            r"(\w+):(\w+):([^:]+)(?::batch=(\d{1,30}))?(?::out=(\w+))?(:bias)?(?::scaling=(\w+))?",
            ":".join(fields),
            re.ASCII,
        )
        if not match:
            raise TilewrightError(
                f"{':'.join([cls.op, *fields])!r} is not a GEMM. Write one like {cls.EXAMPLE}, "
                "then any of :batch=N, :out=DTYPE, :bias and :scaling=MODE, in that order."
            )
        dtype, layout, sizes, batch, out_dtype, bias, scaling = match.groups()
        m, n, k, _ = parse_shape(sizes)
        return cls(
            m, n, k, dtype, layout, int(batch or 1), out_dtype or "", bool(bias), scaling or "none"
        )

    @cached_property
    def key(self) -> str:
        return ":".join(self._key_fields())

    def _key_fields(self) -> list[str]:
        fields = [self.op, self.dtype, self.layout, f"{self.m}x{self.n}x{self.k}"]
        if self.batch != 1:
            fields.append(f"batch={self.batch}")
        if self.out_dtype != default_out_dtype(self.dtype):
            fields.append(f"out={self.out_dtype}")
        if self.bias:
            fields.append("bias")
        if self.scaling != "none":
            fields.append(f"scaling={self.scaling}")
        return fields

    @property
    def shape(self) -> Shape:
        return Shape(self.m, self.n, self.k, self.batch)

    @property
    def variant(self) -> Variant:
        return Variant(self.op, self.dtype, self.layout, self.out_dtype, self.bias, self.scaling)

    @property
    def flops(self) -> float:
        flops_per_product = 8.0 if self.dtype.startswith("complex") else 2.0
        return flops_per_product * self.batch * self.m * self.n * self.k

    @property
    def bytes_moved(self) -> float:
        inputs = (self.m + self.n) * self.k * element_bytes(self.dtype)
        return float(self.batch * (inputs + self.m * self.n * element_bytes(self.out_dtype)))

    @property
    def scale_block(self) -> tuple[int, int, int]:
        """The rows, columns and terms that share a scale, as powers of two, for a row-major C."""
        blocks = {"rowwise": (1, 1, _WHOLE), "block": (1, SCALE_BLOCK, SCALE_BLOCK)}
        return blocks.get(self.scaling, (_WHOLE, _WHOLE, _WHOLE))

    def with_row_major_c(self) -> Self:
        """Return the equivalent problem with a row-major C, using C^T = B^T A^T."""
        if self.layout[2] == "r":
            return self
        dtype = "_".join(reversed(self.dtype.split("_")))  # mixed input types swap places too
        return replace(self, m=self.n, n=self.m, dtype=dtype, layout=transposed_layout(self.layout))


_DEFAULT_D_TENSORS = 2
_MAX_D_TENSORS = 8


@dataclass(frozen=True)
class GemmMultiD(Gemm):
    """C = (A B) * D0 * D1 ..., element by element. Each D has the sizes, layout and type of C."""

    op: ClassVar[str] = "gemm_multi_d"
    EXAMPLE: ClassVar[str] = "gemm_multi_d:fp16:rcr:128x4096x4096:d=1"

    d_tensors: int = _DEFAULT_D_TENSORS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.d_tensors <= _MAX_D_TENSORS:
            raise TilewrightError(
                f"A GEMM cannot have {self.d_tensors} D tensors. Give 1 to {_MAX_D_TENSORS}, "
                "or use the op gemm for none."
            )

    @classmethod
    def parse(cls, fields: Sequence[str]) -> Self:
        for position, field in enumerate(fields):
            if match := re.fullmatch("d=([0-9]{1,30})", field):
                rest = [*fields[:position], *fields[position + 1 :]]
                return replace(super().parse(rest), d_tensors=int(match[1]))
        return super().parse(fields)

    def _key_fields(self) -> list[str]:
        return super()._key_fields() + [f"d={self.d_tensors}"] * (
            self.d_tensors != _DEFAULT_D_TENSORS
        )

    @property
    def bytes_moved(self) -> float:
        d_tensor_bytes = self.batch * self.m * self.n * element_bytes(self.out_dtype)
        return super().bytes_moved + self.d_tensors * d_tensor_bytes


@dataclass(frozen=True)
class GemmPreshuffle(Gemm):
    """A GEMM whose weights B are packed in advance, in the order in which the kernel reads them.

    The layout describes B before packing. Packing is never part of the measured time.
    """

    op: ClassVar[str] = "gemm_preshuffle"
    EXAMPLE: ClassVar[str] = "gemm_preshuffle:fp8:rcr:16x4096x4096"
