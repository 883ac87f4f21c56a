"""Tiled split-K GEMM that multiplies its tile by each D before storing it."""

from functools import cache

from tilewright.core.instances import Config
from tilewright.core.ops.base import Variant
from tilewright.core.ops.gemm import GemmMultiD
from tilewright.gpu_runner.kernels.llvm import tiles
from tilewright.gpu_runner.kernels.llvm.emitter import JitFunction
from tilewright.gpu_runner.kernels.llvm.gemm import gemm_launch, origins
from tilewright.gpu_runner.kernels.llvm.launcher import CpuLaunch
from tilewright.gpu_runner.kernels.llvm.routines import scale


@cache
def _kernel(variant: Variant) -> JitFunction:
    e = tiles.begin(variant, (*"mnk", "d_tensors"), tensors=["d"])
    with tiles.each_tile(e) as (batch, tile):
        a, b, c = origins(e, batch)
        with tiles.each_step(e, tile, variant) as step:
            tiles.load_a(e, tile, step, variant, a)
            tiles.load_b(e, tile, step, variant, b)
        # Multiplication distributes over the slices, so the reduction needs no epilogue.
        with e.loop(e["d_tensors"]) as d_index:
            offset = e.index(d_index, e["count"], tiles.corner(e, tile, c))
            operands = (
                e.advance(e["d"], offset, variant.out_dtype),
                tile.n,
                e["c_tile"],
                e["tile_n"],
            )
            e.call(scale(variant.out_dtype), *operands, tile.rows, tile.columns)
        tiles.store(e, tile, variant, c)
    return e.compile()


def launch_for(gemm: GemmMultiD, config: Config) -> CpuLaunch:
    return gemm_launch(_kernel(gemm.variant), gemm, config, {"d_tensors": gemm.d_tensors})
