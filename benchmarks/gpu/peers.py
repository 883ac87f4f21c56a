"""Times the runner's kernels in two other ways, with neither its timer nor its memory pools."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

import torch
from triton.testing import do_bench

from tilewright.core.gemm_tiles import MAX_FUSED_TILES
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends import open_backend
from tilewright.gpu_runner.backends.gpu import GpuBackend

_ROTATED_BYTES = 2 << 30  # for each operand
_SAMPLE_US, _MIN_LAUNCHES, _MAX_LAUNCHES, _REPEATS = 3_000, 16, 256, 9
_SPIN_CYCLES = 60_000  # for each launch that is queued behind the spin
_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16}


def is_plain_gemm(instance: Instance) -> bool:
    return instance.problem.op == "gemm" and instance.problem.variant.dtype in _TYPES


class IndependentTimers:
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
        """Return the instances a second of Triton's `do_bench`, excluding loading and checks."""
        seconds = 0.0
        for instance in instances:
            launch = self._launcher(instance, rotating=False)
            began = time.perf_counter()
            do_bench(launch)
            seconds += time.perf_counter() - began
        return len(instances) / seconds

    def careful_us(self, instance: Instance, estimate_us: float) -> float:
        """Return the median of 9 samples of up to 256 launches, each on uncached operands."""
        launch = self._launcher(instance, rotating=True)
        count = min(_MAX_LAUNCHES, max(_MIN_LAUNCHES, math.ceil(_SAMPLE_US / estimate_us)))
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
        starts = [tensor.data_ptr() for tensor in self._memory[instance.problem.variant.dtype]]
        sizes = [-(-2 * batch * elements // 256) * 256 for elements in (m * k, k * n, m * n)]
        assert max(sizes) <= _ROTATED_BYTES
        workspace = torch.empty(kernel.workspace_bytes + 256, dtype=torch.uint8, device="cuda")
        counters = torch.zeros(MAX_FUSED_TILES, dtype=torch.int32, device="cuda")
        slot = 0

        def launch() -> None:
            nonlocal slot
            slot += rotating
            places = zip("abc", starts, sizes, strict=True)
            addresses = {
                name: start + slot % (_ROTATED_BYTES // size) * size for name, start, size in places
            }
            addresses |= {"workspace": workspace.data_ptr(), "counters": counters.data_ptr()}
            kernel.launch(addresses)

        return launch
