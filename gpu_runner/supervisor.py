"""Times instances in a child process, so that a crash or a hang costs only that instance."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection

from gpu_runner.backends import open_backend
from gpu_runner.backends.base import Backend
from gpu_runner.devices import START_TIMEOUT_S
from gpu_runner.processes import Child, ChildLost
from gpu_runner.timing import Outcome, Report, time_problem
from workloads.errors import TilewrightError
from workloads.instances import Instance
from workloads.outcomes import Status


@dataclass(frozen=True)
class _Fault:
    """An unexpected exception. It may have spoiled the GPU context, so the child is replaced."""

    reason: str


def supervise(
    backend: str,
    groups: Sequence[Sequence[Instance]],
    timeout_s: float,
    opener: Callable[[str], Backend] = open_backend,
) -> Iterator[dict[Instance, Outcome]]:
    """Yield final outcomes, a problem at a time. The instances of a group share their problem."""
    waiting = deque(groups)
    while waiting:
        with closing(Child(_work, backend, opener)) as child:
            _await_start(child, backend)
            healthy = True
            while waiting and healthy:
                group = waiting.popleft()
                outcomes, healthy = _collect(child, group, timeout_s)
                if rest := [instance for instance in group if instance not in outcomes]:
                    waiting.appendleft(rest)
                yield outcomes


def _await_start(child: Child, backend: str) -> None:
    try:
        fault = child.receive(START_TIMEOUT_S)
    except (ChildLost, TimeoutError) as error:
        fault = _Fault(str(error))
    if fault:
        raise TilewrightError(
            f"The {backend} device did not start ({fault.reason}). What was timed is saved; "
            "when the device works, the same command times the rest."
        )


def _collect(
    child: Child, group: Sequence[Instance], timeout_s: float
) -> tuple[dict[Instance, Outcome], bool]:
    """The outcomes that the child gave for `group`, and whether it can go on."""
    outcomes: dict[Instance, Outcome] = {}
    at_risk = group  # until an instance starts, a fault is the problem's
    try:
        child.connection.send(group)
        while isinstance(message := child.receive(timeout_s), Report):
            instance = group[message.position]
            at_risk = [instance]
            if message.outcome:
                outcomes[instance] = message.outcome
        if message is None:
            return outcomes, True
        lost = Outcome.failure(Status.CRASHED, message.reason)
    except TimeoutError as error:
        lost = Outcome.failure(Status.TIMED_OUT, str(error))
    except (ChildLost, ConnectionError) as error:
        lost = Outcome.failure(Status.CRASHED, str(error))
    return outcomes | dict.fromkeys(at_risk, lost), False


def _work(connection: Connection, name: str, opener: Callable[[str], Backend]) -> None:
    """The child's side. It sends None when it is ready for a group."""
    try:
        backend = opener(name)
        backend.start()
        while True:
            connection.send(None)
            for report in time_problem(backend, connection.recv()):
                connection.send(report)
    except (EOFError, ConnectionError):
        return
    except Exception as error:
        connection.send(_Fault(f"{type(error).__name__}: {error}"))
