"""Builds on the spare cores while each device, under a lock, times the problems that are built."""

import fcntl
import os
import queue
import re
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.status import Status
from tilewright.core.targets import usable_cores
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.fft_planning import plan_ffts
from tilewright.gpu_runner.processes.child import RunStopped, raise_if_stopped
from tilewright.gpu_runner.processes.compile_pool import BuildFailure, BuildJob, CompilePool
from tilewright.gpu_runner.supervision.device_process import DeviceProcess
from tilewright.gpu_runner.supervision.device_session import (
    DeviceSession,
    InstanceGroup,
    PendingOutcomes,
)
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.gpu_runner.timing import Outcome

_POLL_S = 0.05
_SWITCH_INTERVAL_S = 1e-4
_MERGED_INSTANCES = 32  # each message to a device leaves it idle for half a millisecond

DeviceResult = tuple[DeviceInfo, Instance, Outcome]
JobFinder = Callable[[InstanceGroup], Iterable[BuildJob]]


def supervise(
    processes: Sequence[DeviceProcess],
    groups: Sequence[InstanceGroup],
    jobs_of: JobFinder,
    timeouts: Timeouts,
    last_good: Instance | None = None,
    kept_pool: CompilePool | None = None,
    is_wanted: Callable[[Instance], bool] = lambda _: True,
) -> Generator[list[DeviceResult], None, None]:
    """Build and time the groups, and yield final outcomes as they come.

    `last_good` is an instance that has worked on these devices, and so can test them. However
    this ends, it first stops its children and unlocks the devices. But a caller who gives a
    `kept_pool` keeps that and the processes for the next call, and closes them. An instance that is
    no longer wanted when its turn comes gets no outcome.
    """
    supervisor = _Supervisor(processes, timeouts, kept_pool, is_wanted)
    tasks = [partial(supervisor.build, groups, jobs_of)]
    for process in processes:
        to_plan = chain.from_iterable(groups) if process is processes[0] else ()
        tasks.append(partial(supervisor.time_on_device, process, last_good, to_plan))
    threads = [threading.Thread(target=supervisor.run_task, args=[t], daemon=True) for t in tasks]
    usual_interval_s = sys.getswitchinterval()
    try:
        # At Python's usual interval, the thread that lists builds would keep the GIL from those
        # that drive the devices, and the devices would sit idle.
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            if timeouts.expired:
                supervisor.stop.set()
            # Sleeping as a task holds back Ctrl-C until the last results have been yielded.
            supervisor.run_task(partial(time.sleep, _POLL_S))
            faults = supervisor.faults_saved
            if results := supervisor.take_results():
                yield results
            supervisor.faults_yielded = faults
    finally:
        sys.setswitchinterval(usual_interval_s)
        supervisor.stop.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
    if results := supervisor.take_results():
        yield results
    if supervisor.errors:
        raise supervisor.errors[0]


class _Supervisor:
    """The state that a run's threads share. One thread builds, and one drives each device."""

    def __init__(
        self,
        processes: Sequence[DeviceProcess],
        timeouts: Timeouts,
        kept_pool: CompilePool | None,
        is_wanted: Callable[[Instance], bool],
    ) -> None:
        self._processes, self._timeouts = processes, timeouts
        self._kept_pool, self._is_wanted = kept_pool, is_wanted
        self._ready = queue.SimpleQueue[InstanceGroup]()
        self._results = queue.SimpleQueue[DeviceResult]()
        self._all_built, self.stop = threading.Event(), threading.Event()
        self.errors: list[BaseException] = []
        self.faults_saved = self.faults_yielded = 0  # crashes and hangs

    def run_task(self, task: Callable[[], None]) -> None:
        """Run `task`. If it raises, keep the error for `supervise` and stop every thread."""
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
        """Run the missing builds, and queue each group for timing once its builds are done."""
        groups_by_job: dict[BuildJob, list[int]] = defaultdict(list)
        unbuilt: Counter[int] = Counter()
        is_built = cache(lambda job: job.is_built())
        failures: dict[int, dict[BuildJob, BuildFailure]] = defaultdict(dict)

        def missing_jobs() -> Iterator[BuildJob]:
            for index, group in enumerate(groups):
                raise_if_stopped(self.stop)
                for job in dict.fromkeys(job for job in jobs_of(group) if not is_built(job)):
                    if job not in groups_by_job:
                        yield job
                    groups_by_job[job].append(index)
                    unbuilt[index] += 1
                if not unbuilt[index]:
                    self._ready.put(group)
            if groups_by_job:
                log.info(f"Compiling {len(groups_by_job):,} builds")

        jobs = missing_jobs()
        if first := list(islice(jobs, 1)):
            with self._open_pool() as pool:
                for job, failure in pool.run_all(chain(first, jobs)):
                    for index in groups_by_job[job]:
                        failures[index] |= {job: failure} if failure else {}
                        unbuilt[index] -= 1
                        if not unbuilt[index]:
                            self._queue_group(groups[index], failures[index], jobs_of)
        self._all_built.set()

    def _open_pool(self) -> AbstractContextManager[CompilePool]:
        if self._kept_pool:
            self._kept_pool.stop = self.stop
            return nullcontext(self._kept_pool)
        cores = max(1, usable_cores() - len(self._processes))
        return CompilePool(cores, self._timeouts.build_timeout_s, self.stop)

    def _queue_group(
        self, group: InstanceGroup, failures: dict[BuildJob, BuildFailure], jobs_of: JobFinder
    ) -> None:
        """Record a failure for each instance that needs a failed build, and queue the others."""
        built = []
        for instance in group:
            jobs = jobs_of([instance]) if failures else ()
            if failure := next((failures[job] for job in jobs if job in failures), None):
                self._results.put((self._processes[0].device, instance, Outcome.failure(*failure)))
            else:
                built.append(instance)
        if built:
            self._ready.put(built)

    def time_on_device(
        self, process: DeviceProcess, last_good: Instance | None, to_plan: Iterable[Instance]
    ) -> None:
        """Lock one device, plan the FFTs in `to_plan`, and time ready groups until none is left."""
        has_waited = False

        def pause() -> None:
            nonlocal has_waited
            if not has_waited:
                log.info(f"{process} is in use by another run. Waiting...")
            has_waited = True
            if self.stop.wait(_POLL_S) or self._is_drained():
                raise RunStopped

        def save(instance: Instance, outcome: Outcome) -> None:
            self._results.put((process.device, instance, outcome))
            self.faults_saved += outcome.status in (Status.CRASHED, Status.TIMED_OUT)

        while process.device.backend == "cpu" and not self._all_built.wait(_POLL_S):
            raise_if_stopped(self.stop)  # compilers would disturb the cores that are being timed
        pending = PendingOutcomes(save, last_good)
        closer = nullcontext() if self._kept_pool else closing(process)
        with device_lock(process.identity, pause), closer:
            plan_ffts(process, to_plan, self._timeouts.build_timeout_s, self.stop)
            session = DeviceSession(process, pending, self._timeouts.timeout_s, self.stop)
            session.run(self._ready_groups(process, pending))

    def _is_drained(self) -> bool:
        return self._all_built.is_set() and self._ready.empty()

    def _ready_groups(
        self, process: DeviceProcess, pending: PendingOutcomes
    ) -> Iterator[InstanceGroup]:
        """Yield groups as they are built. On a working GPU, small built-in ones are merged."""
        while not self._is_drained():
            raise_if_stopped(self.stop)
            if self.faults_yielded < self.faults_saved:  # the caller may want that config no more
                self.stop.wait(_POLL_S)
                continue
            may_merge = (
                pending.last_good_instance
                and process.device.backend != "cpu"
                and not process.providers
            )
            group: list[Instance] = []
            with suppress(queue.Empty):
                group += self._ready.get(timeout=_POLL_S)
                while (
                    may_merge
                    and len(group) < _MERGED_INSTANCES
                    and self._ready.qsize() > len(self._processes)
                ):
                    group += self._ready.get_nowait()
            if group := list(filter(self._is_wanted, group)):
                yield group


def lock_path(identity: str) -> Path:
    """Return the lock file of a device, which all of the host's users and homes share."""
    # Not $TMPDIR, which differs from user to user and from job to job.
    folder = Path(os.environ.get("TILEWRIGHT_LOCKS") or "/tmp")
    return folder / f"tilewright-{re.sub(r'[^0-9a-z]+', '-', identity.lower())}.lock"


@contextmanager
def device_lock(identity: str, pause: Callable[[], None]) -> Iterator[None]:
    """Lock a device. While another process has it, call `pause` between attempts."""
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
    """Open the file read-only: flock needs no more, and another user's file allows no more."""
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
