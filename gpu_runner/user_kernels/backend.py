"""Adapts the GPU back end to a user's kernel: the same timer, with its operands and check."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np

from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target, target_of_device
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.backends.gpu import GpuBackend
from tilewright.gpu_runner.checks import OutputCheck
from tilewright.gpu_runner.kernel import (
    Addresses,
    CannotRun,
    Kernel,
    OperandSupplier,
    Pending,
    finished,
)
from tilewright.gpu_runner.kernels.triton.check_products import sample_output_launch
from tilewright.gpu_runner.operands.tensors import Access
from tilewright.gpu_runner.user_kernels.description import KernelDescription
from tilewright.gpu_runner.user_kernels.launcher import RecordingLauncher
from tilewright.gpu_runner.user_kernels.recording import KernelCall, LaunchRecording
from tilewright.gpu_runner.user_kernels.reference import SampledReference


class UserKernel(Protocol):
    """The part of a `KernelProvider` that the back end uses."""

    @property
    def family(self) -> Family: ...
    @property
    def description(self) -> KernelDescription: ...
    def record(self, instance: Instance, target: Target) -> LaunchRecording: ...
    def build_key(self, call: KernelCall, target: Target) -> str: ...


@contextmanager
def _errors_as_cannot_run() -> Iterator[None]:
    """Turn a description's error into a failure of one instance, so that the run goes on."""
    try:
        yield
    except TilewrightError as error:
        raise CannotRun(str(error)) from error


class UserKernelBackend:
    """A `Backend` that runs one user's kernel on a GPU back end that has already started."""

    queue_depth = 1  # a wrong kernel may overwrite the inputs of those that are queued behind it

    def __init__(self, kernel: UserKernel, gpu: Backend) -> None:
        assert isinstance(gpu, GpuBackend)
        self._kernel, self._gpu = kernel, gpu
        self.device, self.memory, self.monitor = gpu.device, gpu.memory, gpu.monitor
        self._target = target_of_device(gpu.device.name, gpu.device.arch, gpu.device.cu_count)
        self._launcher = RecordingLauncher(
            gpu.driver, partial(kernel.build_key, target=self._target)
        )

    def start(self) -> None:
        """Do nothing, since the wrapped back end has started."""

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

    def check_bytes(self, reference: Any) -> int:
        return int(16 * reference.offsets.size + sum(t.nbytes for t in reference.tables.values()))

    def check(self, reference: Any, addresses: Addresses) -> OutputCheck:
        with _errors_as_cannot_run():
            return _SampledCheck(reference, addresses, self._gpu)

    def queue_sample(self, kernel: Kernel, operands: OperandSupplier) -> Pending[float]:
        return self._gpu.queue_sample(kernel, operands)


class _SampledCheck:
    """Compares sampled elements of the output with the reference, and looks for NaN anywhere."""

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
        """Do nothing, since the random operands are the inputs."""

    def compare(self) -> Pending[float]:
        if (error := self._relative_error()) > self._reference.tolerance:
            # A wrong kernel may have overwritten its inputs, which would fail the next config too.
            for tensor in self._reference.tensors:
                if tensor.access is Access.READ:
                    self._memory.refill(tensor, self._addresses[tensor.name], tensor.size)
        return finished(error)

    def _relative_error(self) -> float:
        self._sample.launch(self._addresses)
        encoding = self._reference.out.encoding
        actual = self._memory.read(self._addresses["found"], self._count, encoding)
        if not np.isfinite(actual).all():
            return math.inf
        worst = float(np.abs(actual[: self._expected.size] - self._expected).max())
        return worst / self._largest if self._largest else worst
