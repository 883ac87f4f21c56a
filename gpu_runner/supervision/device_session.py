"""Times instances on one device, and decides whether a failure came from a kernel or the device."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.status import Status
from tilewright.gpu_runner.processes.child import ChildDied, raise_if_stopped
from tilewright.gpu_runner.supervision.device_process import DeviceProcess, DeviceUnusable
from tilewright.gpu_runner.timing import Outcome

_MAX_PROVISIONAL_S = 5.0  # the longest that a timing waits for more samples before it is saved
_FAILURES_BEFORE_DEVICE_TEST = 4  # in a row; then an instance that worked is run again
_MAX_INITIAL_FAULTS = 20  # crashes and hangs that stop a run in which nothing has worked yet
_MIN_INITIAL_GROUPS = 5  # tried before such a stop, since the first may be the only bad problem

InstanceGroup = Sequence[Instance]  # timed together, with those of each problem in a row


class PendingOutcomes:
    """Holds one device's outcomes until they are safe to save. A rerun skips whatever is saved.

    A crash, a hang or a wrong answer may be caused by the device and not by the instance. Such a
    failure stays unconfirmed, and is not saved, until the device has worked again after it.
    """

    def __init__(
        self, save: Callable[[Instance, Outcome], None], last_good_instance: Instance | None
    ) -> None:
        self._save = save
        self.last_good_instance = last_good_instance
        self.unconfirmed_failures: dict[Instance, Outcome] = {}
        self.failure_count = 0  # of all that have been unconfirmed
        self._provisional: dict[Instance, tuple[float, Outcome]] = {}
        self._saved: set[Instance] = set()

    def add(
        self, instance: Instance, outcome: Outcome, provisional: bool = False, overlapped: int = 0
    ) -> None:
        """Record an outcome. It replaces the instance's earlier one, unless that is saved.

        `overlapped` failures came after the instance first started. Its success does not confirm
        them, since its output may have been checked before the device went wrong.
        """
        if outcome.status is Status.OK:
            self.last_good_instance = instance
            self.confirm_failures(except_last=overlapped)
        elif instance == self.last_good_instance:  # it failed when it was timed again
            self.last_good_instance = None
        if instance in self._saved:
            return
        if provisional and outcome.status is Status.OK:
            since, _ = self._provisional.get(instance, (time.monotonic(), None))
            self._provisional[instance] = since, outcome
            return
        self._provisional.pop(instance, None)
        if self._may_be_device_failure(outcome.status):
            self.unconfirmed_failures[instance] = outcome
            self.failure_count += 1
        else:
            self._finalise(instance, outcome)

    def confirm_failures(self, except_last: int = 0) -> None:
        """Save the unconfirmed failures, now that the device is known to work."""
        for instance in list(self.unconfirmed_failures)[: -except_last or None]:
            self._finalise(instance, self.unconfirmed_failures.pop(instance))

    def save_overdue(self, age_s: float = _MAX_PROVISIONAL_S) -> None:
        """Save the provisional timings that have waited `age_s` for more samples."""
        while self._provisional:
            instance, (since, outcome) = next(iter(self._provisional.items()))
            if time.monotonic() - since < age_s:
                return
            del self._provisional[instance]
            self._finalise(instance, outcome)

    def end_group(self) -> None:
        """Save all provisional timings, since no more samples will come."""
        self.save_overdue(0)
        self._saved.clear()

    def _may_be_device_failure(self, status: Status) -> bool:
        if status is Status.WRONG:  # a new kernel that is always wrong says nothing of the device
            return self.last_good_instance is not None
        return status in (Status.CRASHED, Status.TIMED_OUT)

    def _finalise(self, instance: Instance, outcome: Outcome) -> None:
        self._saved.add(instance)
        self._save(instance, outcome)


class DeviceSession:
    """Times groups of instances on one device, and restarts its process after a crash or a hang."""

    def __init__(
        self,
        process: DeviceProcess,
        pending: PendingOutcomes,
        timeout_s: float,
        stop: threading.Event,
    ) -> None:
        self._process, self._pending = process, pending
        self._timeout_s, self._stop = timeout_s, stop
        self._initial_faults = 0  # crashes and hangs while no instance is known to work

    def run(self, groups: Iterable[InstanceGroup]) -> None:
        """Time all groups. If the device dies, raise TilewrightError and drop its last failures."""
        postponed: list[InstanceGroup] = []
        try:
            self._start_process()
            for group in groups:
                max_faults = self._initial_faults + _FAILURES_BEFORE_DEVICE_TEST
                postponed.append(self._time_group(group, max_faults))
                if len(postponed) >= _MIN_INITIAL_GROUPS:
                    self._raise_if_nothing_works()
            for group in postponed:
                self._time_group(group, _MAX_INITIAL_FAULTS)
                self._raise_if_nothing_works()
            if self._pending.unconfirmed_failures:
                self._test_device()
        finally:
            self._pending.end_group()

    def _time_group(self, group: InstanceGroup, max_faults: int) -> InstanceGroup:
        """Time a group. If `max_faults` come before any success, return its untimed instances."""
        while group and (self._pending.last_good_instance or self._initial_faults < max_faults):
            try:
                group = self._time_until_fault(group)
            finally:
                self._pending.end_group()
            if self._pending.last_good_instance:
                self._initial_faults = 0
                if len(self._pending.unconfirmed_failures) >= _FAILURES_BEFORE_DEVICE_TEST:
                    self._test_device()
        return group

    def _time_until_fault(self, group: InstanceGroup) -> InstanceGroup:
        """Time a group until the child crashes or hangs, and return the untimed instances."""
        self._start_process()
        untimed = dict(enumerate(group))
        running: dict[int, Instance] | None = None  # until the first instance starts
        failures_at_start: dict[int, int] = {}
        try:
            for position, outcome, provisional, takes_turns in self._process.time_group(
                group, self._timeout_s, self._on_poll
            ):
                running = running if running and takes_turns else {}
                running[position] = group[position]
                failures = self._pending.failure_count
                overlapped = failures - failures_at_start.setdefault(position, failures)
                if outcome:
                    untimed.pop(position, None)
                    self._pending.add(running.pop(position), outcome, provisional, overlapped)
                    self._initial_faults += outcome.status is Status.CRASHED
                self._on_poll()
        except (ChildDied, TimeoutError) as error:
            # A fault before the first instance starts fails the whole of its problem.
            first = {at: each for at, each in untimed.items() if each.problem == group[0].problem}
            blamed = first if running is None else running
            if running and len(running) > 1:
                log.info(f"One of {len(running)} instances failed ({error}). Timing each alone.")
                for instance in running.values():
                    self._time_until_fault([instance])
            else:
                self._initial_faults += 1
                status = Status.TIMED_OUT if isinstance(error, TimeoutError) else Status.CRASHED
                for instance in blamed.values():
                    self._pending.add(instance, Outcome.failure(status, str(error)))
            return [instance for position, instance in untimed.items() if position not in blamed]
        return []

    def _test_device(self) -> None:
        """Rerun the last good instance, or else restart the process. Raise if that fails."""
        if last_good := self._pending.last_good_instance:
            # Try twice, so that a race in that kernel is not mistaken for a dead device.
            if self._why_it_fails(last_good) and (reason := self._why_it_fails(last_good)):
                raise self._device_error(f"An instance that worked before now fails: {reason}.")
        else:
            self._process.close()
            self._start_process()
        self._pending.confirm_failures()

    def _why_it_fails(self, instance: Instance) -> str | None:
        self._start_process()
        try:
            updates = list(self._process.time_group([instance], self._timeout_s, self._on_poll))
        except (ChildDied, TimeoutError) as error:
            return str(error)
        return [update.outcome for update in updates if update.outcome][-1].reason

    def _start_process(self) -> None:
        try:
            self._process.start(self._on_poll)
        except DeviceUnusable as error:
            raise self._device_error(str(error)) from None

    def _on_poll(self) -> None:
        self._pending.save_overdue()
        raise_if_stopped(self._stop)

    def _device_error(self, evidence: str) -> TilewrightError:
        first = ""
        for instance, outcome in list(self._pending.unconfirmed_failures.items())[:1]:
            first = f" The first to fail was {' '.join(instance.key)}: {outcome.reason}."
        return TilewrightError(
            f"{self._process} has stopped working. {evidence}{first} What was timed is saved, "
            "and the failures since are not. When it works, the same command times the rest."
        )

    def _raise_if_nothing_works(self) -> None:
        if self._initial_faults < _MAX_INITIAL_FAULTS:
            return
        failures = self._pending.unconfirmed_failures
        instance, outcome = list(failures.items())[-1]
        raise TilewrightError(
            f"{self._process} has timed nothing, and {len(failures)} instances have "
            f"crashed or hung, the last being {' '.join(instance.key)}: {outcome.reason}. Either "
            "the device has stopped working or the family is broken, so these failures are not "
            "saved. Fix it, and the same command times them again. If the family cannot run "
            "these problems at all, leave them out of the suite."
        )
