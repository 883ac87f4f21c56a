"""Split-K GEMM with row-major C. Slices go to an fp32 workspace and are summed in order."""

import triton
import triton.language as tl

GROUP_M = tl.constexpr(8)  # rows of tiles that run together, and so share B in the cache


@triton.jit
def splitk_gemm(
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    workspace: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    batches: tl.tensor,
    split_k: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    A_BY_ROW: tl.constexpr,
    B_BY_ROW: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:
    group = tl.program_id(0)
    if WIDE:
        group = group.to(tl.int64)
    tiles_m, tiles_n = tl.cdiv(m, TILE_M), tl.cdiv(n, TILE_N)
    tiles = tiles_m * tiles_n
    tile, batch, part = group % tiles, group // tiles % batches, group // tiles // batches
    first_row = tile // (GROUP_M * tiles_n) * GROUP_M
    band = tl.minimum(tiles_m - first_row, GROUP_M)
    within = tile % (GROUP_M * tiles_n)
    rows = (first_row + within % band) * TILE_M + tl.arange(0, TILE_M)
    columns = within // band * TILE_N + tl.arange(0, TILE_N)

    # Slices are whole K tiles and differ by at most one, so none is empty.
    steps = tl.cdiv(k, TILE_K)
    each, spare = steps // split_k, steps % split_k
    begin = part * each + tl.minimum(part, spare)
    end = (part + 1) * each + tl.minimum(part + 1, spare)

    depth = tl.arange(0, TILE_K)
    terms = begin * TILE_K + depth
    if A_BY_ROW:
        a += batch * m * k + rows[:, None] * k + terms[None, :]
        a_advance = TILE_K
    else:
        a += batch * m * k + rows[:, None] + terms[None, :] * m
        a_advance = TILE_K * m
    if B_BY_ROW:
        b += batch * k * n + terms[:, None] * n + columns[None, :]
        b_advance = TILE_K * n
    else:
        b += batch * k * n + terms[:, None] + columns[None, :] * k
        b_advance = TILE_K

    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for step in range(begin, end):
        live = depth < k - step * TILE_K
        a_tile = tl.load(a, (rows < m)[:, None] & live[None, :], other=0.0)
        b_tile = tl.load(b, live[:, None] & (columns < n)[None, :], other=0.0)
        # Left to itself, an fp32 product drops to tf32 or xf32 on some architectures.
        total = tl.dot(a_tile, b_tile, total, input_precision="ieee")
        a += a_advance
        b += b_advance

    offsets = batch * m * n + rows[:, None] * n + columns[None, :]
    inside = (rows < m)[:, None] & (columns < n)[None, :]
    if split_k == 1:
        tl.store(c + offsets, total.to(c.dtype.element_ty), inside)
    else:
        tl.store(workspace + part.to(tl.int64) * (batches * m * n) + offsets, total, inside)


@triton.jit
def sum_slices(
    workspace: tl.tensor,
    c: tl.tensor,
    count: tl.tensor,
    split_k: tl.tensor,
    BLOCK: tl.constexpr,
    SLICES: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, split_k, SLICES):
        for each in tl.static_range(SLICES):  # unrolled, so that the loads are in flight together
            part = first + each
            total += tl.load(workspace + part * count + offsets, inside & (part < split_k), 0.0)
    tl.store(c + offsets, total.to(c.dtype.element_ty), inside)
