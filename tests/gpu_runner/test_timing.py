"""How many samples each instance gets, on a back end whose kernels take scripted times."""

import itertools

import pytest

from tests.gpu_runner.cases import tiled
from tilewright.gpu_runner.backends.cpu import CpuBackend
from tilewright.gpu_runner.operands.memory import DeviceMemory, HostMemory, RotatingPool
from tilewright.gpu_runner.timing import time_problem


class ScriptedBackend(CpuBackend):
    """Each script is a kernel's times, starting with its checked launch. The last one repeats."""

    def __init__(self, scripts):
        super().__init__()
        self.memory = DeviceMemory(HostMemory(1 << 30), pool_bytes=1 << 16)
        self.monitor.is_disturbed = lambda: False
        self._scripts, self._times_us, self.launch_counts = iter(scripts), {}, []

    def prepare(self, instance):
        kernel, script = super().prepare(instance), next(self._scripts)
        self._times_us[kernel] = itertools.chain(script, itertools.repeat(script[-1]))
        return kernel

    def time(self, kernel, operands):
        launches = operands()
        kernel.launch(launches[0])
        self.launch_counts.append(len(launches))
        return next(self._times_us[kernel])


def _run(*scripts):
    backend = ScriptedBackend(scripts)
    instances = [tiled("gemm:fp16:rcr:8x8x512", "cpu", 1 + i) for i in range(len(scripts))]
    outcomes = {update.position: update.outcome for update in time_problem(backend, instances)}
    return [outcome.samples_us for outcome in outcomes.values()], backend.launch_counts


@pytest.mark.parametrize(
    ("script", "samples", "launch_counts"),
    [
        ([10], (10, 10), [1, 8, 8]),
        ([350], (350, 350), [1, 2, 2]),
        ([10, 10, 11, 12], (10, 11, 12), [1, 8, 8, 8]),
        ([5000, 14, 10], (10, 10), [1, 1, 8, 8]),
    ],
    ids=["short", "long", "noisy", "slow first use"],
)
def test_samples_span_several_launches_and_repeat_if_they_disagree(script, samples, launch_counts):
    assert _run(script) == ([samples], launch_counts)


def test_close_contenders_get_more_samples_and_very_slow_kernels_fewer():
    samples, _ = _run([130], [100], [110], [150], [500])
    assert list(map(len, samples)) == [2, 5, 5, 2, 1]


def test_a_pool_hands_out_every_slot_but_the_checked_one_before_it_repeats():
    pool = RotatingPool(address=4096, size=1024)
    assert pool.take(200, 2) + pool.take(200, 2) == [4352, 4608, 4864, 4352]
