"""How many samples each instance gets, on a back end whose kernels take scripted times."""

import itertools

import pytest

from tests.gpu_runner.cases import tiled
from tilewright.gpu_runner import timing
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
        ([10], (10, 10), [12, 12]),
        ([200], (200, 200), [2, 2]),
        ([10, 10, 11, 12], (10, 11, 12), [12, 12, 12]),
        ([5000, 14, 10], (10, 10), [1, 12, 12]),
    ],
    ids=["short", "long", "noisy", "slow first use"],
)
def test_a_kernel_that_may_win_gets_a_third_sample_if_two_disagree(script, samples, launch_counts):
    assert _run(script) == ([samples], [1, *launch_counts])


@pytest.mark.parametrize(
    ("script", "samples", "launch_counts"),
    [
        ([22, 20], (20,), [24]),
        ([60, 90, 60], (90, 60, 60), [10, 10, 10]),
        ([300, 500], (500,), [2]),
    ],
    ids=["agrees with its check", "preempted", "hopeless"],
)
def test_a_loser_in_a_sweep_gets_one_long_sample(monkeypatch, script, samples, launch_counts):
    monkeypatch.setattr(timing, "_MIN_SWEEP", 2)
    all_samples, all_counts = _run([10], script)
    assert (all_samples[1], all_counts[4:]) == (samples, launch_counts)


def test_close_contenders_get_more_samples():
    best, close, noisy, steady, loser = [100], [103], [110, 110, 112], [110], [150]
    samples, _ = _run(best, close, noisy, steady, loser)
    assert list(map(len, samples)) == [4, 4, 4, 2, 2]


def test_a_pool_hands_out_every_slot_but_the_checked_one_before_it_repeats():
    pool = RotatingPool(address=4096, size=1024)
    assert pool.take(200, 2) + pool.take(200, 2) == [4352, 4608, 4864, 4352]
