"""References that are matrix products, computed in float64, and their error tolerance.

A "term" is an index along K.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from tilewright.core.families import ceil_div
from tilewright.core.ops.base import Shape, Variant
from tilewright.gpu_runner.operands.encodings import (
    INT8_MAX,
    UNIT_ROUNDOFF,
    Floats,
    Ints,
    encoding_on,
)
from tilewright.gpu_runner.operands.tensors import VARIANCE, Access, Tensor

RUN = 8  # elements that a GPU can load at once, if they are contiguous and aligned


class Lookup(NamedTuple):
    """Offsets into B, each the sum of an offset for the term and an offset for the column."""

    terms: Ints
    columns: Ints

    def at(self, columns: Ints) -> Ints:
        return self.terms[:, None] + self.columns[columns]


class Gather(NamedTuple):
    """The offsets of B's elements. With padding, an element is 0 unless its slot is `present`."""

    offsets: Lookup
    slots: Lookup | None = None
    present: Ints | None = None


@dataclass(frozen=True)
class Product:
    """A batch of GEMMs with row-major C. A is strided, and B may have any layout."""

    shape: Shape
    a_strides: tuple[int, int, int]  # of the batch, the rows and the terms
    b_batch_stride: int
    find_b: Callable[[], Gather]  # deferred, since the tables of a huge problem may not fit
    origins: tuple[int, int, int] = (0, 0, 0)  # in A, B and C
    # The axis, if any, along which all of B lies in aligned runs of RUN. It only speeds up a check.
    b_runs: Literal["terms", "columns"] | None = None

    @cached_property
    def gather(self) -> Gather:
        return self.find_b()


class Scales(NamedTuple):
    """The factors of A or B, stored as [batch, block of rows or columns, block of terms]."""

    tensor: Tensor
    lines: int  # the rows of A, or columns of B, that share a factor
    terms: int  # that share a factor

    def at(self, batches: Ints, lines: Ints, line_count: int, k: int) -> Floats:
        """Return the factor of each term, as [batch, line, term]."""
        blocks = batches * ceil_div(line_count, self.lines) + lines[:, None] // self.lines
        return self.tensor.values_at(blocks * ceil_div(k, self.terms) + np.arange(k) // self.terms)


@dataclass(frozen=True)
class ProductReference:
    """The expected output for inputs at the start of their pools.

    It is the products of the scaled operands, plus the bias of each column, times each D.
    """

    a: Tensor
    b: Tensor
    c: Tensor
    products: Sequence[Product]  # in the order of their parts of C
    d: Tensor | None = None
    tables: Mapping[str, Ints] = field(default_factory=dict)  # inputs that are not random
    scales: tuple[Scales, Scales] | None = None  # of A and of B
    bias: Tensor | None = None  # [batch, column]

    @property
    def tensors(self) -> list[Tensor]:
        scales = (each.tensor for each in self.scales or ())
        return [tensor for tensor in (self.a, self.b, self.c, self.d, self.bias, *scales) if tensor]

    @property
    def d_tensors(self) -> int:
        return self.d.elements // self.c.elements if self.d else 0

    @cached_property
    def depth(self) -> int:
        return max(product.shape.k for product in self.products)

    @property
    def tolerance(self) -> float:
        """The largest error allowed, relative to the largest value.

        It allows for two roundings of the output, and for sums in fp32: random rounding grows with
        the square root of k, and matrix units truncate, which adds a bias for every 16 terms.
        They may sum 8-bit floats with little more precision than fp16 has.
        """
        sums = 8 * math.sqrt(self.depth) + self.depth / 16
        # An integer output is compared in fp32.
        rounding = UNIT_ROUNDOFF["fp32" if self.c.encoding == "int32" else self.c.encoding]
        if self.a.encoding.startswith(("fp8", "bf8")):
            rounding = max(rounding, UNIT_ROUNDOFF["fp16"])
        return 2 * rounding + UNIT_ROUNDOFF["fp32"] * sums

    def relative(self, worst_error: float, largest_value: float) -> float:
        # With few outputs the largest may be near zero by chance, so a typical value is the floor.
        typical = VARIANCE * math.sqrt(self.depth * VARIANCE**self.d_tensors)
        if self.scales:
            typical *= VARIANCE
        elif self.a.encoding == "int8":
            typical *= INT8_MAX**2
        return worst_error / max(largest_value, typical)

    def to_array(self) -> Floats:
        """Compute every element of the output."""
        blocks = []
        for product in self.products:
            m, n, _, batch = product.shape
            blocks.append(self._block(product, np.arange(batch), np.arange(m), np.arange(n)))
        return np.concatenate(blocks, axis=None) * self._factors(np.arange(self.c.elements))

    def element(self, index: int) -> float:
        """Compute one element of the output, for problems too large to compute on the host."""
        product = next(
            candidate for candidate in reversed(self.products) if candidate.origins[2] <= index
        )
        m, n, _, batch = product.shape
        position = np.unravel_index([index - product.origins[2]], (batch, m, n))
        return float((self._block(product, *position) * self._factors(np.array([index]))).item())

    def _block(self, product: Product, batches: Ints, rows: Ints, columns: Ints) -> Floats:
        (a_origin, b_origin, _), (a_batch, a_row, a_term) = product.origins, product.a_strides
        m, n, k, _ = product.shape
        batches, terms = batches[:, None, None], np.arange(k)
        offsets, slots, present = product.gather
        a = self.a.values_at(a_origin + batches * a_batch + rows[:, None] * a_row + terms * a_term)
        b_offsets = b_origin + batches * product.b_batch_stride + offsets.at(columns)
        if slots is None or present is None:
            b = self.b.values_at(b_offsets)
        else:
            inside = present[slots.at(columns)]
            b = self.b.values_at(b_offsets * inside) * inside
        if self.scales:
            a *= self.scales[0].at(batches, rows, m, k)
            b *= self.scales[1].at(batches, columns, n, k).swapaxes(1, 2)
        return a @ b + self.bias.values_at(batches * n + columns) if self.bias else a @ b

    def _factors(self, offsets: Ints) -> Floats | float:
        if not self.d:
            return 1.0
        starts = np.arange(self.d_tensors)[:, None] * self.c.elements
        factors: Floats = self.d.values_at(starts + offsets).prod(axis=0)
        return factors


def operand_tensors(
    variant: Variant, arch: str, a: int, b: int, c: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the tensors A, B and C, given their numbers of elements."""
    encoding = encoding_on(arch, variant.dtype)
    output = Tensor("c", variant.out_dtype, c, Access.WRITTEN)
    return Tensor("a", encoding, a), Tensor("b", encoding, b), output
