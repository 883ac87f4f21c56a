"""Runs a function in a new interpreter, which leaves no process behind however either side ends."""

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
_POLL_S = 0.1  # how often a wait checks whether the run has been stopped

_original_thread_limits: dict[str, str | None] = {}  # in a child: the values before _ONE_THREAD

PollCallback = Callable[[], None]  # called regularly during a wait, which it can end by raising


class ChildDied(Exception):
    """The child process ended unexpectedly. The message says how."""


class RunStopped(Exception):
    """Raised in a thread to make it stop, because the run is over."""


def raise_if_stopped(stop: threading.Event) -> None:
    if stop.is_set():
        raise RunStopped


def user_environment() -> dict[str, str]:
    """Return the environment for a new process, without secrets or a child's thread limits."""
    variables = {**os.environ, **_original_thread_limits, **dict.fromkeys(_SECRETS)}
    return {name: value for name, value in variables.items() if value is not None}


def describe_exit(code: int) -> str:
    """Return a return code in words, such as `SIGSEGV` or `exit status 3`."""
    if code == -signal.SIGKILL:
        return "SIGKILL (out of memory?)"
    return signal.Signals(-code).name if -code in tuple(signal.Signals) else f"exit status {code}"


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class ChildProcess:
    """Runs `function(connection, *arguments)` in a new interpreter, and exchanges messages with it.

    The child's output is forwarded to this process's stderr, unless `quiet` is set.
    """

    def __init__(
        self,
        function: Callable[..., None],
        *arguments: object,
        environment: Mapping[str, str] | None = None,
        quiet: bool = False,
    ) -> None:
        self._connection, child_end = Pipe()
        guard = Path(__file__).with_name("guard.py")
        with child_end:
            self._guard = subprocess.Popen(
                [sys.executable, "-P", guard, str(child_end.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**user_environment(), **(environment or {})},
                pass_fds=[child_end.fileno()],
                process_group=0,
            )
        assert self._guard.stderr
        self._stderr, self._stderr_tail, self._quiet = self._guard.stderr.fileno(), b"", quiet
        self._events = select.poll()
        for descriptor in (self._connection.fileno(), self._stderr):
            self._events.register(descriptor, select.POLLIN)
        self.send(sys.path)
        self.send((function, arguments))

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `receive` will say how the child ended
            self._connection.send(message)

    def poll(self, within_s: float) -> bool:
        """Wait up to `within_s`, and return whether `receive` would return or raise at once."""
        ready = dict(self._events.poll(1e3 * within_s))
        if self._stderr in ready:
            self._keep_output(os.read(self._stderr, 1 << 16))
        return self._connection.fileno() in ready

    def receive(self, timeout_s: float, on_poll: PollCallback = lambda: None) -> Any:
        """Return the next message, or raise TimeoutError or ChildDied."""
        deadline = time.monotonic() + timeout_s
        while not self.poll(_POLL_S):
            on_poll()
            if time.monotonic() > deadline:
                raise TimeoutError(f"no answer in {timeout_s:g} s")
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise ChildDied(self._describe_death()) from None

    def close(self) -> None:
        """Kill the child and its descendants, by writing to the guard's stdin.

        Closing it would not do if this process has forked, as a data loader does.
        """
        if not self._connection.closed:
            with suppress(subprocess.TimeoutExpired):
                self._guard.communicate(b"\n", timeout=_EXIT_TIMEOUT_S)
            self._connection.close()

    def _keep_output(self, output: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + output)[-4096:]
        if output and not self._quiet:
            sys.stderr.write(output.decode(errors="replace"))

    def _describe_death(self) -> str:
        """Return how the child ended, with the last line that it printed."""
        with suppress(subprocess.TimeoutExpired):
            self._guard.wait(5)  # closing its stdin now could change how the child ends
        code = b""
        with suppress(subprocess.TimeoutExpired):
            code, output = self._guard.communicate(timeout=_EXIT_TIMEOUT_S)
            self._keep_output(output)
        self._connection.close()
        ending = describe_exit(int(code or -signal.SIGKILL))
        last_line = self._stderr_tail.decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([f"the process ended with {ending}", *(line[:300] for line in last_line)])


def child_main(connection: Connection) -> None:
    """Run in the child: receive the function and call it."""
    _original_thread_limits.update({name: os.environ.get(name) for name in _ONE_THREAD})
    os.environ.update(_ONE_THREAD)
    log_to_stderr()
    function, arguments = connection.recv()
    function(connection, *arguments)
