"""Kernels that compute a `ProductReference` on the device, and that compare or sample an output."""

from collections.abc import Sequence

import numpy as np
import triton
import triton.language as tl

from tilewright.core.families import ceil_div
from tilewright.gpu_runner.kernels.launches import (
    BuildSpec,
    KernelArgument,
    Launch,
    integer,
    pointer,
    unpipelined,
)
from tilewright.gpu_runner.operands.encodings import Ints, size_of
from tilewright.gpu_runner.operands.tensors import Tensor
from tilewright.gpu_runner.references.products import RUN, Product, ProductReference

_MAX_GROUPS = 1024
_TILE = 64
_CHUNK = 256  # terms that are summed in fp32, between additions in fp64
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
def aligned(value: tl.tensor, UNIT: tl.constexpr) -> tl.tensor:
    """Return a multiple of UNIT unchanged, in a way that tells the compiler that it is one."""
    return value // UNIT * UNIT


@triton.jit
def look_up(
    table: tl.tensor, index: tl.tensor, size: tl.tensor, UNIT: tl.constexpr, RUN: tl.constexpr
) -> tl.tensor:
    """Return `table[index]`, which counts up in runs that start at multiples of UNIT."""
    return aligned(tl.load(table + aligned(index, RUN), index < size, 0), UNIT) + index % RUN


@triton.jit
def scales_at(
    scales: tl.tensor, batch: tl.tensor, lines: tl.tensor, size: tl.tensor,
    term: tl.tensor, k: tl.tensor, LINES: tl.constexpr, TERMS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the factors of rows of A, or of columns of B, at one term."""
    index = (batch * tl.cdiv(size, LINES) + lines // LINES) * tl.cdiv(k, TERMS) + term // TERMS
    return tl.load(scales + index, lines < size, 0.0)


@triton.jit
def reference_product(
    a: tl.tensor, b: tl.tensor, d: tl.tensor, expected: tl.tensor, lookups: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    a_origin: tl.tensor, b_origin: tl.tensor, c_origin: tl.tensor,
    a_batch: tl.tensor, a_row: tl.tensor, a_term: tl.tensor, b_batch: tl.tensor,
    first_lookup: tl.tensor, padded: tl.tensor, d_tensors: tl.tensor, count: tl.tensor,
    bias: tl.tensor, a_scale: tl.tensor, b_scale: tl.tensor,
    TILE: tl.constexpr, STEP: tl.constexpr, CHUNK: tl.constexpr,
    HAS_BIAS: tl.constexpr, A_LINES: tl.constexpr, B_LINES: tl.constexpr, TERMS: tl.constexpr,
    A_ROW_RUN: tl.constexpr, A_TERM_RUN: tl.constexpr,
    B_TERM_RUN: tl.constexpr, B_COLUMN_RUN: tl.constexpr,
) -> None:  # fmt: skip
    """Compute the expected output simply: 64-bit offsets from tables, and sums in fp64.

    A RUN over 1 says that the operand lies in aligned runs of that length along that axis. It only
    lets the compiler load a run at once. A_LINES rows, or B_LINES columns, share a scale for TERMS
    terms. TERMS is 0 if there are no scales.
    """
    A_RUN: tl.constexpr = A_ROW_RUN * A_TERM_RUN
    B_RUN: tl.constexpr = B_TERM_RUN * B_COLUMN_RUN
    m, n, k = (
        aligned(m, A_ROW_RUN),
        aligned(n, B_COLUMN_RUN),
        aligned(k, max(A_TERM_RUN, B_TERM_RUN)),
    )
    group = tl.program_id(0).to(tl.int64)
    tiles_m, tiles_n = tl.cdiv(m, TILE), tl.cdiv(n, TILE)
    batch = group // (tiles_m * tiles_n)
    rows = group // tiles_n % tiles_m * TILE + tl.arange(0, TILE)
    columns = group % tiles_n * TILE + tl.arange(0, TILE)
    offsets = lookups + first_lookup
    slots = offsets + k + n
    a += aligned(a_origin + batch * a_batch, A_RUN)
    b += aligned(b_origin + batch * b_batch, B_RUN)
    a_rows = rows if A_ROW_RUN > 1 else rows * aligned(a_row, A_RUN)
    b_columns = look_up(offsets + k, columns, n, B_RUN, B_COLUMN_RUN)
    column_slots = tl.load(
        slots + k + aligned(columns, B_COLUMN_RUN), (columns < n) & (padded != 0), 0
    )
    present = slots + k + n + column_slots[None, :]
    rows, columns = rows[:, None], columns[None, :]
    total = tl.zeros((TILE, TILE), tl.float64)
    for chunk in range(0, tl.cdiv(k, STEP), CHUNK // STEP):
        product = tl.zeros((TILE, TILE), tl.float32)
        for step in range(chunk, tl.minimum(chunk + CHUNK // STEP, tl.cdiv(k, STEP))):
            terms = step * STEP + tl.arange(0, STEP).to(tl.int64)
            a_terms = terms if A_TERM_RUN > 1 else terms * aligned(a_term, A_RUN)
            b_terms = look_up(offsets, terms, k, B_RUN, B_TERM_RUN)
            a_offsets = a_rows[:, None] + a_terms[None, :]
            left = tl.load(a + a_offsets, (rows < m) & (terms[None, :] < k), 0.0)
            live = (terms[:, None] < k) & (columns < n)
            if B_TERM_RUN == 1:
                term_slots = look_up(slots, terms, k * padded, 1, 1)
                live &= tl.load(present + term_slots[:, None], live & (padded != 0), 1) != 0
            right = tl.load(b + (b_terms[:, None] + b_columns[None, :]), live, 0.0)
            if left.dtype.primitive_bitwidth == 8:  # exact, and independent of 8-bit matrix units
                left, right = left.to(tl.float16), right.to(tl.float16)
            product = tl.dot(left, right, product, input_precision="ieee")
        if TERMS != 0:
            product *= scales_at(a_scale, batch, rows, m, chunk * STEP, k, A_LINES, TERMS)
            product *= scales_at(b_scale, batch, columns, n, chunk * STEP, k, B_LINES, TERMS)
        total += product.to(tl.float64)
    outputs, mask = c_origin + batch * m * n + rows * n + columns, (rows < m) & (columns < n)
    answer = total.to(tl.float32)
    if HAS_BIAS:
        answer += tl.load(bias + batch * n + columns, columns < n).to(tl.float32)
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
    kinds = {tuple(_runs(product).values()): product for product in reference.products}
    launches = (_launch(reference, product, 0, padded=False) for product in kinds.values())
    return [*(launch.build for launch in launches), compare_launch(reference.c).build]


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
    runs = _runs(product)
    is_wide = list(runs.values()).count(RUN) == 2 and reference.a.encoding != "fp32"
    constants = {"TILE": _TILE, "STEP": 128 if is_wide else 32, **runs}  # or registers spill
    epilogue, epilogue_constants = _epilogue_arguments(reference)
    arguments, constants = arguments + epilogue, constants | epilogue_constants
    groups = batch * ceil_div(m, _TILE) * ceil_div(n, _TILE)
    return Launch.of(reference_product, groups, arguments, constants, unpipelined(8))


def _epilogue_arguments(reference: ProductReference) -> tuple[list[KernelArgument], dict[str, int]]:
    """Return the arguments and constants of the bias and scales. An absent tensor is a constant."""
    arguments = [pointer("bias", reference.bias.encoding)] if reference.bias else []
    constants = {"HAS_BIAS": 1} if reference.bias else {"HAS_BIAS": 0, "bias": 0}
    if not reference.scales:
        absent = dict.fromkeys(("a_scale", "b_scale", "A_LINES", "B_LINES", "TERMS"), 0)
        return arguments, constants | absent | {"CHUNK": _CHUNK}
    a, b = reference.scales
    arguments += [pointer(each.tensor.name, "fp32") for each in (a, b)]
    blocks = {"A_LINES": a.lines, "B_LINES": b.lines, "TERMS": a.terms}
    return arguments, constants | blocks | {"CHUNK": min(_CHUNK, a.terms)}  # a chunk has one scale


def _runs(product: Product) -> dict[str, int]:
    """Return the length of the aligned runs along each axis of A and of B, or 1."""
    (m, _, k, _), (a_batch, a_row, a_term) = product.shape, product.a_strides

    def a_run(size: int, stride: int, other_stride: int) -> int:
        multiples = size, other_stride, a_batch, product.origins[0]
        return RUN if stride == 1 and not any(value % RUN for value in multiples) else 1

    return {
        "A_ROW_RUN": a_run(m, a_row, a_term),
        "A_TERM_RUN": a_run(k, a_term, a_row),
        "B_TERM_RUN": RUN if product.b_runs == "terms" else 1,
        "B_COLUMN_RUN": RUN if product.b_runs == "columns" else 1,
    }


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
