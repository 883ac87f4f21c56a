"""Child processes that start clean and never outlive their parent."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any

# A GPU context does not survive a fork.
CONTEXT = multiprocessing.get_context("spawn")

# An idle BLAS thread spins for a while, and would slow the CPU kernel that is being timed.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class ChildLost(Exception):
    """The child died; the message says how."""


def follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end this process when the parent ends, even by SIGKILL."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        wait([parent.sentinel])
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Child:
    """Runs `work(connection, *arguments)` in another process, and receives what it sends."""

    def __init__(self, work: Callable[..., None], *arguments: object) -> None:
        self.connection, theirs = CONTEXT.Pipe()
        self._process = CONTEXT.Process(target=_serve, args=(work, theirs, *arguments))
        with _environment(_ONE_THREAD):
            self._process.start()
        theirs.close()

    def receive(self, timeout_s: float) -> Any:
        if not self.connection.poll(timeout_s):
            raise TimeoutError(f"no answer in {timeout_s:g} s")
        try:
            return self.connection.recv()
        except (EOFError, ConnectionError):
            self._process.join(timeout_s)
            code = self._process.exitcode or 0
            how = signal.Signals(-code).name if code < 0 else f"exit status {code}"
            raise ChildLost(f"the process ended with {how}") from None

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()


def _serve(work: Callable[..., None], connection: Connection, *arguments: object) -> None:
    follow_parent()
    work(connection, *arguments)


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
