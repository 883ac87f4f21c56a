"""Decides when an outcome may be saved. A saved one is final: a rerun skips its instance."""

import time
from collections.abc import Callable

from tilewright.core.instances import Instance
from tilewright.core.status import Status
from tilewright.gpu_runner.timing import Outcome

_PROVISIONAL_S = 5.0  # the longest that a timing waits for more samples


class Ledger:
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
