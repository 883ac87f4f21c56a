"""Runs each device's back end in a child process, so that a crash cannot end the runner."""

import gc
import os
import pickle
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import groupby
from multiprocessing.connection import Connection
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.gpu_runner.backends import open_backend
from tilewright.gpu_runner.backends.base import Backend, DeviceInfo
from tilewright.gpu_runner.drivers import identities
from tilewright.gpu_runner.family_provider import FamilyProvider
from tilewright.gpu_runner.family_registry import FamilyRegistry
from tilewright.gpu_runner.problem_harness import time_problem
from tilewright.gpu_runner.processes.child import (
    ChildDied,
    ChildProcess,
    PollCallback,
    is_full_disk,
)
from tilewright.gpu_runner.settings_file import SettingsFile
from tilewright.gpu_runner.timing import TimingUpdate

START_TIMEOUT_S = 180.0

# For each runtime, in order of precedence.
_VISIBLE_DEVICES_VARIABLES = {
    "hip": ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "cuda": ("CUDA_VISIBLE_DEVICES",),
}

BackendOpener = Callable[[str], Backend]


class DeviceUnusable(Exception):
    """The device did not open, or did not start."""


@dataclass(frozen=True)
class _ChildError:
    """An exception in the child. The child is replaced, as its GPU context may be corrupt."""

    reason: str
    ends_run: bool = False  # whether the host or the settings caused it, and not an instance


class DeviceProcess:
    """One device and the child process that drives it. Call `list_devices`, then `open`, first."""

    device: DeviceInfo
    identity: str  # such as a PCI address: the same in every process, whatever is visible to it

    def __init__(
        self,
        backend: str,
        ordinal: int,
        opener: BackendOpener,
        settings_file: SettingsFile | None = None,
        identify: Callable[[str], list[str]] | None = None,
    ) -> None:
        self._backend, self._ordinal = backend, ordinal
        self._arguments = backend, identify or _device_identities, opener, settings_file
        self.providers: Mapping[str, FamilyProvider] = {}  # asked for each group's `device_task`
        self.environment = environment_for_gpu(backend, ordinal)
        self._child: ChildProcess | None = self._spawn()
        self._is_started = False

    def __str__(self) -> str:
        return "The CPU" if self._backend == "cpu" else f"GPU {self._ordinal} ({self.identity})"

    def list_devices(self) -> list[str]:
        """Return the identities of the devices that the child sees."""
        return list(self._receive_at_start())

    def open(self) -> None:
        """Wait for the child to open the back end, and set `device`."""
        self.device = self._receive_at_start()

    def start(self, on_poll: PollCallback) -> None:
        """Make sure that a child is ready to time. This launches kernels, so it tests a GPU."""
        if self._is_started:
            return
        if self._child is None:
            self._child = self._spawn()
            self._receive_at_start(on_poll)  # the identities and the device are already known
            self._receive_at_start(on_poll)
        self._child.send(None)
        self._receive_at_start(on_poll)
        self._is_started = True

    def time_group(
        self, group: Sequence[Instance], timeout_s: float, on_poll: PollCallback
    ) -> Iterator[TimingUpdate]:
        """Time a group of instances. After ChildDied or TimeoutError, call `start` again."""
        assert self._child
        provider = self.providers.get(group[0].family)
        task = provider and provider.device_task(group)
        self._child.send((group, task))
        # Before its first instance, a task may import the user's packages and run a reference.
        limit_s = max(timeout_s, START_TIMEOUT_S) if task else timeout_s
        try:
            while isinstance(message := self._child.receive(limit_s, on_poll), list):
                limit_s = timeout_s
                yield from message
            if isinstance(message, _ChildError):
                raise (TilewrightError if message.ends_run else ChildDied)(message.reason)
        except (ChildDied, TimeoutError):
            self.close()
            raise

    def close(self) -> None:
        if self._child:
            self._child.close()
        self._child, self._is_started = None, False

    def _spawn(self) -> ChildProcess:
        return ChildProcess(_device_main, *self._arguments, environment=self.environment)

    def _receive_at_start(self, on_poll: PollCallback = lambda: None) -> Any:
        assert self._child
        try:
            message = self._child.receive(START_TIMEOUT_S, on_poll)
        except (ChildDied, TimeoutError) as error:
            message = _ChildError(str(error))
        if isinstance(message, _ChildError):
            self.close()
            not_started = f"The {self._backend} back end did not start: {message.reason}."
            raise DeviceUnusable(message.reason if message.ends_run else not_started)
        return message


def environment_for_gpu(backend: str, ordinal: int) -> dict[str, str]:
    """Return the variables that make a GPU a child's first, and so that of users' programs too."""
    if not ordinal:
        return {}
    names = _VISIBLE_DEVICES_VARIABLES[backend]
    listed = next((os.environ[name].split(",") for name in names if os.environ.get(name)), None)
    return {names[0]: listed[ordinal].strip() if listed else str(ordinal)}


@contextmanager
def open_device_processes(
    backend: str, opener: BackendOpener = open_backend, settings_file: SettingsFile | None = None
) -> Iterator[list[DeviceProcess | str]]:
    """Yield each visible device's process, or why it is unusable. The list is never empty.

    The processes can time the built-in families and those that `settings_file` declares.
    """
    with ExitStack() as stack:

        def spawn(ordinal: int) -> DeviceProcess:
            process = DeviceProcess(backend, ordinal, opener, settings_file)
            return stack.enter_context(closing(process))

        first = spawn(0)
        try:
            visible, reason = first.list_devices(), f"The {backend} back end sees no device."
        except DeviceUnusable as error:
            visible, reason = [], str(error)
        processes = [first, *map(spawn, range(1, len(visible)))]
        opened: list[DeviceProcess | str] = []
        for process, identity in zip(processes, visible, strict=False):
            process.identity = identity
            try:
                if process is not first:
                    process.list_devices()
                process.open()
                opened.append(process)
            except DeviceUnusable as error:
                opened.append(f"{process}: {error}" if len(processes) > 1 else str(error))
        yield opened or [reason]


@contextmanager
def importing_triton(backend: str) -> Iterator[None]:
    """Import Triton while the block waits for a GPU's driver. A failure recurs at its first use."""
    with ThreadPoolExecutor(1) as background:
        if backend != "cpu":
            background.submit(import_module, "triton")
        yield


def _device_identities(backend: str) -> list[str]:
    if backend == "cpu":
        return ["cpu"]
    try:
        return identities(backend)
    except ModuleNotFoundError:
        open_backend(backend)  # raises an error that says what to install
        raise


def _in_pairs(updates: Iterator[TimingUpdate]) -> Generator[list[TimingUpdate], None, None]:
    """Put each timing in one message with the next update, which follows it soon."""
    message = []
    for update in updates:
        message.append(update)
        if len(message) > 1 or not (update.outcome and update.outcome.samples_us):
            yield message
            message = []
    yield message


def _time_each_problem(
    backend: Backend, group: Sequence[Instance]
) -> Generator[list[TimingUpdate], None, None]:
    """Time a group's problems in order, and yield messages whose positions are in the group."""
    first = 0
    for _, same_problem in groupby(group, key=lambda instance: instance.problem):
        updates = time_problem(backend, instances := list(same_problem))
        yield from _in_pairs(each._replace(position=first + each.position) for each in updates)
        first += len(instances)


def _device_main(
    connection: Connection,
    name: str,
    identify: Callable[[str], list[str]],
    opener: BackendOpener,
    settings_file: SettingsFile | None,
) -> None:
    """Run in the child: open the back end and time groups. Send None when ready for a group."""
    try:
        with importing_triton(name):
            connection.send(identify(name))
        backend = opener(name)
        connection.send(backend.device)
        connection.recv()  # nothing may run on the device until the parent has locked it
        backend.start()
        gc.freeze()  # or each full collection would go through all of Triton, between two launches
        gc.set_threshold(50_000)
        providers = FamilyRegistry(settings_file).providers
        while True:
            connection.send(None)
            group, task = connection.recv()
            if task:
                messages = _in_pairs(task(backend, group))
            elif provider := providers.get(group[0].family):
                messages = ([update] for update in provider.time_problem(backend, group))
            else:
                messages = _time_each_problem(backend, group)
            for message in messages:
                connection.send_bytes(pickle.dumps(message))  # faster than `send`
    except EOFError:
        return
    except TilewrightError as error:
        connection.send(_ChildError(str(error), ends_run=True))
    except Exception as error:
        if is_full_disk(error):
            reason = f"{error}. Make room; the same command then times the rest."
            connection.send(_ChildError(reason, ends_run=True))
        else:
            cause = str(error).strip()
            if type(error).__module__.startswith("torch") or cause.startswith(("CUDA", "HIP")):
                cause = cause.partition("\n")[0]  # the rest is advice on debugging
            connection.send(_ChildError(f"{type(error).__name__}: {cause}".removesuffix(": ")))
