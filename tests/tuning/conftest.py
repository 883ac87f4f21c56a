"""Lets the decorator's tests run in Triton's interpreter, with or without a pretended GPU."""

import math
from types import SimpleNamespace

import pytest

from tilewright.core.status import Status
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.tuning import settings


@pytest.fixture
def warnings_given(monkeypatch, tmp_path):
    """Gives a test its own folder, cache and settings, and the list of the warnings logged."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(settings.CACHE, str(tmp_path / "cache"))
    for name in (settings.TIMING, settings.POLICY, settings.SYNC_RANKS):
        monkeypatch.delenv(name, raising=False)
    given = []
    monkeypatch.setattr(settings, "_warned", set())
    monkeypatch.setattr(settings, "log", SimpleNamespace(warning=given.append))
    return given


@pytest.fixture
def patch(monkeypatch):
    """Gives `tilewright.patch`, and undoes it after the test."""
    from triton.runtime import Autotuner

    from tilewright.tuning import autotuner, patching

    for name in autotuner.OVERRIDES:
        monkeypatch.setattr(Autotuner, name, vars(Autotuner).get(name), raising=False)
    monkeypatch.setattr(Autotuner, "__init_subclass__", classmethod(lambda _: None))
    return patching.patch


@pytest.fixture
def gpu(monkeypatch, warnings_given):
    """Pretends that the interpreter is an H100, whose times are `gpu.cost(arguments)`."""
    import triton

    from tilewright.gpu_runner import torch_timing
    from tilewright.gpu_runner.timing import Outcome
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
