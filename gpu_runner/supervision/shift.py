"""One device's share of a run: whom a fault is blamed on, and when the device itself is."""

import threading
from collections.abc import Iterable, Sequence

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.status import Status
from tilewright.gpu_runner.supervision.ledger import Ledger
from tilewright.gpu_runner.supervision.processes import ChildLost, Stopped
from tilewright.gpu_runner.supervision.stations import Station, Unusable
from tilewright.gpu_runner.timing import Outcome

_DOUBTS = 4  # failures in a row, after which an instance that worked is tried again
_DOUBTS_UNPROVEN = 20  # faults in a row that stop a run in which nothing has worked yet
_GROUPS_UNPROVEN = 5  # tried before that, since the first may be the only bad problem

Group = Sequence[Instance]


class Shift:
    def __init__(
        self, station: Station, ledger: Ledger, timeout_s: float, stop: threading.Event
    ) -> None:
        self._station, self._ledger, self._timeout_s, self._stop = station, ledger, timeout_s, stop
        self._faults = 0  # crashes and hangs, while nothing has worked

    def work(self, groups: Iterable[Group]) -> None:
        """Raises TilewrightError if the device dies. What it seemed to fail is then not saved."""
        put_off: list[Group] = []
        try:
            self._start()
            for group in groups:
                put_off.append(self._work_on(group, most_faults=self._faults + _DOUBTS))
                if len(put_off) >= _GROUPS_UNPROVEN:
                    self._stop_if_nothing_works()
            for group in put_off:
                self._work_on(group, most_faults=_DOUBTS_UNPROVEN)
                self._stop_if_nothing_works()
            if self._ledger.doubts:
                self._test_device()
        finally:
            self._ledger.close_group()

    def _work_on(self, group: Group, most_faults: int) -> Group:
        """Returns what is left, if `most_faults` are reached while nothing has worked."""
        while group and (self._ledger.proven or self._faults < most_faults):
            group = self._time(group)
            if self._ledger.proven:
                self._faults = 0
                if len(self._ledger.doubts) >= _DOUBTS:
                    self._test_device()
        return group

    def _time(self, group: Group) -> Group:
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
        except (ChildLost, TimeoutError) as error:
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
        except (ChildLost, TimeoutError) as error:
            return str(error)
        return [report.outcome for report in reports if report.outcome][-1].reason

    def _start(self) -> None:
        try:
            self._station.start(self._glance)
        except Unusable as error:
            raise self._died(str(error)) from None

    def _glance(self) -> None:
        self._ledger.save_overdue()
        if self._stop.is_set():
            raise Stopped

    def _died(self, evidence: str) -> TilewrightError:
        first = ""
        for instance, outcome in list(self._ledger.doubts.items())[:1]:
            first = f" The first to fail was {' '.join(instance.key)}: {outcome.reason}."
        return TilewrightError(
            f"{self._station} has stopped working. {evidence}{first} What was timed is saved, "
            "and the failures since are not. When it works, the same command times the rest."
        )

    def _stop_if_nothing_works(self) -> None:
        if self._faults < _DOUBTS_UNPROVEN:
            return
        instance, outcome = list(self._ledger.doubts.items())[-1]
        raise TilewrightError(
            f"{self._station} has timed nothing, and {len(self._ledger.doubts)} instances have "
            f"crashed or hung, the last being {' '.join(instance.key)}: {outcome.reason}. Either "
            "the device has stopped working or the family is broken, so these failures are not "
            "saved. Mend it, and the same command times them again. If the family cannot run "
            "these problems at all, leave them out of the suite."
        )
