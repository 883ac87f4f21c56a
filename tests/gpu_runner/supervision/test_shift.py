"""Whom a fault is blamed on, and when an outcome is saved. No process is needed."""

import threading

import pytest

from tests.gpu_runner.cases import tiled
from tilewright.core.errors import TilewrightError
from tilewright.core.status import Status
from tilewright.gpu_runner.processes.child import ChildDied
from tilewright.gpu_runner.supervision.device_process import DeviceUnusable
from tilewright.gpu_runner.supervision.device_session import DeviceSession, PendingOutcomes
from tilewright.gpu_runner.timing import Outcome, TimingUpdate

INSTANCES = [tiled("gemm:fp16:rcr:19x37x9000", "cpu", split_k) for split_k in range(1, 101)]
TIMED = Outcome(Status.OK, None, (1.0,))
WRONG = Outcome.failure(Status.WRONG, "garbage")


class Scripted:
    """A station on which `fate(launches so far, instance)` is an outcome, or None for a crash."""

    def __init__(self, fate, starts=lambda launches: True):
        self.fate, self.starts, self.launches = fate, starts, 0

    def close(self): ...

    def start(self, glance):
        if not self.starts(self.launches):
            raise DeviceUnusable("No GPU.")

    def reports(self, group, timeout_s, glance):
        for position, instance in enumerate(group):
            yield TimingUpdate(position)
            self.launches += 1
            if not (outcome := self.fate(self.launches, instance)):
                raise ChildDied("boom")
            yield TimingUpdate(position, outcome)


def work(station, saved, instances=INSTANCES, proven=None):
    ledger = PendingOutcomes(lambda instance, outcome: saved.append(outcome.status), proven)
    groups = [instances[at : at + 10] for at in range(0, len(instances), 10)]
    DeviceSession(station, ledger, 1, threading.Event()).work(groups)


@pytest.mark.parametrize("afterwards", [None, WRONG], ids=["crashes", "garbage"])
@pytest.mark.parametrize("good", [7, 99])
def test_a_device_that_dies_leaves_no_failures(afterwards, good):
    station, saved = Scripted(lambda count, _: TIMED if count <= good else afterwards), []
    with pytest.raises(TilewrightError, match=r"stopped working.*worked before now fails"):
        work(station, saved)
    assert saved == [Status.OK] * good
    assert station.launches <= good + 15


def test_a_device_that_does_not_restart_leaves_no_failures():
    station, saved = Scripted(lambda count, _: None, starts=lambda count: count == 0), []
    with pytest.raises(TilewrightError, match=r"stopped working\. No GPU.*first to fail.*boom"):
        work(station, saved, INSTANCES[:1])
    assert not saved


def test_many_bad_instances_in_a_row_do_not_condemn_a_device():
    saved = []
    work(Scripted(lambda _, instance: TIMED if instance is INSTANCES[0] else None), saved)
    assert saved == [Status.OK] + [Status.CRASHED] * 99


def test_one_lapse_of_a_racy_kernel_does_not_condemn_a_device():
    saved = []
    work(Scripted(lambda count, _: WRONG if count in (2, 3) else TIMED), saved, INSTANCES[:2])
    assert saved == [Status.OK, Status.WRONG]


def test_a_run_in_which_everything_crashes_stops_early():
    station, saved = Scripted(lambda *_: None), []
    with pytest.raises(TilewrightError, match="timed nothing, and 20 instances"):
        work(station, saved)
    assert (saved, station.launches) == ([], 20)


def test_a_bad_problem_that_comes_first_costs_only_itself():
    bad, saved = INSTANCES[:30], []
    station = Scripted(lambda _, instance: None if instance in bad else TIMED)
    ledger = PendingOutcomes(lambda instance, outcome: saved.append(outcome.status), None)
    DeviceSession(station, ledger, 1, threading.Event()).work([bad, INSTANCES[30:]])
    assert (saved.count(Status.CRASHED), saved.count(Status.OK)) == (30, 70)


@pytest.mark.parametrize(("fate", "count", "status"), [(None, 3, "crashed"), (WRONG, 100, "wrong")])
def test_failures_of_a_family_that_never_worked_are_kept(fate, count, status):
    saved = []
    work(Scripted(lambda *_: fate), saved, INSTANCES[:count])
    assert saved == [status] * count


def test_a_provisional_timing_waits_for_its_revision_but_not_for_ever():
    saved, revised = [], Outcome(Status.OK, None, (1.0, 2.0))
    ledger = PendingOutcomes(lambda *pair: saved.append(pair), None)
    first, second, third = INSTANCES[:3]
    ledger.enter(first, TIMED, provisional=True)
    ledger.enter(second, TIMED, provisional=True)
    ledger.enter(third, TIMED)
    ledger.save_overdue()
    assert saved == [(third, TIMED)]
    ledger.enter(first, revised)
    ledger.save_overdue(age_s=0)
    ledger.enter(second, revised)
    assert saved[1:] == [(first, revised), (second, TIMED)]
