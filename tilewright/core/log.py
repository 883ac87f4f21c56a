"""Provides the `tilewright` logger and a progress display, with only the standard library."""

import logging
import sys
import time
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

log = logging.getLogger("tilewright")

_TERMINAL_INTERVAL_S = 0.2  # between updates of a progress line
_LOG_INTERVAL_S = 10.0


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # On a terminal the message replaces the progress line, which is then drawn again below it.
        clear_line = "\r\x1b[K" if sys.stderr.isatty() else ""
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        print(f"{clear_line}{prefix}{record.getMessage()}", file=sys.stderr, flush=True)


_STDERR = _StderrHandler()


def log_to_stderr() -> None:
    """Show every message on stderr. Only programs call this; library code leaves logging alone."""
    log.addHandler(_STDERR)
    log.setLevel(logging.INFO)
    log.propagate = False


@contextmanager
def showing_messages() -> Iterator[None]:
    """Show a long call's progress on stderr, unless the program has set up this logger itself."""
    if log.handlers or log.level or log.isEnabledFor(logging.INFO):
        yield
        return
    propagates = log.propagate
    log_to_stderr()
    try:
        yield
    finally:
        log.removeHandler(_STDERR)
        log.setLevel(logging.NOTSET)
        log.propagate = propagates


def logs_to_terminal() -> bool:
    """Return whether a program shows the messages on a terminal, where a line can be redrawn."""
    return _STDERR in log.handlers and sys.stderr.isatty()


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def pluralise(count: int, noun: str) -> str:
    """Return a count with its noun, in the plural if needed."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_table(
    columns: Sequence[str], rows: Iterable[Sequence[str]], text_columns: Container[int] = ()
) -> str:
    """Align cells under their headings, where `tabulate` is not installed.

    Cells are aligned to the right, except in the columns at the positions `text_columns`.
    """
    lines = [columns, *rows]
    specs = [
        f"{'<' if position in text_columns else '>'}{max(map(len, column))}"
        for position, column in enumerate(zip(*lines, strict=True))
    ]
    return "\n".join("  ".join(map(format, line, specs)).rstrip() for line in lines)


class Progress:
    """Shows progress and the time left: as one redrawn line on a terminal, or else in the log."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._on_terminal = logs_to_terminal()
        self._started = self._last_shown = time.monotonic()
        self._first: tuple[float, int] | None = None  # the wait for it may have been for compilers

    def __enter__(self) -> Self:
        if self._on_terminal:
            self._show("")
        return self

    def __exit__(self, *_: object) -> None:
        self._show(f" in {format_duration(time.monotonic() - self._started)}")
        if self._on_terminal:
            print(file=sys.stderr)

    def advance(self, count: int = 1) -> None:
        self._done += count
        now = time.monotonic()
        first_at, first_done = self._first = self._first or (now, self._done)
        interval = _TERMINAL_INTERVAL_S if self._on_terminal else _LOG_INTERVAL_S
        if now - self._last_shown >= interval and first_done < self._done < self._total:
            remaining_s = (now - first_at) * (self._total - self._done) / (self._done - first_done)
            self._show(f", about {format_duration(remaining_s)} left")

    def _show(self, suffix: str) -> None:
        self._last_shown = time.monotonic()
        line = f"{self._label}: {self._done:,} of {self._total:,}{suffix}"
        if self._on_terminal:
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
        else:
            log.info(line)
