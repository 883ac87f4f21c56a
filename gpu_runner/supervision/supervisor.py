"""Builds on the spare cores, while each device times the problems whose builds are ready."""

import fcntl
import os
import queue
import re
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.targets import usable_cores
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.processes.child import RunStopped, stop_checker
from tilewright.gpu_runner.processes.compile_pool import BuildFailure, BuildJob, CompilePool
from tilewright.gpu_runner.supervision.device_process import DeviceProcess
from tilewright.gpu_runner.supervision.device_session import (
    DeviceSession,
    InstanceGroup,
    PendingOutcomes,
)
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.gpu_runner.timing import Outcome

# MERGED: One lock for each device of the host, shared by all its users and homes.


def lock_path(identity: str) -> Path:
    # Not $TMPDIR, which differs from user to user and from job to job.
    folder = Path(os.environ.get("TILEWRIGHT_LOCKS") or "/tmp")
    return folder / f"tilewright-{re.sub(r'[^0-9a-z]+', '-', identity.lower())}.lock"


@contextmanager
def device_lock(identity: str, pause: Callable[[], None]) -> Iterator[None]:
    """Hold the device. While another process has it, `pause` is called between attempts."""
    path = lock_path(identity)
    try:
        descriptor = _open_lock_file(path)
    except OSError as error:
        raise TilewrightError(
            f"Cannot lock the device: {path}: {error.strerror}. "
            "Set TILEWRIGHT_LOCKS to a folder that all of this host's users can write to."
        ) from error
    try:
        while not _try_lock(descriptor):
            pause()
        yield
    finally:
        os.close(descriptor)


def _open_lock_file(path: Path) -> int:
    """Only for reading, which is all that flock needs, and all that another user's file allows."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL, 0o644)
        os.fchmod(descriptor, 0o644)  # whatever the umask
        return descriptor
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


_TICK_S = 0.05
_GIL_YIELD_SHARE = 0.3

DeviceResult = tuple[DeviceInfo, Instance, Outcome]
JobFinder = Callable[[InstanceGroup], Iterable[BuildJob]]


def supervise(
    stations: Sequence[DeviceProcess],
    groups: Sequence[InstanceGroup],
    jobs_of: JobFinder,
    limits: Timeouts,
    proven: Instance | None = None,
) -> Generator[list[DeviceResult], None, None]:
    """Yield final outcomes as they come. The instances of a group share their problem.

    `proven` is an instance that has worked on these devices, and so can test them. However this
    ends, it first ends its children and unlocks the devices.
    """
    run = _Supervisor(stations, limits)
    tasks = [partial(run.build, groups, jobs_of), *(partial(run.time, s, proven) for s in stations)]
    threads = [threading.Thread(target=run.attend, args=(task,), daemon=True) for task in tasks]
    try:
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            if limits.expired:
                run.stop.set()
            run.attend(partial(time.sleep, _TICK_S))  # at Ctrl-C, the last results come first
            if results := run.take_results():
                yield results
    finally:
        run.stop.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
    if results := run.take_results():
        yield results
    if run.errors:
        raise run.errors[0]


class _Supervisor:
    """What the threads share: one builds, and one attends to each device."""

    def __init__(self, stations: Sequence[DeviceProcess], limits: Timeouts) -> None:
        self._stations, self._limits = stations, limits
        self._ready = queue.SimpleQueue[InstanceGroup]()
        self._results = queue.SimpleQueue[DeviceResult]()
        self._all_built, self.stop = threading.Event(), threading.Event()
        self.errors: list[BaseException] = []

    def attend(self, task: Callable[[], None]) -> None:
        """Whatever the task raises stops every thread, and is raised when they have ended."""
        try:
            task()
        except RunStopped:
            return
        except BaseException as error:
            self.errors.append(error)
            self.stop.set()

    def take_results(self) -> list[DeviceResult]:
        return [self._results.get() for _ in range(self._results.qsize())]

    def build(self, groups: Sequence[InstanceGroup], jobs_of: JobFinder) -> None:
        waiters: dict[BuildJob, list[int]] = defaultdict(
            list
        )  # the groups that need each new build
        unbuilt: Counter[int] = Counter()
        is_built = cache(lambda job: job.is_built())
        for number, group in enumerate(groups):
            stop_checker(self.stop)()
            began = time.perf_counter()
            for job in dict.fromkeys(job for job in jobs_of(group) if not is_built(job)):
                waiters[job].append(number)
                unbuilt[number] += 1
            if not unbuilt[number]:
                self._ready.put(group)
            # Unless this lets go of the GIL, the reports go unread, and the devices wait.
            time.sleep(_GIL_YIELD_SHARE * (time.perf_counter() - began))
        if waiters:
            cores = max(1, usable_cores() - len(self._stations))
            log.info(f"Compiling {len(waiters):,} builds")
            failures: dict[int, dict[BuildJob, BuildFailure]] = defaultdict(dict)
            with CompilePool(cores, self._limits.build_timeout_s, self.stop) as builders:
                for job, failure in builders.outcomes(waiters):
                    for number in waiters[job]:
                        failures[number] |= {job: failure} if failure else {}
                        unbuilt[number] -= 1
                        if not unbuilt[number]:
                            self._release(groups[number], failures[number], jobs_of)
        self._all_built.set()

    def _release(
        self, group: InstanceGroup, failures: dict[BuildJob, BuildFailure], jobs_of: JobFinder
    ) -> None:
        """A build that failed costs only the instances that need it."""
        built = []
        for instance in group:
            jobs = jobs_of([instance]) if failures else ()
            if failure := next((failures[job] for job in jobs if job in failures), None):
                self._results.put((self._stations[0].device, instance, Outcome.failure(*failure)))
            else:
                built.append(instance)
        if built:
            self._ready.put(built)

    def time(self, station: DeviceProcess, proven: Instance | None) -> None:
        has_waited = False

        def pause() -> None:
            nonlocal has_waited
            if not has_waited:
                log.info(f"{station} is in use by another run. Waiting...")
            has_waited = True
            if self.stop.wait(_TICK_S) or self._is_drained():
                raise RunStopped

        while station.device.backend == "cpu" and not self._all_built.wait(_TICK_S):
            stop_checker(self.stop)()  # a compiler would disturb the very cores that are timed
        ledger = PendingOutcomes(
            lambda one, how: self._results.put((station.device, one, how)), proven
        )
        with device_lock(station.identity, pause):
            try:
                DeviceSession(station, ledger, self._limits.timeout_s, self.stop).work(
                    self._groups()
                )
            finally:
                station.close()

    def _is_drained(self) -> bool:
        return self._all_built.is_set() and self._ready.empty()

    def _groups(self) -> Iterator[InstanceGroup]:
        while not self._is_drained():
            stop_checker(self.stop)()
            try:
                yield self._ready.get(timeout=_TICK_S)
            except queue.Empty:
                continue
