"""Runs the CPU GEMM on several threads, which take tasks from one counter."""

import ctypes
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

import numpy as np

from gpu_runner.backends.base import Addresses, Kernel
from gpu_runner.kernels.gemm import workspace_bytes
from gpu_runner.kernels.llvm.gemm import REDUCE_BLOCK, compiled
from workloads.families.base import ceil_div, tile_count
from workloads.instances import Config
from workloads.ops.gemm import Gemm

_BLOCKS_PER_THREAD = 32  # of the reduction; fewer take less time than waking a thread


def prepare_gemm(gemm: Gemm, config: Config, pool: Executor, threads: int) -> Kernel:
    functions = compiled(gemm.dtype, gemm.layout)
    tile_m, tile_n, tile_k = config.tile
    split_k, count = config.split_k, gemm.batch * gemm.m * gemm.n
    multipliers = min(threads, tile_count(gemm.shape, config) * split_k)
    reducers = min(threads, ceil_div(count, REDUCE_BLOCK * _BLOCKS_PER_THREAD))
    sizes = (tile_m * tile_k, tile_k * tile_n, tile_m * tile_n)
    scratch = [[np.zeros(size, np.float32) for size in sizes] for _ in range(multipliers)]
    owned = [([tile.ctypes.data for tile in tiles], tiles) for tiles in scratch]

    def launch(addresses: Addresses) -> None:
        a, b, c, workspace = (addresses[name] for name in ("a", "b", "c", "workspace"))
        shared = (a, b, c, workspace, *gemm.shape, tile_m, tile_n, tile_k, split_k)
        _together(pool, functions["multiply_tiles"], [(*own, *shared) for own, _ in owned])
        if split_k > 1:
            _together(pool, functions["sum_slices"], [(workspace, c, count, split_k)] * reducers)

    return Kernel(launch, 1, workspace_bytes(gemm, config))


def _together(
    pool: Executor, function: Callable[..., None], arguments: Sequence[tuple[int, ...]]
) -> None:
    """Call `function` on one thread for each tuple, the first on this one, and wait for all."""
    counter = ctypes.c_int64()
    others = [pool.submit(function, ctypes.addressof(counter), *each) for each in arguments[1:]]
    function(ctypes.addressof(counter), *arguments[0])
    for other in others:
        other.result()
