"""Kernels that go wrong on purpose."""

import ctypes
import os
import signal
import time
from dataclasses import replace

from gpu_runner.backends.cpu import CpuBackend


def spoiling(prepare, element, value):
    """Like `prepare`, but each kernel then overwrites one fp32 element of its output."""

    def spoiled(instance):
        kernel = prepare(instance)

        def launch(addresses):
            kernel.launch(addresses)
            output = addresses.get("c") or addresses["x"]
            ctypes.c_float.from_address(output + 4 * element).value = value

        return replace(kernel, launch=launch)

    return spoiled


def _raise(addresses):
    raise ValueError("a bug")


# What a launch does instead of its work, by the instance's split.
CRASHES, HANGS, RAISES, WRITES_NOTHING = 2, 3, 4, 5
_FAULTS = {
    CRASHES: lambda addresses: os.kill(os.getpid(), signal.SIGKILL),
    HANGS: lambda addresses: time.sleep(3600),
    RAISES: _raise,
    WRITES_NOTHING: lambda addresses: None,
}


class FaultyBackend(CpuBackend):
    def __init__(self, name):
        super().__init__()

    def prepare(self, instance):
        kernel = super().prepare(instance)
        return replace(kernel, launch=_FAULTS.get(instance.config.split_k, kernel.launch))
