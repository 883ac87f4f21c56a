"""Calls a function without launching its Triton kernels. It runs in an inspector process."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
import triton
from torch.overrides import TorchFunctionMode
from triton.runtime.cache import triton_key

from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.gpu_runner.autotuned.builds import KernelBuild, recording_builds
from tilewright.gpu_runner.autotuned.function import FunctionLoader
from tilewright.gpu_runner.autotuned.harness import errors_as, make_inputs, release_memory
from tilewright.gpu_runner.autotuned.operands import PoisonedAllocations
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.kernels.compiler import triton_target
from tilewright.gpu_runner.torch_timing import device_info

_ANY_ARCH = "sm_90"  # with no GPU, where only the kernels' names and arguments are wanted
_MAX_RANDOM_ELEMENTS = 1 << 22
_RANDOM = {torch.rand: torch.empty, torch.randn: torch.empty}


def prepare_process() -> None:
    # On a GPU, a backward pass would otherwise launch from another thread, past `recording_builds`.
    torch.autograd.set_multithreading_enabled(False)
    if not torch.cuda.is_available():
        _HostTensors().__enter__()
    if not triton.knobs.runtime.interpret:
        triton_key()


@contextmanager
def dry_run(arch: str | None = None) -> Iterator[list[KernelBuild]]:
    """Launch no Triton kernel in the block, and list its builds for `arch`, or for this GPU."""
    drivers = triton.runtime.driver
    is_foreign = not torch.cuda.is_available() or arch not in (None, device_info().arch)
    real_driver = drivers._active
    if is_foreign and not triton.knobs.runtime.interpret:
        drivers.set_active(_AbsentGpu(arch or _ANY_ARCH))
    try:
        # Integers that a kernel would have written may be used as indices.
        with recording_builds() as builds, PoisonedAllocations(floats=False):
            yield builds
    finally:
        if is_foreign:
            drivers.set_active(real_driver)


def list_builds(
    load: FunctionLoader, problem: Problem, configs: Sequence[Config], arch: str
) -> list[list[KernelBuild]]:
    """Return each config's builds. Errors are left for the timing, which meets and stores them."""
    function, found = load(), []
    try:
        inputs = make_inputs(lambda: function.inputs(problem))
    except CannotRun:
        return [[] for _ in configs]
    for config in configs:
        with dry_run(arch) as builds, suppress(CannotRun), errors_as(CannotRun, "it"):
            function.launch(config, *inputs)
        found.append(builds)
    del inputs
    release_memory()
    return found


class _AbsentGpu(NamedTuple):
    """All that Triton asks of its driver when it only compiles."""

    arch: str

    def get_current_device(self) -> str:
        return self.arch  # Triton keeps one compiler for each device

    def get_current_stream(self, _device: object) -> int:
        return 0

    def get_current_target(self) -> Any:
        return triton_target(self.arch)


class _HostTensors(TorchFunctionMode):  # type: ignore[misc]
    """Puts in the host's memory the tensors that are asked for on a GPU.

    Unless kernels are interpreted, nothing reads a large random tensor, so it is left unfilled.
    """

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = {name: _on_host(value) for name, value in (kwargs or {}).items()}
        if function == torch.Tensor.is_cuda.__get__:
            return True
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.to:
            args = [_on_host(value) for value in args]
        if function in _RANDOM and not triton.knobs.runtime.interpret:
            options = {name: value for name, value in kwargs.items() if name != "generator"}
            if (unfilled := _RANDOM[function](*args, **options)).numel() > _MAX_RANDOM_ELEMENTS:
                return unfilled
        return function(*args, **kwargs)


def _on_host(value: Any) -> Any:
    is_gpu = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return "cpu" if is_gpu else value
