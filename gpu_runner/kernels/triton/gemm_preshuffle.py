"""Split-K GEMM on weights in the layout of `packing.pack`."""

from dataclasses import replace

import triton
import triton.language as tl

from tilewright.core.instances import Config
from tilewright.core.ops.gemm import GemmPreshuffle
from tilewright.gpu_runner.kernels.launches import LaunchSequence
from tilewright.gpu_runner.kernels.packing import BLOCK_COLUMNS, BLOCK_TERMS
from tilewright.gpu_runner.kernels.triton import tiles
from tilewright.gpu_runner.kernels.triton.gemm import epilogue_arguments, gemm_launches

COLUMNS, TERMS = tl.constexpr(BLOCK_COLUMNS), tl.constexpr(BLOCK_TERMS)


@triton.jit
def preshuffled_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, workspace: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, batches: tl.tensor, split_k: tl.tensor,
    a_scale: tl.tensor, b_scale: tl.tensor, bias: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
    WIDE: tl.constexpr, A_BY_ROW: tl.constexpr, SCALING: tl.constexpr, HAS_BIAS: tl.constexpr,
) -> None:  # fmt: skip
    tl.static_assert(TILE_K % TERMS == 0)
    rows, columns, batch, part = tiles.locate(tiles.workgroup(WIDE), m, n, batches, TILE_M, TILE_N)
    begin, end = tiles.steps_of(part, split_k, k, TILE_K)
    terms = begin * TILE_K + tl.arange(0, TILE_K)
    a_tiles = tiles.a_tiles(a + batch * m * k, rows, terms, m, k, A_BY_ROW)
    panels = batch * tl.cdiv(n, COLUMNS) + columns // COLUMNS
    column_offsets = (panels * tl.cdiv(k, TERMS) * COLUMNS + columns % COLUMNS) * TERMS
    k_offsets = terms // TERMS * (COLUMNS * TERMS) + terms % TERMS
    b_tiles = b + (k_offsets[:, None] + column_offsets[None, :]), TILE_K * COLUMNS
    total = tiles.multiply_with_epilogue(
        a_tiles, b_tiles, a_scale, b_scale, bias, rows, columns, batch, m, n, k, begin, end,
        SCALING, HAS_BIAS,
    )  # fmt: skip
    offsets, mask = tiles.outputs(rows, columns, m, n)
    offsets += batch * m * n
    tiles.store(total, c, workspace, offsets, mask, batches * m * n, part, split_k)


def launches_for(gemm: GemmPreshuffle, config: Config) -> LaunchSequence:
    # Once packed, B is contiguous along K, whatever its layout was.
    packed = replace(gemm, layout=f"{gemm.layout[0]}cr")
    arguments, constants = epilogue_arguments(gemm)
    constants["A_BY_ROW"] = gemm.layout[0] == "r"
    return gemm_launches(preshuffled_gemm, packed, config, arguments, constants)
