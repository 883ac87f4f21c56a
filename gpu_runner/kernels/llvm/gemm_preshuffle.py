"""Tiled split-K GEMM on weights in the layout of `packing.pack`."""

from functools import cache

from tilewright.core.instances import Config
from tilewright.core.ops.base import Variant
from tilewright.core.ops.gemm import GemmPreshuffle
from tilewright.gpu_runner.kernels.llvm import tiles
from tilewright.gpu_runner.kernels.llvm.emitter import Emitter, JitFunction, Value
from tilewright.gpu_runner.kernels.llvm.gemm import gemm_launch, origins
from tilewright.gpu_runner.kernels.llvm.launcher import CpuLaunch
from tilewright.gpu_runner.kernels.llvm.routines import transpose
from tilewright.gpu_runner.kernels.packing import BLOCK_COLUMNS, BLOCK_TERMS, packed_sizes


@cache
def _kernel(variant: Variant) -> JitFunction:
    e = tiles.begin(variant, (*"mnk", "packed_k", "packed_n"))
    with tiles.each_tile(e) as (batch, tile):
        a, _, c = origins(e, batch)
        with tiles.each_step(e, tile, variant) as step:
            tiles.load_a(e, tile, step, variant, a)
            _load_blocks(e, tile, step, variant.dtype, batch)
        tiles.store(e, tile, variant, c)
    return e.compile()


def _load_blocks(
    e: Emitter, tile: tiles.TileSlice, step: tiles.KStep, dtype: str, batch: Value
) -> None:
    """Copy a tile of B into `b_tile`. It is a whole number of blocks, except at B's edges."""
    with (
        e.loop(tile.columns, step=BLOCK_COLUMNS) as column,
        e.loop(step.depth, step=BLOCK_TERMS) as term,
    ):
        panel = e.index(e.index(batch, e["packed_n"], e.add(tile.left, column)), e["packed_k"])
        source = e.advance(e["b"], e.index(e.add(step.front, term), BLOCK_COLUMNS, panel), dtype)
        target = e.advance(e["b_tile"], e.index(term, e["tile_n"], column))
        columns = e.minimum(BLOCK_COLUMNS, e.sub(tile.columns, column))
        terms = e.minimum(BLOCK_TERMS, e.sub(step.depth, term))
        e.call(transpose(dtype), source, BLOCK_TERMS, target, e["tile_n"], columns, terms)


def launch_for(gemm: GemmPreshuffle, config: Config) -> CpuLaunch:
    depth, width = packed_sizes(gemm.k, gemm.n)
    return gemm_launch(_kernel(gemm.variant), gemm, config, {"packed_k": depth, "packed_n": width})
