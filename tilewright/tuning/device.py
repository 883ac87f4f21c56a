"""What the decorator needs to know of the GPU, and of the other ranks, from torch."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, NamedTuple

import torch

from tilewright.core.targets import Target, target_of_device
from tilewright.gpu_runner.backends.base import DeviceInfo


class Gpu(NamedTuple):
    info: DeviceInfo
    target: Target


def is_interpreted(tuner: Any) -> bool:
    return type(inner_layers(tuner)[-1]).__name__ == "InterpretedFunction"


def inner_layers(tuner: Any) -> list[Any]:
    """Return what lies between an autotuner and its Python function, such as heuristics."""
    layers = [tuner.fn]
    while layers[-1].fn is not tuner.base_fn:
        layers.append(layers[-1].fn)
    return layers


def current_gpu(tuner: Any) -> Gpu | None:
    """Return the GPU that a launch would run on, or None if it is not NVIDIA's or AMD's."""
    if is_interpreted(tuner) or not (torch.cuda.is_initialized() or torch.cuda.is_available()):
        return None
    return _gpu(torch.cuda.current_device())


@cache
def _gpu(index: int) -> Gpu:
    from tilewright.gpu_runner.torch_timing import device_info

    info = device_info()
    return Gpu(info, target_of_device(info.name, info.arch, info.cu_count))


def is_capturing() -> bool:
    """Return whether a CUDA graph is being captured, which any wait for the device would ruin."""
    return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def wait_until_idle() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def freeing_stacks() -> AbstractContextManager[None]:
    """Give back the memory that NVIDIA's driver reserves for configs that spill."""
    if not (torch.version.cuda and torch.cuda.is_initialized()):
        return nullcontext()
    from tilewright.gpu_runner.drivers.libcuda import restoring_stack_size

    return restoring_stack_size()


def agree_with_ranks(topic: str, proposal: str) -> str:
    """Return what the first rank to reach `topic` proposed.

    This goes through the process group's store. A broadcast would hang unless every rank met the
    same sizes in the same order.
    """
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return proposal
    store = torch.distributed.distributed_c10d._get_default_store()
    return str(store.compare_set(f"tilewright/{topic}", "", proposal).decode())
