"""Split-K GEMM that multiplies its tile by each D before storing it."""

import triton
import triton.language as tl

from tilewright.core.instances import Config
from tilewright.core.ops.gemm import GemmMultiD
from tilewright.gpu_runner.kernels.launches import LaunchSequence, integer, pointer
from tilewright.gpu_runner.kernels.triton import tiles
from tilewright.gpu_runner.kernels.triton.gemm import gemm_launches, layout_constants


@triton.jit
def multi_d_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, workspace: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, batches: tl.tensor, split_k: tl.tensor, d: tl.tensor,
    d_tensors: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
    WIDE: tl.constexpr, A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr,
) -> None:  # fmt: skip
    rows, columns, batch, part = tiles.locate(tiles.workgroup(WIDE), m, n, batches, TILE_M, TILE_N)
    begin, end = tiles.steps_of(part, split_k, k, TILE_K)
    terms = begin * TILE_K + tl.arange(0, TILE_K)
    a_tiles = tiles.a_tiles(a + batch * m * k, rows, terms, m, k, A_BY_ROW)
    b_tiles = tiles.b_tiles(b + batch * k * n, terms, columns, k, n, B_BY_ROW)
    total = tiles.multiply(a_tiles, b_tiles, rows < m, columns < n, k, begin, end)
    offsets, mask = tiles.outputs(rows, columns, m, n)
    offsets += batch * m * n
    count = batches * m * n
    # Multiplication distributes over the slices, so the reduction needs no epilogue.
    for _ in tl.range(d_tensors, num_stages=1):
        total *= tl.load(d + offsets, mask).to(tl.float32)
        d += count
    tiles.store(total, c, workspace, offsets, mask, count, part, split_k)


def launches_for(gemm: GemmMultiD, config: Config) -> LaunchSequence:
    arguments = [pointer("d", gemm.out_dtype), integer("d_tensors", gemm.d_tensors, wide=False)]
    return gemm_launches(multi_d_gemm, gemm, config, arguments, layout_constants(gemm.layout))
