"""Shows progress and the time left. A GPU host may have no library for this."""

import sys
import time
from typing import Self

from tilewright.core.log import log, logs_to_terminal

_TERMINAL_INTERVAL_S = 0.2
_LOG_INTERVAL_S = 10.0


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


class Progress:
    """Rewrites one line on a terminal; in a log, adds a line now and then."""

    def __init__(self, label: str, total: int) -> None:
        self._label, self._total, self._done = label, total, 0
        self._on_terminal = logs_to_terminal()
        self._started = self._shown = time.monotonic()

    def __enter__(self) -> Self:
        if self._on_terminal:
            self._show("")
        return self

    def __exit__(self, *_: object) -> None:
        self._show(f" in {duration(time.monotonic() - self._started)}")
        if self._on_terminal:
            print(file=sys.stderr)

    def advance(self, count: int = 1) -> None:
        self._done += count
        now = time.monotonic()
        interval = _TERMINAL_INTERVAL_S if self._on_terminal else _LOG_INTERVAL_S
        if now - self._shown >= interval and 0 < self._done < self._total:
            left = (now - self._started) * (self._total - self._done) / self._done
            self._show(f", about {duration(left)} left")

    def _show(self, suffix: str) -> None:
        self._shown = time.monotonic()
        line = f"{self._label}: {self._done:,} of {self._total:,}{suffix}"
        if self._on_terminal:
            print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
        else:
            log.info(line)
