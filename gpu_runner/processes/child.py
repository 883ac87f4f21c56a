"""Child processes that start clean, and that leave nothing behind however they or we end."""

import errno
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from tilewright.core.log import log_to_stderr

# An idle BLAS thread spins for a while, and would slow the CPU kernel that is being timed.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_SECRETS = ("TILEWRIGHT_BROKER_URL",)
_EXIT_TIMEOUT_S = 20.0  # a process that is stuck in a dead GPU's driver cannot be killed
_POLL_S = 0.1  # how often a wait looks whether the run has been stopped

_original_thread_limits: dict[str, str | None] = {}  # in a child, what _ONE_THREAD replaced


class ChildDied(Exception):
    """The child died; the message says how."""


class RunStopped(Exception):
    """The run is over, so a thread must leave what it was doing."""


def user_environment() -> dict[str, str]:
    """For what we start: without our secrets, or the limits that a child has set for itself."""
    variables = {**os.environ, **_original_thread_limits, **dict.fromkeys(_SECRETS)}
    return {name: value for name, value in variables.items() if value is not None}


def describe_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "SIGKILL (out of memory?)"
    return signal.Signals(-code).name if -code in tuple(signal.Signals) else f"exit status {code}"


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ChildProcess:
    """Runs `work(connection, *arguments)` in a new interpreter, and receives what it sends.

    What it prints goes to our stderr, unless it is `quiet`.
    """

    def __init__(
        self,
        work: Callable[..., None],
        *arguments: object,
        environment: Mapping[str, str] | None = None,
        quiet: bool = False,
    ) -> None:
        self._connection, theirs = Pipe()
        guard = Path(__file__).with_name("guard.py")
        with theirs:
            self._guard = subprocess.Popen(
                [sys.executable, "-P", guard, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**user_environment(), **(environment or {})},
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        assert self._guard.stderr
        self._printing, self._printed, self._quiet = self._guard.stderr.fileno(), b"", quiet
        self._events = select.poll()
        for descriptor in (self._connection.fileno(), self._printing):
            self._events.register(descriptor, select.POLLIN)
        self.send(sys.path)
        self.send((work, arguments))

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` will say how the child ended
            self._connection.send(message)

    def poll(self, within_s: float) -> bool:
        """Whether `receive` would return, or raise, at once."""
        ready = dict(self._events.poll(1e3 * within_s))
        if self._printing in ready:
            self._note(os.read(self._printing, 1 << 16))
        return self._connection.fileno() in ready

    def receive(self, timeout_s: float, glance: Callable[[], None] = lambda: None) -> Any:
        """The next message. `glance` is called now and then, and may end the wait by raising."""
        deadline = time.monotonic() + timeout_s
        while not self.poll(_POLL_S):
            glance()
            if time.monotonic() > deadline:
                raise TimeoutError(f"no answer in {timeout_s:g} s")
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise ChildDied(self._last_words()) from None

    def close(self) -> None:
        if not self._connection.closed:
            with suppress(subprocess.TimeoutExpired):
                self._guard.communicate(timeout=_EXIT_TIMEOUT_S)
            self._connection.close()

    def _note(self, printed: bytes) -> None:
        self._printed = (self._printed + printed)[-4096:]
        if printed and not self._quiet:
            print(printed.decode(errors="replace"), end="", file=sys.stderr)

    def _last_words(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._guard.wait(5)  # closing its stdin now could change how the child ends
        code = b""
        with suppress(subprocess.TimeoutExpired):
            code, printed = self._guard.communicate(timeout=_EXIT_TIMEOUT_S)
            self._note(printed)
        self._connection.close()
        how = describe_exit(int(code or -signal.SIGKILL))
        last = self._printed.decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([f"the process ended with {how}", *(line[:300] for line in last)])


def stop_checker(stop: threading.Event) -> Callable[[], None]:
    """A `glance` that raises Stopped once `stop` is set."""

    def glance() -> None:
        if stop.is_set():
            raise RunStopped

    return glance


def child_main(connection: Connection) -> None:
    """The child's side."""
    _original_thread_limits.update({name: os.environ.get(name) for name in _ONE_THREAD})
    os.environ.update(_ONE_THREAD)
    log_to_stderr()
    work, arguments = connection.recv()
    work(connection, *arguments)
