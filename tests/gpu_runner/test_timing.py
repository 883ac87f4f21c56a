"""How many samples each instance gets, on a back end whose kernels take scripted times."""

import itertools
import math
from ctypes import c_float

import pytest

from tests.gpu_runner.cases import tiled
from tilewright.gpu_runner import timing
from tilewright.gpu_runner.backends.cpu import CpuBackend
from tilewright.gpu_runner.kernel import finished, require_close
from tilewright.gpu_runner.operands.memory import DeviceMemory, HostMemory, RotatingPool
from tilewright.gpu_runner.problem_harness import time_problem
from tilewright.gpu_runner.timing import Trial, time_trials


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

    def queue_sample(self, kernel, operands):
        launches = operands()
        kernel.launch(launches[0])
        self.launch_counts.append(len(launches))
        return finished(next(self._times_us[kernel]))


def _run(*scripts, depth=1):
    backend = ScriptedBackend(scripts)
    backend.queue_depth = depth
    instances = [tiled("gemm:fp16:rcr:8x8x512", "cpu", 1 + i) for i in range(len(scripts))]
    outcomes = {update.position: update.outcome for update in time_problem(backend, instances)}
    return [outcome.samples_us for outcome in outcomes.values()], backend.launch_counts


@pytest.mark.parametrize(
    ("script", "samples", "launch_counts"),
    [
        ([10], (10, 10), [10, 10]),
        ([150], (150, 150), [2, 2]),
        ([10, 10, 11, 12], (10, 11, 12), [10, 10, 10]),
        ([5000, 14, 10], (10, 10), [1, 10, 10]),
        ([1005, 1000], (1000, 1005), [1]),
        ([980, 1000], (1000, 1000), [1, 1]),
    ],
    ids=["short", "long", "noisy", "slow first use", "the check counts", "the check was cached"],
)
def test_a_kernel_that_may_win_gets_a_third_sample_if_two_disagree(script, samples, launch_counts):
    assert _run(script) == ([samples], [1, *launch_counts])


@pytest.mark.parametrize(
    ("script", "samples", "launch_counts"),
    [
        ([22, 20], (20,), [16]),
        ([60, 90, 60], (90, 60, 60), [7, 7, 7]),
        ([200, 500], (500,), [2]),
    ],
    ids=["agrees with its check", "preempted", "hopeless"],
)
def test_a_loser_in_a_sweep_gets_one_long_sample(monkeypatch, script, samples, launch_counts):
    monkeypatch.setattr(timing, "_MIN_SWEEP", 2)
    all_samples, all_counts = _run([10], script)
    assert (all_samples[1], all_counts[4:]) == (samples, launch_counts)


@pytest.mark.parametrize("depth", [1, 3, 8])
@pytest.mark.parametrize(("min_sweep", "counts"), [(4, [4, 4, 4, 2]), (5, [2, 2, 4, 2])])
def test_close_contenders_get_more_samples(monkeypatch, depth, min_sweep, counts):
    monkeypatch.setattr(timing, "_MIN_SWEEP", min_sweep)
    best, close, noisy, steady = [100], [101], [104, 104, 106], [104]
    samples, _ = _run(best, close, noisy, steady, depth=depth)
    assert list(map(len, samples)) == counts
    assert [each[-1] for each in samples] == [100, 101, 106, 104]


def test_trials_take_turns_and_a_wrong_one_is_never_sampled():
    events = []

    def prepare(position):
        def queue(step, result):
            events.append(f"{step} {position}")
            return lambda: events.append(f"wait {position}") or result()

        def checked():
            return 10.0, require_close(float(position == 1), tolerance=0.5)

        events.append(f"prepare {position}")
        return Trial(lambda: queue("check", checked), lambda _: queue("sample", lambda: 10.0))

    for update in time_trials("abc", prepare, depth=2):
        events.append(f"{update.outcome.status if update.outcome else 'start'} {update.position}")
    assert ", ".join(events) == (
        "start 0, prepare 0, check 0, start 1, prepare 1, check 1, wait 0, sample 0, "
        "wait 1, wrong 1, start 2, prepare 2, check 2, wait 0, sample 0, wait 2, sample 2, "
        "wait 0, ok 0, wait 2, sample 2, wait 2, ok 2"
    )


def test_a_result_is_kept_until_it_is_taken_and_an_unwritten_one_is_nan():
    memory = DeviceMemory(HostMemory(1 << 20), pool_bytes=0)
    first, second = (
        memory.queue_result(lambda to, x=x: setattr(c_float.from_address(to), "value", x), 1)
        for x in (1, 2)
    )
    assert [*second(), *first()] == [2, 1]
    assert math.isnan(memory.queue_result(lambda to: None, 1)()[0])


def test_a_pool_hands_out_every_slot_but_the_checked_one_before_it_repeats():
    pool = RotatingPool(address=4096, size=1024)
    assert pool.take(200, 2) + pool.take(200, 2) == [4352, 4608, 4864, 4352]
