"""A station: one device, and the child process that drives it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.gpu_runner.backends import open_backend
from tilewright.gpu_runner.backends.base import Backend, DeviceInfo
from tilewright.gpu_runner.drivers import identities
from tilewright.gpu_runner.family_registry import host_families
from tilewright.gpu_runner.processes.child import ChildDied, ChildProcess, is_full_disk
from tilewright.gpu_runner.timing import TimingUpdate, time_problem

START_TIMEOUT_S = 180.0

# The variables that narrow what a runtime sees, the one that wins first.
_VISIBLE_DEVICES_VARIABLES = {
    "hip": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "cuda": ("CUDA_VISIBLE_DEVICES",),
}

BackendOpener = Callable[[str], Backend]
PollCallback = Callable[[], None]


class DeviceUnusable(Exception):
    """The device did not open, or did not start."""


@dataclass(frozen=True)
class _ChildError:
    """An exception in the child. It may have spoiled the GPU context, so the child is replaced."""

    reason: str
    is_ours: bool = False  # the host's or the settings', and no instance's


class DeviceProcess:
    device: DeviceInfo
    identity: str  # the same in every process of the host, whatever is visible to it

    def __init__(self, backend: str, ordinal: int, opener: BackendOpener) -> None:
        self._backend, self._ordinal, self._opener = backend, ordinal, opener
        self._child: ChildProcess | None = self._spawn()
        self._is_started = False

    def __str__(self) -> str:
        return "The CPU" if self._backend == "cpu" else f"GPU {self._ordinal} ({self.identity})"

    def list_devices(self) -> list[str]:
        """The child's first message: the identities of the devices that it sees."""
        found: list[str] = self._answer(lambda: None)
        return found

    def open(self) -> None:
        self.device = self._answer(lambda: None)

    def start(self, glance: PollCallback) -> None:
        """Have a child that is ready to time. On a GPU this launches kernels, so it is a test."""
        if self._is_started:
            return
        if self._child is None:
            self._child = self._spawn()
            self._answer(glance)
            self._answer(glance)
        self._child.send(None)
        self._answer(glance)
        self._is_started = True

    def reports(
        self, group: Sequence[Instance], timeout_s: float, glance: PollCallback
    ) -> Iterator[TimingUpdate]:
        """Raises ChildLost or TimeoutError if the child fails. `start` then makes another."""
        assert self._child
        self._child.send(group)
        try:
            while isinstance(message := self._child.receive(timeout_s, glance), TimingUpdate):
                yield message
            if isinstance(message, _ChildError):
                raise (TilewrightError if message.is_ours else ChildDied)(message.reason)
        except (ChildDied, TimeoutError):
            self.close()
            raise

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child, self._is_started = None, False

    def _spawn(self) -> ChildProcess:
        """Users' programs inherit the variable, so they run on the same GPU."""
        environment = {}
        if self._ordinal:
            names = _VISIBLE_DEVICES_VARIABLES[self._backend]
            listed = next((os.environ[n].split(",") for n in names if os.environ.get(n)), None)
            environment[names[0]] = listed[self._ordinal].strip() if listed else str(self._ordinal)
        return ChildProcess(_device_main, self._backend, self._opener, environment=environment)

    def _answer(self, glance: PollCallback) -> Any:
        assert self._child
        try:
            answer = self._child.receive(START_TIMEOUT_S, glance)
        except (ChildDied, TimeoutError) as error:
            answer = _ChildError(str(error))
        if isinstance(answer, _ChildError):
            self.close()
            failed = f"The {self._backend} back end did not start: {answer.reason}."
            raise DeviceUnusable(answer.reason if answer.is_ours else failed)
        return answer


@contextmanager
def open_device_processes(
    backend: str, opener: BackendOpener = open_backend
) -> Iterator[list[DeviceProcess | str]]:
    """For each visible device, its station or the reason why it has none. The list is not empty."""
    with ExitStack() as stack:

        def spawn(ordinal: int) -> DeviceProcess:
            return stack.enter_context(closing(DeviceProcess(backend, ordinal, opener)))

        first = spawn(0)
        try:
            visible, reason = first.list_devices(), f"The {backend} back end sees no device."
        except DeviceUnusable as error:
            visible, reason = [], str(error)
        stations = [first, *map(spawn, range(1, len(visible)))]
        found: list[DeviceProcess | str] = []
        for station, identity in zip(stations, visible, strict=False):
            station.identity = identity
            try:
                if station is not first:
                    station.list_devices()
                station.open()
                found.append(station)
            except DeviceUnusable as error:
                found.append(f"{station}: {error}" if len(stations) > 1 else str(error))
        yield found or [reason]


def _device_identities(backend: str) -> list[str]:
    if backend == "cpu":
        return ["cpu"]
    try:
        return identities(backend)
    except ModuleNotFoundError:
        open_backend(backend)  # which says what to install
        raise


def _device_main(connection: Connection, name: str, opener: BackendOpener) -> None:
    """The child's side. It sends None when it is ready for a group."""
    try:
        connection.send(_device_identities(name))
        backend = opener(name)
        connection.send(backend.device)
        connection.recv()  # until the device is locked, nothing may run on it
        backend.start()
        families = host_families()
        while True:
            connection.send(None)
            group = connection.recv()
            own = families.providers.get(group[0].family)
            for report in (own.time_problem if own else time_problem)(backend, group):
                connection.send(report)
    except EOFError:
        return
    except TilewrightError as error:
        connection.send(_ChildError(str(error), is_ours=True))
    except Exception as error:
        if is_full_disk(error):
            reason = f"{error}. Make room; the same command then times the rest."
            connection.send(_ChildError(reason, is_ours=True))
        else:
            connection.send(_ChildError(f"{type(error).__name__}: {error}".removesuffix(": ")))
