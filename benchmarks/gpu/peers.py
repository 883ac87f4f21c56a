"""Two other ways to time the runner's kernels. Neither uses its stopwatch or its pools."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

import torch
from triton.testing import do_bench

from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends import open_backend
from tilewright.gpu_runner.backends.gpu import GpuBackend

_ROTATED_BYTES = 2 << 30  # for each operand
_LONG_US, _FEWEST, _MOST, _REPEATS = 3_000, 16, 256, 9
_SPIN_CYCLES = 60_000  # for each launch that is queued behind the spin
_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def is_plain_gemm(instance: Instance) -> bool:
    return instance.problem.op == "gemm" and instance.problem.variant.dtype in _TYPES


class Peers:
    def __init__(self, target: Target) -> None:
        backend = open_backend(str(target.backend))
        assert isinstance(backend, GpuBackend)
        self._backend = backend
        torch.cuda.set_stream(torch.cuda.ExternalStream(backend.driver.stream))
        self._memory = {
            dtype: [torch.empty(_ROTATED_BYTES // 2, dtype=kind, device="cuda") for _ in "abc"]
            for dtype, kind in _TYPES.items()
        }
        for tensors in self._memory.values():
            for tensor in tensors:
                tensor.uniform_(-1, 1)

    def do_bench_rate(self, instances: Sequence[Instance]) -> float:
        """Instances a second with its defaults. Loading is not counted, and nothing is checked."""
        seconds = 0.0
        for instance in instances:
            launch = self._launcher(instance, rotating=False)
            began = time.perf_counter()
            do_bench(launch)
            seconds += time.perf_counter() - began
        return len(instances) / seconds

    def careful_us(self, instance: Instance, about_us: float) -> float:
        """The median of 9 runs of up to 256 launches, each on operands that no cache holds."""
        launch = self._launcher(instance, rotating=True)
        count = min(_MOST, max(_FEWEST, math.ceil(_LONG_US / about_us)))
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        times_us = []
        launch()
        for _ in range(_REPEATS):
            torch.cuda._sleep(_SPIN_CYCLES * (count + 10))
            start.record()
            for _ in range(count):
                launch()
            stop.record()
            stop.synchronize()
            times_us.append(1e3 * start.elapsed_time(stop) / count)
        return float(statistics.median(times_us))

    def _launcher(self, instance: Instance, rotating: bool) -> Callable[[], None]:
        kernel, (m, n, k, batch) = self._backend.prepare(instance), instance.problem.shape
        starts = [each.data_ptr() for each in self._memory[instance.problem.variant.dtype]]
        sizes = [-(-2 * batch * elements // 256) * 256 for elements in (m * k, k * n, m * n)]
        assert max(sizes) <= _ROTATED_BYTES
        workspace = torch.empty(kernel.workspace_bytes + 256, dtype=torch.uint8, device="cuda")
        turn = 0

        def launch() -> None:
            nonlocal turn
            turn += rotating
            places = zip("abc", starts, sizes, strict=True)
            addresses = {x: at + turn % (_ROTATED_BYTES // size) * size for x, at, size in places}
            kernel.launch({**addresses, "workspace": workspace.data_ptr()})

        return launch
