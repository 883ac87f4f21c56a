"""Kernels that write a `Separable` tensor on the device, and compare an output with one in fp64."""

from typing import Any

import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

from tilewright.core.ops.fft import Fft, FftOperand
from tilewright.gpu_runner.kernels.launches import (
    BuildSpec,
    KernelArgument,
    Launch,
    integer,
    pointer,
    unpipelined,
)
from tilewright.gpu_runner.kernels.triton.check_products import groups_for, max_error, store_maxima
from tilewright.gpu_runner.references.fft import Separable

_BLOCK = 512
FIELDS = tl.constexpr(5)  # in a row of `axes`: length, stride, fine length, two table offsets


@triton.jit
def complex_multiply(real: tl.tensor, imaginary: tl.tensor, number: tl.tensor) -> tl.tuple:
    x, y = tl.load(number), tl.load(number + 1)
    return real * x - imaginary * y, real * y + imaginary * x


@triton.jit
def divide(index: tl.tensor, divisor: tl.tensor, count: tl.tensor) -> tl.tensor:
    """Divide indices of about `count` elements, in 32 bits if they fit: 64 are much slower."""
    if count <= 2**31:
        quotient = (index.to(tl.uint32) // divisor.to(tl.uint32)).to(tl.int64)
    else:
        quotient = index // divisor
    return quotient


@triton.jit
def elements(
    index: tl.tensor, axes: tl.tensor, factors: tl.tensor, rank: tl.tensor, count: tl.tensor
) -> tl.tuple:
    """Return the offset, real part and imaginary part of each element in `index`."""
    offset = index * 0
    real, imaginary = tl.full(index.shape, 1, tl.float64), tl.zeros(index.shape, tl.float64)
    for axis in range(rank):
        row = axes + axis * FIELDS
        length, fine = tl.load(row), tl.load(row + 2)
        quotient = divide(index, length, count)
        position, index = index - quotient * length, quotient
        offset += position * tl.load(row + 1)
        coarse = divide(position, fine, count)
        real, imaginary = complex_multiply(
            real, imaginary, factors + 2 * (tl.load(row + 3) + coarse)
        )
        real, imaginary = complex_multiply(
            real, imaginary, factors + 2 * (tl.load(row + 4) + position - coarse * fine)
        )
    return offset, real, imaginary


@triton.jit
def write_separable(
    data: tl.tensor, axes: tl.tensor, factors: tl.tensor,
    rank: tl.tensor, parts: tl.tensor, count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    group = tl.program_id(0).to(tl.int64)
    for first in range(group * BLOCK, count, tl.num_programs(0).to(tl.int64) * BLOCK):
        index = first + tl.arange(0, BLOCK).to(tl.int64)
        offset, real, imaginary = elements(index, axes, factors, rank, count)
        address, live = data + offset * parts, index < count
        tl.store(address, real.to(data.dtype.element_ty), live)
        tl.store(address + 1, imaginary.to(data.dtype.element_ty), live & (parts == 2))


@triton.jit
def compare_separable(
    data: tl.tensor, axes: tl.tensor, factors: tl.tensor, maxima: tl.tensor,
    rank: tl.tensor, parts: tl.tensor, count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    group = tl.program_id(0).to(tl.int64)
    worst = tl.zeros((BLOCK,), tl.float32)
    largest = tl.zeros((BLOCK,), tl.float32)
    for first in range(group * BLOCK, count, tl.num_programs(0).to(tl.int64) * BLOCK):
        # An index past the end wraps around to a valid element.
        index = first + tl.arange(0, BLOCK).to(tl.int64)
        offset, real, imaginary = elements(index, axes, factors, rank, count)
        address = data + offset * parts
        worst = max_error(worst, tl.abs(tl.load(address).to(tl.float64) - real))
        if parts == 2:
            worst = max_error(worst, tl.abs(tl.load(address + 1).to(tl.float64) - imaginary))
        largest = tl.maximum(largest, tl.maximum(tl.abs(real), tl.abs(imaginary)).to(tl.float32))
    store_maxima(maxima, worst, largest)


def tables(tensor: Separable) -> dict[str, NDArray[Any]]:
    """Return the kernels' tables. `axes` starts at the smallest stride, for coalescing."""
    rows, start = [], 0
    for (length, stride), (coarse, fine) in zip(tensor.side.axes, tensor.factors, strict=True):
        rows.append((length, stride, len(fine), start, start + len(coarse)))
        start += len(coarse) + len(fine)
    return {
        "axes": np.array(sorted(rows, key=lambda row: row[1]), np.int64),
        "factors": np.concatenate([table for factor in tensor.factors for table in factor]),
    }


def write_launch(side: FftOperand, dtype: str) -> Launch:
    return _launch(write_separable, side, dtype)


def compare_launch(side: FftOperand, dtype: str) -> Launch:
    return _launch(compare_separable, side, dtype, pointer("maxima", "fp32"))


def builds(dtype: str) -> list[BuildSpec]:
    side = Fft.of((1,), dtype).input  # sizes are arguments, so any side gives the same builds
    return [write_launch(side, dtype).build, compare_launch(side, dtype).build]


def _launch(kernel: Any, side: FftOperand, dtype: str, *extra: KernelArgument) -> Launch:
    arguments = [
        *(pointer("data", dtype), pointer("axes", "i64"), pointer("factors", "fp64"), *extra),
        integer("rank", len(side.axes)),
        integer("parts", 2 if side.is_complex else 1),
        integer("count", side.elements),
    ]
    return Launch.of(
        kernel, groups_for(side.elements, _BLOCK), arguments, {"BLOCK": _BLOCK}, unpipelined(8)
    )
