"""Time limits for an instance, a build and a whole run, and stopping a run on SIGTERM."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

RESUME_HINT = "What was timed is saved, and the same command times the rest."
STOPPED_MESSAGE = f"Stopped. {RESUME_HINT}"


@dataclass(frozen=True)
class Timeouts:
    timeout_s: float = 120.0  # for one instance
    build_timeout_s: float = 300.0  # for one build of a kernel
    deadline: float | None = None  # the value of time.monotonic() at which the run stops

    @property
    def expired(self) -> bool:
        """Whether the run's deadline has passed."""
        return self.deadline is not None and time.monotonic() >= self.deadline


def deadline_in(minutes: float | None) -> float | None:
    return None if minutes is None else time.monotonic() + 60 * minutes


@contextmanager
def sigterm_as_interrupt() -> Iterator[None]:
    """Make a scheduler's SIGTERM raise KeyboardInterrupt. Use it only in the main thread."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
