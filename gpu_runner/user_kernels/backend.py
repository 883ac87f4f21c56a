"""The GPU back end as a user's kernel sees it: the same stopwatch, with its own operands."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.targets import identify_target
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.backends.gpu import GpuBackend
from tilewright.gpu_runner.checks import OutputCheck
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel, OperandSupplier
from tilewright.gpu_runner.kernels.triton.check_products import sample_output_launch
from tilewright.gpu_runner.operands.tensors import Access
from tilewright.gpu_runner.user_kernels.launcher import RecordingLauncher
from tilewright.gpu_runner.user_kernels.providers import KernelProvider
from tilewright.gpu_runner.user_kernels.reference import SampledReference


@contextmanager
def _errors_as_cannot_run() -> Iterator[None]:
    """A description that raises for one instance costs only that instance."""
    try:
        yield
    except TilewrightError as error:
        raise CannotRun(str(error)) from error


class UserKernelBackend:
    def __init__(self, kernel: KernelProvider, gpu: Backend) -> None:
        assert isinstance(gpu, GpuBackend)
        self._kernel, self._gpu = kernel, gpu
        self.device, self.memory, self.monitor = gpu.device, gpu.memory, gpu.monitor
        self._target = identify_target(gpu.device.arch, gpu.device.cu_count)
        self._launcher = RecordingLauncher(
            gpu.driver, partial(kernel.build_key, target=self._target)
        )

    def start(self) -> None:
        """The GPU's own back end has started."""

    def why_unsupported(self, instance: Instance) -> str | None:
        with _errors_as_cannot_run():
            return self._kernel.family.rejection_reason(
                instance.problem, instance.config, self._target
            )

    def reference(self, problem: Problem) -> Any:
        with _errors_as_cannot_run():
            return SampledReference(self._kernel.description, problem, self.device.arch)

    def prepare(self, instance: Instance) -> Kernel:
        with _errors_as_cannot_run():
            return self._launcher.prepare(self._kernel.record(instance, self._target))

    def prefetch(self, instance: Instance) -> None:
        """A user's code runs only in its own instance's turn, so that a fault is blamed rightly."""

    def check_bytes(self, reference: Any) -> int:
        return int(16 * reference.offsets.size + sum(t.nbytes for t in reference.tables.values()))

    def check(self, reference: Any, addresses: Addresses) -> OutputCheck:
        with _errors_as_cannot_run():
            return _SampledCheck(reference, addresses, self._gpu)

    def time(self, kernel: Kernel, draw: OperandSupplier) -> float:
        return self._gpu.time(kernel, draw)


class _SampledCheck:
    def __init__(self, reference: SampledReference, addresses: Addresses, gpu: GpuBackend) -> None:
        self._memory, self._reference = gpu.memory, reference
        self._expected = reference.expected()
        self._largest = float(np.abs(self._expected).max())
        launch = sample_output_launch(reference.out, self._expected.size)
        self._sample = gpu.launcher.prepare([launch])
        self._count = self._expected.size + launch.groups
        self._addresses = {
            **addresses,
            "offsets": self._memory.table("offsets", reference.offsets),
            "found": self._memory.buffer("found", 8 * self._count),
        }

    def write_inputs(self) -> None:
        """The random operands are the input."""

    def error(self) -> float:
        if (error := self._compared()) > self._reference.tolerance:
            # It may have written to its inputs, and the next config must not be blamed for that.
            for tensor in self._reference.tensors:
                if tensor.access is Access.READ:
                    self._memory.refill(tensor, self._addresses[tensor.name], tensor.size)
        return error

    def _compared(self) -> float:
        self._sample.launch(self._addresses)
        encoding = self._reference.out.encoding
        found = self._memory.read(self._addresses["found"], self._count, encoding)
        if not np.isfinite(found).all():
            return math.inf
        worst = float(np.abs(found[: self._expected.size] - self._expected).max())
        return worst / self._largest if self._largest else worst
