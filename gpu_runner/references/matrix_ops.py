"""The references of the ops that are matrix products: the GEMMs and the convolution."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from tilewright.core.families import ceil_div
from tilewright.core.gemm_tiles import MAX_FUSED_TILES
from tilewright.core.ops.base import MAX_SIZE, Shape
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight, Sizes
from tilewright.core.ops.gemm import Gemm, GemmMultiD, GemmPreshuffle
from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.gpu_runner.kernel import Skipped
from tilewright.gpu_runner.kernels.packing import BLOCK_COLUMNS, BLOCK_TERMS, packed_sizes
from tilewright.gpu_runner.operands.encodings import INT8_MAX, Ints
from tilewright.gpu_runner.operands.tensors import Tensor
from tilewright.gpu_runner.references.products import (
    RUN,
    Gather,
    Lookup,
    Product,
    ProductReference,
    Scales,
    operand_tensors,
)


def gemm_reference(gemm: Gemm, arch: str) -> ProductReference:
    m, n, k, batch = gemm.shape
    tensors = operand_tensors(gemm.variant, arch, batch * m * k, batch * k * n, batch * m * n)
    product = dense_product(gemm.shape, gemm.layout)
    # A fused reduction needs int32 counters that start at zero, and leaves them at zero. Tables
    # are of int64, so each element holds two.
    tables = {"counters": np.zeros(MAX_FUSED_TILES // 2, np.int64)}
    return ProductReference(
        *tensors, [product], tables=tables, scales=_scales(gemm), bias=_bias(gemm)
    )


def _bias(gemm: Gemm) -> Tensor | None:
    return Tensor("bias", gemm.out_dtype, gemm.batch * gemm.n) if gemm.bias else None


def _scales(gemm: Gemm) -> tuple[Scales, Scales] | None:
    if gemm.scaling == "none":
        return None
    rows, columns, terms = gemm.scale_block
    amplitude = 1 / INT8_MAX if gemm.dtype == "int8" else 1.0  # scaled operands are in (-1, 1)

    def scales(name: str, size: int, lines: int) -> Scales:
        count = gemm.batch * ceil_div(size, lines) * ceil_div(gemm.k, terms)
        return Scales(Tensor(name, "fp32", count, amplitude=amplitude), lines, terms)

    return scales("a_scale", gemm.m, rows), scales("b_scale", gemm.n, columns)


def dense_product(shape: Shape, layout: str, origins: tuple[int, int, int] = (0, 0, 0)) -> Product:
    """Return a product of contiguous matrices."""
    m, n, k, _ = shape
    a_row, a_term = (k, 1) if layout[0] == "r" else (1, m)
    b_term, b_column = (n, 1) if layout[1] == "r" else (1, k)

    def find_b() -> Gather:
        return Gather(Lookup(np.arange(k) * b_term, np.arange(n) * b_column))

    product = Product(shape, (m * k, a_row, a_term), k * n, find_b, origins)
    if (n if layout[1] == "r" else k) % RUN or origins[1] % RUN:
        return product
    return replace(product, b_runs="columns" if layout[1] == "r" else "terms")


def gemm_multi_d_reference(problem: GemmMultiD, arch: str) -> ProductReference:
    """Return the reference. The D tensors are stored one after another in `d`."""
    plain = gemm_reference(problem, arch)
    return replace(plain, d=Tensor("d", problem.out_dtype, problem.d_tensors * plain.c.elements))


def gemm_preshuffle_reference(gemm: GemmPreshuffle, arch: str) -> ProductReference:
    """Return the reference. The random B is taken to be packed already, and is unpacked here."""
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
        dense_product(gemm.shape, gemm.layout),
        b_batch_stride=depth * width,
        find_b=find_b,
        b_runs=None if k % RUN else "terms",
    )
    return ProductReference(*tensors, [product], scales=_scales(gemm), bias=_bias(gemm))


def grouped_gemm_reference(problem: GroupedGemm, arch: str) -> ProductReference:
    """Return the reference. Each tensor holds its groups one after another.

    Kernels read the table `groups`, whose rows are m, n, k and the group's offsets in A, B and C.
    """
    products, a, b, c = [], 0, 0, 0
    for m, n, k in problem.groups:
        products.append(dense_product(Shape(m, n, k), problem.layout, (a, b, c)))
        a, b, c = a + m * k, b + k * n, c + m * n
    if max(a, b, c) > MAX_SIZE:
        raise Skipped("needs more memory than 64 bits can address")
    table = np.array([(*product.shape[:3], *product.origins) for product in products], np.int64)
    tensors = operand_tensors(problem.variant, arch, a, b, c)
    return ProductReference(*tensors, products, tables={"groups": table})


def conv_bwd_weight_reference(conv: ConvBwdWeight, arch: str) -> ProductReference:
    """Return the reference of a convolution's weight gradient.

    A is the output's gradient [batch, *output, group, out channel], B is the input [batch, *input,
    group, in channel], and C is the weights' gradient [group, out channel, *filter, in channel].
    """
    m, n, k, groups = conv.shape
    images = conv.batch * math.prod(conv.input) * groups * conv.in_channels
    tensors = operand_tensors(conv.variant, arch, k * groups * m, images, groups * m * n)
    product = Product(
        conv.shape,
        (m, 1, groups * m),
        conv.in_channels,
        lambda: _conv_gather(conv),
        b_runs=None if conv.in_channels % RUN else "columns",
    )
    return ProductReference(*tensors, [product])


def _conv_gather(conv: ConvBwdWeight) -> Gather:
    channels, images = np.arange(conv.in_channels), np.arange(conv.batch)
    pixel = conv.groups * conv.in_channels
    windows, taps = _positions(conv, conv.input, conv.padding)
    offsets = Lookup(
        _outer_sum([images * math.prod(conv.input), windows]) * pixel,
        _outer_sum([taps * pixel, channels]),
    )
    present = np.pad(np.ones(conv.input, np.int64), [(margin, margin) for margin in conv.padding])
    windows, taps = _positions(conv, present.shape, (0,) * present.ndim)
    slots = Lookup(np.tile(windows, conv.batch), np.repeat(taps, conv.in_channels))
    return Gather(offsets, slots, present.ravel())


def _positions(conv: ConvBwdWeight, image: Sizes, margin: Sizes) -> tuple[Ints, Ints]:
    """Return where each window starts in `image`, and each tap's offset from there, in pixels."""
    windows, taps = [], []
    for axis in range(len(image)):
        step = math.prod(image[axis + 1 :])
        windows.append((np.arange(conv.output[axis]) * conv.stride[axis] - margin[axis]) * step)
        taps.append(np.arange(conv.filter[axis]) * conv.dilation[axis] * step)
    return _outer_sum(windows), _outer_sum(taps)


def _outer_sum(parts: Sequence[Ints]) -> Ints:
    """Return every sum of one element from each part, with the last part varying fastest."""
    return reduce(np.add.outer, parts).ravel()
