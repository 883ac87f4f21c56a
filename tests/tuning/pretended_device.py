"""Stands in for a GPU: Triton's interpreter, with made-up times."""

import math
from types import SimpleNamespace

from tilewright.core.status import Status
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner import torch_timing
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.timing import Outcome


def made_up_us(n, block):
    """The best BLOCK is a quarter of n."""
    return n * (1 + 0.3 * abs(math.log2(4 * block / n)))


def _time(_harness, call, _launches):
    config, (x,) = call.launch.args
    return made_up_us(len(x), config.axes["BLOCK"])


def identities(_backend):
    return ["pretended"]


class Backend:
    """The back end of the timing process that `tilewright.tune` starts."""

    monitor = None
    device = DeviceInfo("cuda", "NVIDIA H100 80GB HBM3", "sm_90", 132, 80 << 30, "13.0", "", {})

    def __init__(self, _name):
        torch_timing._CallHarness._time = _time

    def start(self):
        pass


def pretend_gpu(monkeypatch):
    """Have the decorator take the interpreter for an H100. Its times are `gpu.cost(arguments)`."""
    import triton

    from tilewright.tuning import device, trials

    def cost(arguments):
        """The best BLOCK is a quarter of n, and four warps are best."""
        misfit = abs(math.log2(4 * arguments["BLOCK"] / arguments["n"]))
        return arguments["n"] * (1 + 0.2 * misfit + 0.05 * abs(arguments["num_warps"] - 4))

    def time_calls(calls, _best_us):
        timed = [call.launch.func.__self__._hook_arguments(*call.launch.args) for call in calls]
        gpu.timed += timed
        return [
            Outcome(Status.OK, samples_us=(gpu.cost(arguments),), programs=call.programs)
            for call, arguments in zip(calls, timed, strict=True)
        ]

    def current_gpu(_):
        info = DeviceInfo("cuda", "NVIDIA H100", "sm_90", 132, 80 << 30, "13.0", "triton", {})
        return device.Gpu(info, gpu.target)

    gpu = SimpleNamespace(cost=cost, timed=[], target=BUILT_IN_TARGETS["h100"])
    monkeypatch.setattr(triton.runtime.driver, "_active", SimpleNamespace(get_benchmarker=None))
    monkeypatch.setattr(device, "current_gpu", current_gpu)
    monkeypatch.setattr(torch_timing, "time_calls", time_calls)
    monkeypatch.setattr(trials.Trials, "_missing_builds", lambda *_: set())
    return gpu
