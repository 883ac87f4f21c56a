"""One device's share of a run: whom a fault is blamed on, and when the device itself is."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.status import Status
from tilewright.gpu_runner.processes.child import ChildDied, RunStopped
from tilewright.gpu_runner.supervision.device_process import DeviceProcess, DeviceUnusable
from tilewright.gpu_runner.timing import Outcome

# MERGED: Decides when an outcome may be saved. A saved one is final: a rerun skips its instance.

_PROVISIONAL_S = 5.0  # the longest that a timing waits for more samples


class PendingOutcomes:
    """One device's outcomes.

    A crash, a hang or a wrong answer may be the device's fault and not the instance's. It is
    in doubt, and is not saved, until the device has been seen to work after it.
    """

    def __init__(self, save: Callable[[Instance, Outcome], None], proven: Instance | None) -> None:
        self._save = save
        self.proven = proven  # the latest instance that worked
        self.doubts: dict[Instance, Outcome] = {}
        self._provisional: dict[Instance, tuple[float, Outcome]] = {}
        self._saved: set[Instance] = set()

    def enter(self, instance: Instance, outcome: Outcome, provisional: bool = False) -> None:
        """A later outcome of an instance replaces an earlier one, unless that is saved."""
        if outcome.status is Status.OK:
            self.proven = instance
            self.clear_doubts()
        elif instance == self.proven:  # it failed when it was timed again
            self.proven = None
        if instance in self._saved:
            return
        if provisional and outcome.status is Status.OK:
            since, _ = self._provisional.get(instance, (time.monotonic(), None))
            self._provisional[instance] = since, outcome
            return
        self._provisional.pop(instance, None)
        if self._is_doubtful(outcome.status):
            self.doubts[instance] = outcome
        else:
            self._keep(instance, outcome)

    def clear_doubts(self) -> None:
        """The device works, so the failures are the instances' own."""
        for instance in list(self.doubts):
            self._keep(instance, self.doubts.pop(instance))

    def save_overdue(self, age_s: float = _PROVISIONAL_S) -> None:
        while self._provisional:
            instance, (since, outcome) = next(iter(self._provisional.items()))
            if time.monotonic() - since < age_s:
                return
            del self._provisional[instance]
            self._keep(instance, outcome)

    def close_group(self) -> None:
        self.save_overdue(0)
        self._saved.clear()

    def _is_doubtful(self, status: Status) -> bool:
        if status is Status.WRONG:  # a new kernel that is always wrong says nothing of the device
            return self.proven is not None
        return status in (Status.CRASHED, Status.TIMED_OUT)

    def _keep(self, instance: Instance, outcome: Outcome) -> None:
        self._saved.add(instance)
        self._save(instance, outcome)


_FAILURES_BEFORE_DEVICE_TEST = (
    4  # failures in a row, after which an instance that worked is tried again
)
_MAX_INITIAL_FAULTS = 20  # faults in a row that stop a run in which nothing has worked yet
_MIN_INITIAL_GROUPS = 5  # tried before that, since the first may be the only bad problem

InstanceGroup = Sequence[Instance]


class DeviceSession:
    def __init__(
        self,
        station: DeviceProcess,
        ledger: PendingOutcomes,
        timeout_s: float,
        stop: threading.Event,
    ) -> None:
        self._station, self._ledger, self._timeout_s, self._stop = station, ledger, timeout_s, stop
        self._faults = 0  # crashes and hangs, while nothing has worked

    def work(self, groups: Iterable[InstanceGroup]) -> None:
        """Raises TilewrightError if the device dies. What it seemed to fail is then not saved."""
        put_off: list[InstanceGroup] = []
        try:
            self._start()
            for group in groups:
                put_off.append(
                    self._work_on(group, most_faults=self._faults + _FAILURES_BEFORE_DEVICE_TEST)
                )
                if len(put_off) >= _MIN_INITIAL_GROUPS:
                    self._stop_if_nothing_works()
            for group in put_off:
                self._work_on(group, most_faults=_MAX_INITIAL_FAULTS)
                self._stop_if_nothing_works()
            if self._ledger.doubts:
                self._test_device()
        finally:
            self._ledger.close_group()

    def _work_on(self, group: InstanceGroup, most_faults: int) -> InstanceGroup:
        """Returns what is left, if `most_faults` are reached while nothing has worked."""
        while group and (self._ledger.proven or self._faults < most_faults):
            group = self._time(group)
            if self._ledger.proven:
                self._faults = 0
                if len(self._ledger.doubts) >= _FAILURES_BEFORE_DEVICE_TEST:
                    self._test_device()
        return group

    def _time(self, group: InstanceGroup) -> InstanceGroup:
        """Returns what is left to time, if the child failed."""
        self._start()
        done: set[Instance] = set()
        at_risk = group  # until an instance starts, a fault is the problem's
        try:
            for report in self._station.reports(group, self._timeout_s, self._glance):
                instance = group[report.position]
                at_risk = [] if report.outcome else [instance]
                if report.outcome:
                    done.add(instance)
                    self._ledger.enter(instance, report.outcome, report.provisional)
                    self._faults += report.outcome.status is Status.CRASHED
                self._glance()
        except (ChildDied, TimeoutError) as error:
            self._faults += 1
            status = Status.TIMED_OUT if isinstance(error, TimeoutError) else Status.CRASHED
            for instance in at_risk:
                self._ledger.enter(instance, Outcome.failure(status, str(error)))
            done.update(at_risk)
            return [instance for instance in group if instance not in done]
        finally:
            self._ledger.close_group()
        return []

    def _test_device(self) -> None:
        if proven := self._ledger.proven:
            # Twice, so that a kernel with a race in it does not condemn the device.
            if self._why_it_fails(proven) and (reason := self._why_it_fails(proven)):
                raise self._died(f"An instance that worked before now fails: {reason}.")
        else:
            self._station.close()
            self._start()
        self._ledger.clear_doubts()

    def _why_it_fails(self, instance: Instance) -> str | None:
        self._start()
        try:
            reports = list(self._station.reports([instance], self._timeout_s, self._glance))
        except (ChildDied, TimeoutError) as error:
            return str(error)
        return [report.outcome for report in reports if report.outcome][-1].reason

    def _start(self) -> None:
        try:
            self._station.start(self._glance)
        except DeviceUnusable as error:
            raise self._died(str(error)) from None

    def _glance(self) -> None:
        self._ledger.save_overdue()
        if self._stop.is_set():
            raise RunStopped

    def _died(self, evidence: str) -> TilewrightError:
        first = ""
        for instance, outcome in list(self._ledger.doubts.items())[:1]:
            first = f" The first to fail was {' '.join(instance.key)}: {outcome.reason}."
        return TilewrightError(
            f"{self._station} has stopped working. {evidence}{first} What was timed is saved, "
            "and the failures since are not. When it works, the same command times the rest."
        )

    def _stop_if_nothing_works(self) -> None:
        if self._faults < _MAX_INITIAL_FAULTS:
            return
        instance, outcome = list(self._ledger.doubts.items())[-1]
        raise TilewrightError(
            f"{self._station} has timed nothing, and {len(self._ledger.doubts)} instances have "
            f"crashed or hung, the last being {' '.join(instance.key)}: {outcome.reason}. Either "
            "the device has stopped working or the family is broken, so these failures are not "
            "saved. Mend it, and the same command times them again. If the family cannot run "
            "these problems at all, leave them out of the suite."
        )
