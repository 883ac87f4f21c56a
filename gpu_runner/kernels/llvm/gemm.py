"""Tiled split-K GEMM with row-major C."""

from collections.abc import Mapping
from functools import cache

from tilewright.core.families import tile_count
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import Gemm
from tilewright.gpu_runner.kernels.llvm import tiles
from tilewright.gpu_runner.kernels.llvm.emitter import Emitter, JitFunction, Value
from tilewright.gpu_runner.kernels.llvm.launcher import CpuLaunch


@cache
def _kernel(variant: Variant) -> JitFunction:
    e = tiles.begin(variant, "mnk")
    with tiles.each_tile(e) as (batch, tile):
        a, b, c = origins(e, batch)
        with tiles.each_step(e, tile, variant) as step:
            tiles.load_a(e, tile, step, variant, a)
            tiles.load_b(e, tile, step, variant, b)
        tiles.store(e, tile, variant, c)
    return e.compile()


def launch_for(gemm: Gemm, config: Config) -> CpuLaunch:
    return gemm_launch(_kernel(gemm.variant), gemm, config, {})


def origins(e: Emitter, batch: Value) -> list[Value]:
    """Return where a batch entry starts in dense A, B and C."""
    return [e.index(batch, e.index(e[rows], e[columns])) for rows, columns in ("mk", "kn", "mn")]


def gemm_launch(
    kernel: JitFunction, problem: Problem, config: Config, sizes: Mapping[str, int]
) -> CpuLaunch:
    """Describe the launch of a kernel that takes the problem's m, n and k, and `sizes`."""
    m, n, k, batch = problem.shape
    count, out_dtype = tile_count(problem.shape, config), problem.variant.out_dtype
    return CpuLaunch(
        kernel, {"m": m, "n": n, "k": k, **sizes}, config, out_dtype, count, batch * m * n
    )
