"""Runs builds in a pool of low-priority child processes, which may crash or hang safely."""

import errno
import heapq
import math
import os
import shutil
import tempfile
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from tilewright.core.errors import TilewrightError
from tilewright.core.status import Status
from tilewright.gpu_runner.kernel import CannotRun
from tilewright.gpu_runner.processes.child import ChildDied, ChildProcess, raise_if_stopped

_NICENESS = 10
# Growing the heap in huge pages saves most of the page faults of `ptxas`, which starts afresh for
# each build. A larger `tcache_count` is a little faster still, but it changes the addresses that
# LLVM is given, and with them the order of some additions in the code.
_MALLOC_TUNABLES = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216"
_DISK_FULL_HINT = (
    "Make room, or set TILEWRIGHT_CACHE or TMPDIR; the same command then times the rest."
)
_MIN_FREE_BYTES = 16 << 20
_MAX_SINGLE_FAILURES = 8  # in a batch that has never built, before its command counts as broken


class BuildJob(Protocol):
    """One build. It must be picklable, since a child process runs it.

    A job may have a `sibling_key`. Waiting jobs with equal keys run one after another in the same
    child, which can then reuse its work. It may also have a `cost`, its time over a usual job's.
    """

    def __hash__(self) -> int: ...
    def is_built(self) -> bool: ...

    def run(self) -> None:
        """Build into a cache on disk. Raise CannotRun if the source does not compile."""


J = TypeVar("J", bound=BuildJob)


class BatchedBuildJob(ABC):
    """A job that is cheaper to run in one call with the other jobs of its batch."""

    @property
    @abstractmethod
    def batch_key(self) -> str:
        """The key that all jobs of one batch share."""

    @property
    @abstractmethod
    def has_ever_built(self) -> bool:
        """Whether any job of the batch has been built, in this run or an earlier one."""

    @abstractmethod
    def merged(self, jobs: Sequence[Self]) -> Self:
        """Return one job that does the work of all of `jobs`."""

    @abstractmethod
    def is_built(self) -> bool: ...

    @abstractmethod
    def run(self) -> None: ...


class BuildFailure(NamedTuple):
    status: Status
    reason: str


class _WaitingJobs:
    """A queue in which a slow job moves ahead by its own length, so that it does not end last."""

    def __init__(self, children: int) -> None:
        self._children, self._lock, self._added = children, threading.Lock(), 0
        self._heap: list[tuple[float, int, object]] = []
        self._siblings: dict[object, list[BuildJob]] = defaultdict(list)

    def add(self, job: BuildJob) -> None:
        key, places = getattr(job, "sibling_key", job), self._children * getattr(job, "cost", 1)
        with self._lock:
            self._added += 1
            self._siblings[key].append(job)
            heapq.heappush(self._heap, (self._added - places, self._added, key))

    def take(self) -> list[BuildJob]:
        """Return the next job and its siblings, or nothing if it was taken as a sibling."""
        with self._lock:
            return self._siblings.pop(heapq.heappop(self._heap)[2], [])


class CompilePool:
    """Runs build jobs in child processes. Leaving its block, or setting `stop`, ends them."""

    def __init__(self, count: int, timeout_s: float, stop: threading.Event | None = None) -> None:
        self._threads, self.count, self._timeout_s = ThreadPoolExecutor(count), count, timeout_s
        self.stop, self._closing = stop or threading.Event(), threading.Event()
        self._idle: list[ChildProcess] = []
        self._batch_lock = threading.Lock()
        # A compiler that is killed cannot remove its own temporary files.
        self._scratch = tempfile.TemporaryDirectory(prefix="tilewright-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._threads.shutdown(cancel_futures=True)
        with ThreadPoolExecutor(self.count) as closers:
            list(closers.map(ChildProcess.close, self._idle))
        self._scratch.cleanup()

    def submit(self, job: BuildJob) -> Future[BuildFailure | None]:
        """Start one job. Its future raises TilewrightError if the host, not the build, failed."""
        return self._threads.submit(self._build, job, self._timeout_s)

    def run_all(self, jobs: Iterable[J]) -> Iterator[tuple[J, BuildFailure | None]]:
        """Run `jobs`, and yield each with its failure, if any, when done. That is roughly in order.

        Each starts while the later ones are still being listed, unless it is part of a batch.
        """
        waiting, batches = _WaitingJobs(self.count), defaultdict[str, list[J]](list)
        futures: list[Future[dict[Any, BuildFailure | None]]] = []

        def build_next() -> dict[BuildJob, BuildFailure | None]:
            return {job: self._build(job, self._timeout_s) for job in waiting.take()}

        def build_batch(batch: list[J]) -> dict[BuildJob, BuildFailure | None]:
            with self._batch_lock:  # one batch may use every core
                return self._build_batch(batch)

        for job in jobs:
            if isinstance(job, BatchedBuildJob):
                batches[job.batch_key].append(job)
            else:
                waiting.add(job)
                futures.append(self._threads.submit(build_next))
        futures += [self._threads.submit(build_batch, batch) for batch in batches.values()]
        for future in as_completed(futures):
            yield from future.result().items()

    def _build_batch(self, jobs: list[Any]) -> dict[BuildJob, BuildFailure | None]:
        """Run a batch in one call. If that fails, retry it in halves to find the bad jobs."""
        first: BatchedBuildJob = jobs[0]
        failures: dict[BuildJob, BuildFailure] = {}
        parts = [jobs]
        while parts and (len(failures) < _MAX_SINGLE_FAILURES or first.has_ever_built):
            if not (part := [job for job in parts.pop() if not job.is_built()]):
                continue
            rounds = math.ceil(len(part) / self.count)
            if failure := self._build(first.merged(part), rounds * self._timeout_s):
                if len(part) == 1:
                    failures[part[0]] = failure
                else:
                    parts += [part[1::2], part[::2]]
        if failures and not first.has_ever_built:
            raise TilewrightError(
                f"The build command has made nothing, of any config that was tried: "
                f"{next(iter(failures.values())).reason}. Fix it, and run the same command again."
            )
        return {job: failures.get(job) for job in jobs}

    def _build(self, job: BuildJob, timeout_s: float) -> BuildFailure | None:
        failure = self._attempt(job, timeout_s)
        if failure and "SIGKILL" in failure.reason:  # another compiler may have taken the memory
            failure = self._attempt(job, timeout_s)
        if failure and (
            os.strerror(errno.ENOSPC) in failure.reason
            or shutil.disk_usage(self._scratch.name).free < _MIN_FREE_BYTES
        ):
            raise TilewrightError(
                f"Cannot compile, as a disk is full: {failure.reason}. {_DISK_FULL_HINT}"
            )
        return failure

    def _attempt(self, job: BuildJob, timeout_s: float) -> BuildFailure | None:
        self._raise_if_stopped()
        try:
            child = self._idle.pop()
        except IndexError:
            child = self._start_child()
        try:
            child.send(job)
            answer = child.receive(timeout_s, self._raise_if_stopped)
        except BaseException as error:
            child.close()
            if isinstance(error, TimeoutError):
                return BuildFailure(Status.TIMED_OUT, f"the compiler hung: {error}")
            if isinstance(error, ChildDied):
                return BuildFailure(Status.CRASHED, f"the compiler crashed: {error}")
            raise
        self._idle.append(child)
        if isinstance(answer, TilewrightError):
            raise answer
        return answer and BuildFailure(*answer)

    def _start_child(self) -> ChildProcess:
        # The user's own settings come last, and so win.
        tunables = ":".join(filter(None, (_MALLOC_TUNABLES, os.environ.get("GLIBC_TUNABLES"))))
        environment = {"TMPDIR": self._scratch.name, "GLIBC_TUNABLES": tunables}
        return ChildProcess(_compiler_main, environment=environment, quiet=True)

    def _raise_if_stopped(self) -> None:
        raise_if_stopped(self.stop)
        raise_if_stopped(self._closing)


def _compiler_main(connection: Connection) -> None:
    os.nice(_NICENESS)
    while True:
        connection.send(_run_job(connection.recv()))


def _run_job(job: BuildJob) -> BuildFailure | TilewrightError | None:
    try:
        job.run()
    except CannotRun as error:
        return BuildFailure(error.status, f"it does not compile: {error}")
    except TilewrightError as error:
        return error
    except OSError as error:
        return TilewrightError(f"Cannot compile: {error}. {_DISK_FULL_HINT}")
    except Exception as error:
        return BuildFailure(
            Status.CRASHED, f"the compiler crashed: {type(error).__name__}: {error}"
        )
    return None
