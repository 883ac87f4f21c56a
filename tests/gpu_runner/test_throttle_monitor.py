"""The monitor that detects a busy device, on scripted readings."""

import datetime as dt
import json
from types import SimpleNamespace

import pytest

from tests.gpu_runner.cases import outcome_of, tiled
from tilewright.gpu_runner import throttle_monitor
from tilewright.gpu_runner.backends.cpu import CpuBackend
from tilewright.gpu_runner.kernel import Skipped, finished
from tilewright.gpu_runner.timing import Trial, time_trials


class Device:
    def __init__(self, history_file, time_us):
        self.time_us, self.spikes = time_us, []
        self.monitor = throttle_monitor.ThrottleMonitor(self._read, 1.1, history_file)

    def _read(self):
        if self.time_us is None:
            raise Skipped("no memory")
        return self.spikes.pop() if self.spikes else self.time_us

    def verdict_at(self, time_us):
        self.time_us = time_us
        return self.monitor.is_disturbed()


@pytest.fixture
def device(tmp_path, monkeypatch):
    monkeypatch.setattr(throttle_monitor, "_INTERVAL_S", 0)
    monkeypatch.setattr(throttle_monitor, "_MAX_TIME_SHARE", float("inf"))
    return lambda time_us=100: Device(tmp_path / "reference.json", time_us)


def test_the_start_and_end_of_a_slow_period_are_detected(device):
    gpu = device()
    verdicts = [gpu.verdict_at(time_us) for time_us in (100, 105, 130, 130, 101, None)]
    assert verdicts == [False, False, True, True, False, None]


def test_one_slow_reading_is_ignored(device):
    gpu = device()
    gpu.verdict_at(100)
    gpu.spikes = [500]
    assert gpu.verdict_at(100) is False


def test_a_device_that_is_busy_from_the_start_is_known_from_earlier_runs(device):
    assert device().verdict_at(100) is False
    assert [device().verdict_at(150) for _ in range(3)] == [True] * 3


def test_a_lasting_change_becomes_the_norm(device, tmp_path):
    days = [str(dt.date.today() - dt.timedelta(ago)) for ago in range(6, 0, -1)]
    for slow_days, verdict in ((2, True), (3, False)):
        readings = [100] * (6 - slow_days) + [150] * slow_days
        document = {**throttle_monitor._HEADER, "days": dict(zip(days, readings, strict=True))}
        (tmp_path / "reference.json").write_text(json.dumps(document))
        assert device().verdict_at(150) is verdict


@pytest.mark.parametrize("text", ["", "[]", '{"days": 1}', "{"])
def test_a_damaged_history_counts_as_empty(device, tmp_path, text):
    (tmp_path / "reference.json").write_text(text)
    assert device().verdict_at(150) is False


def test_rows_on_either_side_of_a_slow_reading_are_marked(monkeypatch):
    backend = CpuBackend()
    verdicts = iter([False, False, False, True, True, False, False, False])
    monkeypatch.setattr(backend.monitor, "is_disturbed", lambda: next(verdicts))
    keys = (f"gemm:fp32:rcr:{m}x16x16" for m in range(1, 5))
    outcomes = [outcome_of(backend, tiled(key, "cpu")) for key in keys]
    assert [outcome.disturbed for outcome in outcomes] == [False, True, True, False]


def test_rows_that_take_turns_are_marked_by_a_slow_reading_between_their_ends(device):
    gpu = device()

    def prepare(position):
        gpu.time_us = 150 if position == 1 else 100
        return Trial(lambda: finished((10.0, 0.0)), lambda launches: finished(10.0))

    updates = time_trials("abc", prepare, monitor=gpu.monitor, depth=3)
    assert [each.outcome.disturbed for each in updates if each.outcome] == [True, True, False]


def test_waiting_for_queued_samples_does_not_put_off_the_next_reading(monkeypatch):
    backend, gpu = CpuBackend(), SimpleNamespace(now=0.0, queued_s=0.0, readings=0)

    def synchronize():
        gpu.now, gpu.queued_s = gpu.now + gpu.queued_s, 0.0

    def queue_sample(kernel, operands):
        gpu.queued_s, gpu.readings = gpu.queued_s + 0.003, gpu.readings + 1
        return lambda: synchronize() or 100.0

    monkeypatch.setattr(throttle_monitor, "time", SimpleNamespace(monotonic=lambda: gpu.now))
    monkeypatch.setattr(backend.memory._raw, "synchronize", synchronize)
    backend.queue_sample = queue_sample
    backend.monitor.is_disturbed()
    gpu.readings = 0
    for _ in range(10):
        gpu.now, gpu.queued_s = gpu.now + 0.25, 0.5
        backend.monitor.is_disturbed()
    assert gpu.readings == 10
