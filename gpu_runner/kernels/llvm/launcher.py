"""Runs a split-K kernel on several threads, which take tasks from one counter."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.core.families import ceil_div
from tilewright.core.instances import TILE_AXES, Config
from tilewright.gpu_runner.kernel import Addresses, Kernel
from tilewright.gpu_runner.kernels.llvm.emitter import JitFunction
from tilewright.gpu_runner.kernels.llvm.routines import REDUCE_BLOCK, sum_slices

# Every kernel's first parameters. The three tiles are the thread's own, in fp32.
COMMON_PARAMETERS = (
    "counter",
    "a_tile",
    "b_tile",
    "c_tile",
    *TILE_AXES,
    "split_k",
    "tiles",
    "count",
)

_BLOCKS_PER_THREAD = 32  # of the reduction; fewer take less time than waking a thread


class CpuLaunch(NamedTuple):
    """A kernel whose parameters are `COMMON_PARAMETERS`, then those of `sizes`, then tensors by name."""

    function: JitFunction
    sizes: Mapping[str, int]
    config: Config
    out_dtype: str
    tiles: int  # of C
    elements: int  # of C


@cache
def _scratch(thread: int, role: str, elements: int) -> NDArray[np.float32]:
    return np.zeros(elements, np.float32)


class CpuLauncher:
    def __init__(self, count: int) -> None:
        self._count, self._pool = count, ThreadPoolExecutor(count)

    def prepare(self, recipe: CpuLaunch) -> Kernel:
        function, sizes, config, out_dtype, tiles, count = recipe
        split_k, (tile_m, tile_n, tile_k) = config.split_k, config.tile
        areas = {"a": tile_m * tile_k, "b": tile_k * tile_n, "c": tile_m * tile_n}
        own = function.parameters[len(COMMON_PARAMETERS) :]
        shared = (*config.tile, split_k, tiles, count, *(sizes[name] for name in own[: len(sizes)]))
        tensors = own[len(sizes) :]
        multipliers = [
            (*(_scratch(thread, *area).ctypes.data for area in areas.items()), *shared)
            for thread in range(min(self._count, tiles * split_k))
        ]
        reducers = min(self._count, ceil_div(count, REDUCE_BLOCK * _BLOCKS_PER_THREAD))
        reduce = sum_slices(out_dtype).call if split_k > 1 else None

        def launch(addresses: Addresses) -> None:
            pointers = [addresses[name] for name in tensors]
            self._together(function.call, [(*each, *pointers) for each in multipliers])
            if reduce:
                arguments = (addresses["workspace"], addresses["c"], count, split_k)
                self._together(reduce, [arguments] * reducers)

        return Kernel(launch, 1, 4 * split_k * count if reduce else 0)

    def _together(self, call: Callable[..., None], arguments: Sequence[tuple[int, ...]]) -> None:
        """Call on one thread for each tuple, the first on this one, and wait for all."""
        counter = ctypes.c_int64()
        address = ctypes.addressof(counter)
        others = [self._pool.submit(call, address, *each) for each in arguments[1:]]
        call(address, *arguments[0])
        for other in others:
            other.result()
