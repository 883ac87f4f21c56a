"""Kernels that fail on purpose."""

import ctypes
import os
from dataclasses import replace

from tilewright.gpu_runner.backends import open_backend
from tilewright.gpu_runner.backends.cpu import CpuBackend


def spoiling(prepare, element, value):
    """Wrap `prepare`, so that each kernel then overwrites one fp32 element of its output."""

    def spoiled(instance):
        kernel = prepare(instance)

        def launch(addresses):
            kernel.launch(addresses)
            output = addresses.get("c") or addresses["x"]
            ctypes.c_float.from_address(output + 4 * element).value = value

        return replace(kernel, launch=launch)

    return spoiled


# An instance whose split is one of these fails in that way when it is launched.
ABORTS, HANGS, STRAYS, EXHAUSTS, WRITES_NOTHING = range(11, 16)
_FAULTS = {
    ABORTS: lambda addresses: os.abort(),
    HANGS: lambda addresses: ctypes.PyDLL(None).sleep(3600),  # with the GIL held
    STRAYS: lambda addresses: ctypes.memset(8, 0, 8),
    EXHAUSTS: lambda addresses: bytes(1 << 60),
    WRITES_NOTHING: lambda addresses: None,
}


class FaultyBackend(CpuBackend):
    def __init__(self, name):
        super().__init__()

    def prepare(self, instance):
        kernel = super().prepare(instance)
        return replace(kernel, launch=_FAULTS.get(instance.config.split_k, kernel.launch))


def open_straying_gpu(name):
    """Open a GPU's back end, on which an instance whose split is STRAYS writes to a bad address."""
    backend = open_backend(name)
    prepare = backend.prepare

    def straying(instance):
        kernel = prepare(instance)
        stray = {"c": 1 << 44} if instance.config.split_k == STRAYS else {}
        return replace(kernel, launch=lambda addresses: kernel.launch({**addresses, **stray}))

    backend.prepare = straying
    return backend
