"""A pool of compilers, each in a child process of low priority."""

import os
import shutil
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import NamedTuple, Protocol, Self

from gpu_runner.kernel import CannotRun
from gpu_runner.supervision.processes import Child, ChildLost, watching
from workloads.errors import TilewrightError
from workloads.outcomes import Status

_NICENESS = 10
_LEAST_SCRATCH_BYTES = 16 << 20


class Job(Protocol):
    """One build. It is hashable, and can be sent to a child."""

    def is_built(self) -> bool: ...

    def run(self) -> None:
        """Fill a cache on disk. Raises CannotRun if the source does not compile."""


class Failure(NamedTuple):
    status: Status
    reason: str


class Builders:
    """Leaving the block ends the builds that are under way, as does setting `stop`."""

    def __init__(self, count: int, timeout_s: float, stop: threading.Event | None = None) -> None:
        self._threads, self._timeout_s = ThreadPoolExecutor(count), timeout_s
        self._stop, self._left = stop or threading.Event(), threading.Event()
        self._idle: list[Child] = []
        self._scratch: tempfile.TemporaryDirectory[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._left.set()
        self._threads.shutdown(cancel_futures=True)
        for child in self._idle:
            child.close()
        if self._scratch:
            self._scratch.cleanup()

    def submit(self, job: Job) -> Future[Failure | None]:
        """The future raises TilewrightError if the fault is the host's and not the build's."""
        # A compiler that is killed cannot remove its own temporary files.
        self._scratch = self._scratch or tempfile.TemporaryDirectory(prefix="tilewright-")
        return self._threads.submit(self._build, job, self._scratch.name)

    def _build(self, job: Job, scratch: str) -> Failure | None:
        failure = self._attempt(job, scratch)
        if failure and "SIGKILL" in failure.reason:  # another compiler may have taken the memory
            failure = self._attempt(job, scratch)
        if failure and shutil.disk_usage(scratch).free < _LEAST_SCRATCH_BYTES:
            raise TilewrightError(
                f"Cannot compile: the disk of {scratch} is full. Make room, or set TMPDIR; "
                "the same command then times the rest."
            )
        return failure

    def _attempt(self, job: Job, scratch: str) -> Failure | None:
        self._glance()
        try:
            child = self._idle.pop()
        except IndexError:
            child = Child(_work, environment={"TMPDIR": scratch}, quiet=True)
        try:
            child.send(job)
            answer = child.receive(getattr(job, "timeout_s", self._timeout_s), self._glance)
        except BaseException as error:
            child.close()
            if isinstance(error, TimeoutError):
                return Failure(Status.TIMED_OUT, f"the compiler hung: {error}")
            if isinstance(error, ChildLost):
                return Failure(Status.CRASHED, f"the compiler crashed: {error}")
            raise
        self._idle.append(child)
        if isinstance(answer, TilewrightError):
            raise answer
        return answer and Failure(*answer)

    def _glance(self) -> None:
        watching(self._stop)()
        watching(self._left)()


def _work(connection: Connection) -> None:
    os.nice(_NICENESS)
    while True:
        connection.send(_run(connection.recv()))


def _run(job: Job) -> Failure | TilewrightError | None:
    try:
        job.run()
    except CannotRun as error:
        return Failure(error.status, f"it does not compile: {error}")
    except TilewrightError as error:
        return error
    except OSError as error:
        return TilewrightError(
            f"Cannot compile: {error}. Make room, or set TILEWRIGHT_CACHE or TMPDIR to another "
            "folder; the same command then times the rest."
        )
    except Exception as error:
        return Failure(Status.CRASHED, f"the compiler crashed: {type(error).__name__}: {error}")
    return None
