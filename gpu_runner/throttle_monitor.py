"""Detects a busy or throttled device by repeatedly timing one fixed instance, the canary."""

import datetime as dt
import json
import math
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tilewright.core.files import atomic_write_text, format_header
from tilewright.gpu_runner.kernel import CannotRun

_INTERVAL_S = 0.2
_MAX_TIME_SHARE = 0.05  # of the run is spent on readings, however slow the device
_MIN_READINGS = 4
_HISTORY_DAYS = 7  # a lasting change of speed becomes normal, and shows as a regression
_HEADER = format_header("reference", 1)


class ThrottleMonitor:
    """Calls `read` to time the canary. A reading over `tolerance` times the normal one is slow.

    The normal reading is the lower quartile of this run's readings, or the median of recent days if
    that is lower, since a device may be busy for a whole run. `history_file` stores those days.

    `synchronize` waits for queued work, so that the wait does not count as the cost of a reading.
    """

    def __init__(
        self,
        read: Callable[[], float],
        tolerance: float,
        history_file: Path,
        synchronize: Callable[[], None] = lambda: None,
    ) -> None:
        self._synchronize = synchronize
        self._read, self._tolerance, self._history_file = read, tolerance, history_file
        self._history = _read_history(history_file)
        self._readings: list[float] = []
        self._normal_us, self._next_reading_at, self._cost_s = math.inf, -math.inf, 0.0
        self._is_slow: bool | None = None
        self.slow_count = 0  # how often the device has been found slow

    def is_disturbed(self) -> bool | None:
        """Return whether the device is slow, by a recent reading. None if the canary cannot run."""
        if time.monotonic() >= self._next_reading_at:
            self._synchronize()
            try:
                while len(self._readings) < _MIN_READINGS:
                    self._take_reading()
                # One slow reading may be noise, so it takes two in a row.
                self._is_slow = all(
                    self._take_reading() > self._tolerance * self._normal_us for _ in range(2)
                )
                self.slow_count += self._is_slow
            except CannotRun:
                self._is_slow = None
            self._next_reading_at = time.monotonic() + max(
                _INTERVAL_S, self._cost_s / _MAX_TIME_SHARE
            )
        return self._is_slow

    def _take_reading(self) -> float:
        began = time.monotonic()
        self._readings.append(self._read())
        self._cost_s = time.monotonic() - began
        count = len(self._readings)
        if count >= _MIN_READINGS and count.bit_count() == 1:
            self._normal_us = self._update_history(sorted(self._readings)[count // 4])
        return self._readings[-1]

    def _update_history(self, run_us: float) -> float:
        """Store this run's normal reading as today's, and return the one to compare with."""
        days, today = dict(self._history), str(dt.date.today())
        days[today] = min(run_us, days.get(today, run_us))
        days = dict(sorted(days.items())[-_HISTORY_DAYS:])
        with suppress(OSError):  # with a read-only cache, only the history is lost
            atomic_write_text(self._history_file, json.dumps({**_HEADER, "days": days}))
        return min(run_us, statistics.median_low(days.values()))


def _read_history(history_file: Path) -> dict[str, float]:
    """Return each day's normal reading. A missing, damaged or incompatible file counts as empty."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        document = json.loads(history_file.read_text())
        if _HEADER.items() <= document.items():
            return {day: float(us) for day, us in document["days"].items() if us > 0}
    return {}
