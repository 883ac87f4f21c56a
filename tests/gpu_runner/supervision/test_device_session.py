"""Tests what a fault is blamed on, and when an outcome is saved. No process is started."""

import itertools
import threading

import pytest

from tests.gpu_runner.cases import tiled
from tilewright.core.errors import TilewrightError
from tilewright.core.status import Status
from tilewright.gpu_runner.kernel import finished, require_close
from tilewright.gpu_runner.processes.child import ChildDied
from tilewright.gpu_runner.supervision.device_process import DeviceUnusable
from tilewright.gpu_runner.supervision.device_session import DeviceSession, PendingOutcomes
from tilewright.gpu_runner.timing import Outcome, TimingUpdate, Trial, time_trials

INSTANCES = [tiled("gemm:fp16:rcr:19x37x9000", "cpu", split_k) for split_k in range(1, 101)]
TIMED = Outcome(Status.OK, None, (1.0,))
WRONG = Outcome.failure(Status.WRONG, "garbage")


class ScriptedProcess:
    """A device where `outcome_of(launches so far, instance)` is an outcome, or None to crash."""

    def __init__(self, outcome_of, starts=lambda launches: True):
        self.outcome_of, self.starts, self.launches = outcome_of, starts, 0

    def close(self): ...

    def start(self, on_poll):
        if not self.starts(self.launches):
            raise DeviceUnusable("No GPU.")

    def time_group(self, group, timeout_s, on_poll):
        for position, instance in enumerate(group):
            yield TimingUpdate(position)
            self.launches += 1
            if not (outcome := self.outcome_of(self.launches, instance)):
                raise ChildDied("boom")
            yield TimingUpdate(position, outcome)


class OverlappingProcess(ScriptedProcess):
    """It starts four instances at a time, so a crash does not say which of them caused it."""

    def time_group(self, group, timeout_s, on_poll):
        for first in range(0, len(group), 4):
            started = dict(enumerate(group[first : first + 4], first))
            yield from (TimingUpdate(position, takes_turns=True) for position in started)
            self.launches += len(started)
            outcomes = {at: self.outcome_of(self.launches, each) for at, each in started.items()}
            if not all(outcomes.values()):
                raise ChildDied("boom")
            for pair in outcomes.items():
                yield TimingUpdate(*pair, provisional=True, takes_turns=True)


def run_session(process, saved, instances=INSTANCES, last_good=None):
    pending = PendingOutcomes(lambda instance, outcome: saved.append(outcome.status), last_good)
    groups = [instances[start : start + 10] for start in range(0, len(instances), 10)]
    DeviceSession(process, pending, 1, threading.Event()).run(groups)


@pytest.mark.parametrize("afterwards", [None, WRONG], ids=["crashes", "garbage"])
@pytest.mark.parametrize("good", [7, 99])
def test_a_device_that_dies_leaves_no_failures(afterwards, good):
    process, saved = ScriptedProcess(lambda count, _: TIMED if count <= good else afterwards), []
    with pytest.raises(TilewrightError, match=r"stopped working.*worked before now fails"):
        run_session(process, saved)
    assert saved == [Status.OK] * good
    assert process.launches <= good + 15


def test_a_device_that_does_not_restart_leaves_no_failures():
    process, saved = ScriptedProcess(lambda count, _: None, starts=lambda count: count == 0), []
    with pytest.raises(TilewrightError, match=r"stopped working\. No GPU.*first to fail.*boom"):
        run_session(process, saved, INSTANCES[:1])
    assert not saved


def test_many_bad_instances_in_a_row_do_not_stop_the_run():
    saved = []
    run_session(
        ScriptedProcess(lambda _, instance: TIMED if instance is INSTANCES[0] else None), saved
    )
    assert saved == [Status.OK] + [Status.CRASHED] * 99


def test_one_failure_of_a_racy_kernel_does_not_stop_the_run():
    saved = []
    run_session(
        ScriptedProcess(lambda count, _: WRONG if count in (2, 3) else TIMED), saved, INSTANCES[:2]
    )
    assert saved == [Status.OK, Status.WRONG]


def test_a_run_in_which_everything_crashes_stops_early():
    process, saved = ScriptedProcess(lambda *_: None), []
    with pytest.raises(TilewrightError, match="timed nothing, and 20 instances"):
        run_session(process, saved)
    assert (saved, process.launches) == ([], 20)


def test_a_bad_problem_that_comes_first_costs_only_itself():
    bad, saved = INSTANCES[:30], []
    process = ScriptedProcess(lambda _, instance: None if instance in bad else TIMED)
    pending = PendingOutcomes(lambda instance, outcome: saved.append(outcome.status), None)
    DeviceSession(process, pending, 1, threading.Event()).run([bad, INSTANCES[30:]])
    assert (saved.count(Status.CRASHED), saved.count(Status.OK)) == (30, 70)


@pytest.mark.parametrize(
    ("outcome_of", "count", "status"), [(None, 3, "crashed"), (WRONG, 100, "wrong")]
)
def test_failures_of_a_family_that_never_worked_are_kept(outcome_of, count, status):
    saved = []
    run_session(ScriptedProcess(lambda *_: outcome_of), saved, INSTANCES[:count])
    assert saved == [status] * count


def test_a_crash_among_overlapping_instances_is_blamed_only_on_its_cause():
    bad, saved = [INSTANCES[index] for index in (0, 6, 7, 19)], []
    process = OverlappingProcess(lambda _, instance: None if instance in bad else TIMED)
    pending = PendingOutcomes(lambda instance, outcome: saved.append((instance, outcome)), None)
    DeviceSession(process, pending, 1, threading.Event()).run([INSTANCES[:10], INSTANCES[10:20]])
    assert len(saved) == len(dict(saved)) == 20
    assert [instance for instance, outcome in saved if outcome.status is Status.CRASHED] == bad


@pytest.mark.parametrize("crashes_in_vote", [True, False])
def test_a_crash_does_not_leave_the_other_voters_to_judge_themselves(crashes_in_vote):
    class Process(ScriptedProcess):
        def time_group(self, group, timeout_s, on_poll):
            for position, voter in enumerate(group):  # as a function without a reference does
                yield TimingUpdate(position)
                if crashes_in_vote and voter == crashing:
                    raise ChildDied("boom")
            self.outcome_of = lambda _, each: (
                None if each == crashing else WRONG if each == wrong and group[1:] else TIMED
            )
            yield from super().time_group(group, timeout_s, on_poll)

    crashing, wrong = INSTANCES[1], INSTANCES[0 if crashes_in_vote else 2]
    saved = []
    run_session(Process(None), saved, INSTANCES[:5])
    assert sorted(saved) == ["crashed", "ok", "ok", "ok", "wrong"]


def test_a_device_that_dies_among_overlapping_instances_leaves_no_failures():
    process, saved = OverlappingProcess(lambda count, _: TIMED if count <= 8 else None), []
    with pytest.raises(TilewrightError, match="stopped working"):
        run_session(process, saved)
    assert saved == [Status.OK] * 8


@pytest.mark.parametrize("good", [4, 15, 99])
def test_an_instance_checked_before_a_device_went_wrong_confirms_no_later_failure(good):
    class Process(ScriptedProcess):
        def check(self):
            self.launches += 1
            error = float(self.launches > good)
            return lambda: (10.0, require_close(error, tolerance=0.5))

        def time_group(self, group, timeout_s, on_poll):
            trial = Trial(self.check, lambda launches: finished(10.0))
            return time_trials(["family"] * len(group), lambda _: trial, depth=8)

    saved = []
    with pytest.raises(TilewrightError, match="stopped working"):
        run_session(Process(None), saved, last_good=INSTANCES[0])
    assert saved == [Status.OK] * good


def test_a_crash_in_setting_up_a_problem_costs_no_other_problem_of_its_group():
    class Process(ScriptedProcess):
        def time_group(self, group, timeout_s, on_poll):
            good = list(itertools.takewhile(lambda instance: instance not in bad, group))
            yield from super().time_group(good, timeout_s, on_poll)
            if len(good) < len(group):
                raise ChildDied("boom")

    bad, saved = [tiled("gemm:fp16:rcr:8x8x9000", "cpu", split_k) for split_k in (1, 2)], []
    run_session(Process(lambda *_: TIMED), saved, [*INSTANCES[:2], *bad, *INSTANCES[2:4]])
    assert saved == ["ok", "ok", "crashed", "crashed", "ok", "ok"]


def test_a_provisional_timing_waits_for_its_revision_but_not_for_ever():
    saved, revised = [], Outcome(Status.OK, None, (1.0, 2.0))
    pending = PendingOutcomes(lambda *pair: saved.append(pair), None)
    first, second, third = INSTANCES[:3]
    pending.add(first, TIMED, provisional=True)
    pending.add(second, TIMED, provisional=True)
    pending.add(third, TIMED)
    pending.save_overdue()
    assert saved == [(third, TIMED)]
    pending.add(first, revised)
    pending.save_overdue(age_s=0)
    pending.add(second, revised)
    assert saved[1:] == [(first, revised), (second, TIMED)]
