"""Builds on the spare cores, while each device times the problems whose builds are ready."""

import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import cache, partial

from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.targets import usable_cores
from tilewright.gpu_runner.backends.base import Device
from tilewright.gpu_runner.limits import Limits
from tilewright.gpu_runner.supervision.builders import Builders, Failure, Job
from tilewright.gpu_runner.supervision.ledger import Ledger
from tilewright.gpu_runner.supervision.locks import device_lock
from tilewright.gpu_runner.supervision.processes import Stopped, watching
from tilewright.gpu_runner.supervision.shift import Group, Shift
from tilewright.gpu_runner.supervision.stations import Station
from tilewright.gpu_runner.timing import Outcome

_TICK_S = 0.05
_YIELDED_SHARE = 0.3

Result = tuple[Device, Instance, Outcome]
JobsOf = Callable[[Group], Iterable[Job]]


def supervise(
    stations: Sequence[Station],
    groups: Sequence[Group],
    jobs_of: JobsOf,
    limits: Limits,
    proven: Instance | None = None,
) -> Generator[list[Result], None, None]:
    """Yield final outcomes as they come. The instances of a group share their problem.

    `proven` is an instance that has worked on these devices, and so can test them. However this
    ends, it first ends its children and unlocks the devices.
    """
    run = _Run(stations, limits)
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


class _Run:
    """What the threads share: one builds, and one attends to each device."""

    def __init__(self, stations: Sequence[Station], limits: Limits) -> None:
        self._stations, self._limits = stations, limits
        self._ready = queue.SimpleQueue[Group]()
        self._results = queue.SimpleQueue[Result]()
        self._all_built, self.stop = threading.Event(), threading.Event()
        self.errors: list[BaseException] = []

    def attend(self, task: Callable[[], None]) -> None:
        """Whatever the task raises stops every thread, and is raised when they have ended."""
        try:
            task()
        except Stopped:
            return
        except BaseException as error:
            self.errors.append(error)
            self.stop.set()

    def take_results(self) -> list[Result]:
        return [self._results.get() for _ in range(self._results.qsize())]

    def build(self, groups: Sequence[Group], jobs_of: JobsOf) -> None:
        waiters: dict[Job, list[int]] = defaultdict(list)  # the groups that need each new build
        unbuilt: Counter[int] = Counter()
        is_built = cache(lambda job: job.is_built())
        for number, group in enumerate(groups):
            watching(self.stop)()
            began = time.perf_counter()
            for job in dict.fromkeys(job for job in jobs_of(group) if not is_built(job)):
                waiters[job].append(number)
                unbuilt[number] += 1
            if not unbuilt[number]:
                self._ready.put(group)
            # Unless this lets go of the GIL, the reports go unread, and the devices wait.
            time.sleep(_YIELDED_SHARE * (time.perf_counter() - began))
        if waiters:
            cores = max(1, usable_cores() - len(self._stations))
            log.info(f"Compiling {len(waiters):,} builds")
            failures: dict[int, dict[Job, Failure]] = defaultdict(dict)
            with Builders(cores, self._limits.build_timeout_s, self.stop) as builders:
                for job, failure in builders.outcomes(waiters):
                    for number in waiters[job]:
                        failures[number] |= {job: failure} if failure else {}
                        unbuilt[number] -= 1
                        if not unbuilt[number]:
                            self._release(groups[number], failures[number], jobs_of)
        self._all_built.set()

    def _release(self, group: Group, failures: dict[Job, Failure], jobs_of: JobsOf) -> None:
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

    def time(self, station: Station, proven: Instance | None) -> None:
        has_waited = False

        def pause() -> None:
            nonlocal has_waited
            if not has_waited:
                log.info(f"{station} is in use by another run. Waiting...")
            has_waited = True
            if self.stop.wait(_TICK_S) or self._is_drained():
                raise Stopped

        while station.device.backend == "cpu" and not self._all_built.wait(_TICK_S):
            watching(self.stop)()  # a compiler would disturb the very cores that are timed
        ledger = Ledger(lambda one, how: self._results.put((station.device, one, how)), proven)
        with device_lock(station.identity, pause):
            try:
                Shift(station, ledger, self._limits.timeout_s, self.stop).work(self._groups())
            finally:
                station.close()

    def _is_drained(self) -> bool:
        return self._all_built.is_set() and self._ready.empty()

    def _groups(self) -> Iterator[Group]:
        while not self._is_drained():
            watching(self.stop)()
            try:
                yield self._ready.get(timeout=_TICK_S)
            except queue.Empty:
                continue
