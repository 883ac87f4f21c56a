"""Stands in for a GPU in the timing process: Triton's interpreter, with made-up times."""

import math

from tilewright.gpu_runner import torch_timing
from tilewright.gpu_runner.backends.base import DeviceInfo


def made_up_us(n, block):
    """The best BLOCK is a quarter of n."""
    return n * (1 + 0.3 * abs(math.log2(4 * block / n)))


def _time(_harness, call, _launches):
    config, (x,) = call.launch.args
    return made_up_us(len(x), config.axes["BLOCK"])


def identities(_backend):
    return ["pretended"]


class Backend:
    monitor = None
    device = DeviceInfo("cuda", "NVIDIA H100 80GB HBM3", "sm_90", 132, 80 << 30, "13.0", "", {})

    def __init__(self, _name):
        torch_timing._CallHarness._time = _time

    def start(self):
        pass
