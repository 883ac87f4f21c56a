"""Kernels that compute a `ProductReference` on the device, and that compare or sample an output."""

from collections.abc import Sequence

import numpy as np
import triton
import triton.language as tl

from tilewright.core.families import ceil_div
from tilewright.gpu_runner.kernels.launches import BuildSpec, Launch, integer, pointer, unpipelined
from tilewright.gpu_runner.operands.encodings import Ints, size_of
from tilewright.gpu_runner.operands.tensors import Tensor
from tilewright.gpu_runner.references.products import Product, ProductReference

_MAX_GROUPS = 1024
_TILE = 64
_BLOCK = 2048
_SAMPLE_BLOCK = 2048
# The exponent bits, which are all set in a NaN or an infinity. Other types are not scanned.
_EXPONENTS = {"fp16": 0x1F << 10, "bf16": 0xFF << 7, "fp32": 0xFF << 23, "fp64": 0x7FF << 52}


@triton.jit
def max_error(worst: tl.tensor, error: tl.tensor) -> tl.tensor:
    """Return the larger error. NaN, as in an unwritten element, counts as infinite."""
    return tl.maximum(worst, tl.where(error == error, error.to(tl.float32), float("inf")))


@triton.jit
def store_maxima(maxima: tl.tensor, worst: tl.tensor, largest: tl.tensor) -> None:
    """Write this workgroup's worst error and largest expected value."""
    tl.store(maxima + 2 * tl.program_id(0), tl.max(worst))
    tl.store(maxima + 2 * tl.program_id(0) + 1, tl.max(largest))


def groups_for(count: int, block: int) -> int:
    return min(_MAX_GROUPS, ceil_div(count, block))


@triton.jit
def reference_product(
    a: tl.tensor, b: tl.tensor, d: tl.tensor, expected: tl.tensor, lookups: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    a_origin: tl.tensor, b_origin: tl.tensor, c_origin: tl.tensor,
    a_batch: tl.tensor, a_row: tl.tensor, a_term: tl.tensor, b_batch: tl.tensor,
    first_lookup: tl.tensor, padded: tl.tensor, d_tensors: tl.tensor, count: tl.tensor,
    TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Compute the expected output simply: 64-bit offsets from tables, and sums in fp64."""
    group = tl.program_id(0).to(tl.int64)
    tiles_m, tiles_n = tl.cdiv(m, TILE), tl.cdiv(n, TILE)
    batch = group // (tiles_m * tiles_n)
    rows = (group // tiles_n % tiles_m * TILE + tl.arange(0, TILE))[:, None]
    columns = (group % tiles_n * TILE + tl.arange(0, TILE))[None, :]
    offsets = lookups + first_lookup
    slots = offsets + k + n
    a += a_origin + batch * a_batch + rows * a_row
    b += b_origin + batch * b_batch + tl.load(offsets + k + columns, columns < n, 0)
    present = slots + k + n + tl.load(slots + k + columns, (columns < n) & (padded != 0), 0)
    total = tl.zeros((TILE, TILE), tl.float64)
    for first in range(0, k, 32):
        terms = first + tl.arange(0, 32).to(tl.int64)
        left = tl.load(a + terms[None, :] * a_term, (rows < m) & (terms[None, :] < k), 0.0)
        k_index = terms[:, None]
        live = (k_index < k) & (columns < n)
        if padded != 0:
            live &= tl.load(present + tl.load(slots + k_index, k_index < k, 0), live, 0) != 0
        right = tl.load(b + tl.load(offsets + k_index, k_index < k, 0), live, 0.0)
        if left.dtype.is_fp32():
            product = tl.dot(left, right, input_precision="ieee")
        else:  # tf32 and xf32, the default on some GPUs, hold these inputs exactly
            product = tl.dot(left.to(tl.float32), right.to(tl.float32))
        total += product.to(tl.float64)
    outputs, mask = c_origin + batch * m * n + rows * n + columns, (rows < m) & (columns < n)
    answer = total.to(tl.float32)
    for d_index in range(d_tensors):
        answer *= tl.load(d + d_index * count + outputs, mask).to(tl.float32)
    tl.store(expected + outputs, answer, mask)


@triton.jit
def compare(
    c: tl.tensor, expected: tl.tensor, maxima: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> None:
    group = tl.program_id(0).to(tl.int64)
    worst = tl.zeros((BLOCK,), tl.float32)
    largest = tl.zeros((BLOCK,), tl.float32)
    for first in range(group * BLOCK, count, tl.num_programs(0).to(tl.int64) * BLOCK):
        offsets = first + tl.arange(0, BLOCK).to(tl.int64)
        correct = tl.load(expected + offsets, offsets < count, 0.0)
        found = tl.load(c + offsets, offsets < count, 0.0).to(tl.float32)
        worst, largest = (
            max_error(worst, tl.abs(found - correct)),
            tl.maximum(largest, tl.abs(correct)),
        )
    store_maxima(maxima, worst, largest)


def reference_launches(reference: ProductReference) -> tuple[list[Launch], Ints]:
    """Return the launches that write `expected`, and the table `lookups` that they read."""
    launches, start = [], 0
    tables: list[Ints] = []
    for product in reference.products:
        offsets, slots, present = product.gather
        product_tables: Sequence[Ints] = offsets
        if slots is not None and present is not None:
            product_tables = (*offsets, *slots, present)
        launches.append(_launch(reference, product, start, padded=slots is not None))
        tables += product_tables
        start += sum(map(len, product_tables))
    return launches, np.concatenate(tables)


def compare_launch(c: Tensor) -> Launch:
    tensors = [pointer("c", c.encoding), pointer("expected", "fp32"), pointer("maxima", "fp32")]
    arguments, groups = [*tensors, integer("count", c.elements)], groups_for(c.elements, _BLOCK)
    return Launch.of(compare, groups, arguments, {"BLOCK": _BLOCK}, unpipelined(8))


def builds(reference: ProductReference) -> list[BuildSpec]:
    first = _launch(reference, reference.products[0], 0, padded=False)
    return [first.build, compare_launch(reference.c).build]


def _launch(reference: ProductReference, product: Product, start: int, padded: bool) -> Launch:
    m, n, k, batch = product.shape
    sizes = {
        "m": m,
        "n": n,
        "k": k,
        "b_batch": product.b_batch_stride,
        **dict(zip(("a_origin", "b_origin", "c_origin"), product.origins, strict=True)),
        **dict(zip(("a_batch", "a_row", "a_term"), product.a_strides, strict=True)),
        "first_lookup": start,
        "padded": int(padded),
        "d_tensors": reference.d_tensors,
        "count": reference.c.elements,
    }
    d = reference.d or reference.c  # with no D, any address will do
    arguments = [
        *(pointer(name, reference.a.encoding.removesuffix("_fnuz")) for name in "ab"),
        pointer("d", d.encoding, tensor=d.name),
        pointer("expected", "fp32"),
        pointer("lookups", "i64"),
        *(integer(name, value) for name, value in sizes.items()),
    ]
    groups = batch * ceil_div(m, _TILE) * ceil_div(n, _TILE)
    return Launch.of(reference_product, groups, arguments, {"TILE": _TILE}, unpipelined(8))


@triton.jit
def sample_output(
    out: tl.tensor, offsets: tl.tensor, found: tl.tensor,
    elements: int, count: int,
    EXPONENT: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    first, step = tl.program_id(0).to(tl.int64) * BLOCK, tl.num_programs(0) * BLOCK
    for start in range(first, count, step):
        index = start + tl.arange(0, BLOCK)
        chosen = tl.load(out + tl.load(offsets + index, mask=index < count, other=0))
        tl.store(found + index, chosen, mask=index < count)
    not_finite = tl.zeros((BLOCK,), tl.int32)
    if EXPONENT != 0:
        for start in range(first, elements, step):
            index = start + tl.arange(0, BLOCK)
            bits = tl.load(out + index, mask=index < elements, other=0)
            not_finite |= ((bits & EXPONENT) == EXPONENT).to(tl.int32)
    tl.store(found + count + tl.program_id(0), (-tl.max(not_finite)).to(found.dtype.element_ty))


def sample_output_launch(out: Tensor, count: int) -> Launch:
    """Describe a launch that copies `count` chosen elements of an output to `found`.

    After them each workgroup writes 0, or NaN if its share of the output has a non-finite element.
    """
    bits = f"i{8 * size_of(out.encoding)}"
    arguments = [
        pointer("out", bits, tensor=out.name),
        pointer("offsets", "i64"),
        pointer("found", bits),
        integer("elements", out.elements),
        integer("count", count),
    ]
    constants = {"EXPONENT": _EXPONENTS.get(out.encoding, 0), "BLOCK": _SAMPLE_BLOCK}
    groups = groups_for(out.elements, _SAMPLE_BLOCK)
    return Launch.of(sample_output, groups, arguments, constants, unpipelined(4))
