"""Kernels that are never timed: the reference, the comparison with it, and a delay."""

import triton
import triton.language as tl


@triton.jit
def reference_gemm(
    a: tl.tensor,
    b: tl.tensor,
    expected: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_row: tl.tensor,
    a_step: tl.tensor,
    b_step: tl.tensor,
    b_column: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    """Plain on purpose: strides at run time, 64-bit offsets, fp32 products summed in fp64."""
    group = tl.program_id(0).to(tl.int64)
    tiles_m, tiles_n = tl.cdiv(m, TILE), tl.cdiv(n, TILE)
    batch = group // (tiles_m * tiles_n)
    rows = (group // tiles_n % tiles_m * TILE + tl.arange(0, TILE))[:, None]
    columns = (group % tiles_n * TILE + tl.arange(0, TILE))[None, :]
    a += batch * m * k + rows * a_row
    b += batch * k * n + columns * b_column
    total = tl.zeros((TILE, TILE), tl.float64)
    for first in range(0, k, 32):
        terms = first + tl.arange(0, 32).to(tl.int64)
        left = tl.load(a + terms[None, :] * a_step, (rows < m) & (terms[None, :] < k), 0.0)
        right = tl.load(b + terms[:, None] * b_step, (terms[:, None] < k) & (columns < n), 0.0)
        product = tl.dot(left.to(tl.float32), right.to(tl.float32), input_precision="ieee")
        total += product.to(tl.float64)
    offsets = batch * m * n + rows * n + columns
    tl.store(expected + offsets, total.to(tl.float32), (rows < m) & (columns < n))


@triton.jit
def compare(
    c: tl.tensor, expected: tl.tensor, maxima: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr
) -> None:
    group = tl.program_id(0).to(tl.int64)
    worst = tl.zeros((BLOCK,), tl.float32)
    largest = tl.zeros((BLOCK,), tl.float32)
    for first in range(group * BLOCK, count, tl.num_programs(0).to(tl.int64) * BLOCK):
        offsets = first + tl.arange(0, BLOCK).to(tl.int64)
        right = tl.load(expected + offsets, offsets < count, 0.0)
        error = tl.abs(tl.load(c + offsets, offsets < count, 0.0).to(tl.float32) - right)
        # A maximum passes over NaN, and an element that was never written is NaN.
        worst = tl.maximum(worst, tl.where(error == error, error, float("inf")))
        largest = tl.maximum(largest, tl.abs(right))
    tl.store(maxima + 2 * group, tl.max(worst))
    tl.store(maxima + 2 * group + 1, tl.max(largest))


@triton.jit
def spin(sink: tl.tensor, turns: tl.tensor) -> None:
    value = tl.load(sink)
    for _ in range(turns):
        value = value * 0.5 + 1.0
    tl.store(sink, value)
