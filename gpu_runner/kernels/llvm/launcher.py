"""Runs a split-K kernel on several threads, which take tasks from a shared counter."""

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

# The first parameters of every kernel. The three tiles are fp32 buffers private to the thread.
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

_BLOCKS_PER_THREAD = 32  # in the reduction; fewer take less time than waking a thread


class CpuLaunch(NamedTuple):
    """A kernel and its arguments: `COMMON_PARAMETERS`, then `sizes`, then the tensors by name."""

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

    def prepare(self, description: CpuLaunch) -> Kernel:
        function, sizes, config, out_dtype, tiles, count = description
        split_k, (tile_m, tile_n, tile_k) = config.split_k, config.tile
        areas = {"a": tile_m * tile_k, "b": tile_k * tile_n, "c": tile_m * tile_n}
        specific = function.parameters[len(COMMON_PARAMETERS) :]
        shared = (
            *config.tile,
            split_k,
            tiles,
            count,
            *(sizes[name] for name in specific[: len(sizes)]),
        )
        tensors = specific[len(sizes) :]
        product_arguments = [
            (*(_scratch(thread, *area).ctypes.data for area in areas.items()), *shared)
            for thread in range(min(self._count, tiles * split_k))
        ]
        reduce_threads = min(self._count, ceil_div(count, REDUCE_BLOCK * _BLOCKS_PER_THREAD))
        reduce = sum_slices(out_dtype).call if split_k > 1 else None

        def launch(addresses: Addresses) -> None:
            pointers = [addresses[name] for name in tensors]
            self._run_on_threads(
                function.call,
                [(*thread_arguments, *pointers) for thread_arguments in product_arguments],
            )
            if reduce:
                arguments = (addresses["workspace"], addresses["c"], count, split_k)
                self._run_on_threads(reduce, [arguments] * reduce_threads)

        return Kernel(launch, 1, 4 * split_k * count if reduce else 0)

    def _run_on_threads(
        self, call: Callable[..., None], arguments: Sequence[tuple[int, ...]]
    ) -> None:
        """Call once for each tuple, in parallel, and wait. The first call runs on this thread."""
        counter = ctypes.c_int64()
        address = ctypes.addressof(counter)
        futures = [
            self._pool.submit(call, address, *thread_arguments)
            for thread_arguments in arguments[1:]
        ]
        call(address, *arguments[0])
        for future in futures:
            future.result()
