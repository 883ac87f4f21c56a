"""Tells when a device is busy or throttling, by timing one reference instance again and again."""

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

_INTERVAL_S = 0.1
_MAX_TIME_SHARE = 0.05  # of the time goes to readings, however slow the device
_MIN_READINGS = 4
_HISTORY_DAYS = 7  # so a lasting change of speed becomes the norm, and shows as a regression
_HEADER = format_header("reference", 1)


class ThrottleMonitor:
    """`read` times the reference. A reading over `tolerance` times the usual one is slow.

    The usual reading is the lower quartile of this run's, or the median of recent days' if that
    is less: a device may be busy for a whole run. `notebook` is the file that holds those days.
    """

    def __init__(self, read: Callable[[], float], tolerance: float, notebook: Path) -> None:
        self._read, self._tolerance, self._notebook = read, tolerance, notebook
        self._earlier = _read_history(notebook)
        self._readings: list[float] = []
        self._usual_us, self._due, self._cost_s = math.inf, -math.inf, 0.0
        self._is_slow: bool | None = None

    def is_disturbed(self) -> bool | None:
        """The verdict of a reading that is fresh enough. None if none could be taken."""
        if time.monotonic() >= self._due:
            try:
                while len(self._readings) < _MIN_READINGS:
                    self._take()
                # One slow reading can be chance.
                self._is_slow = all(
                    self._take() > self._tolerance * self._usual_us for _ in range(2)
                )
            except CannotRun:
                self._is_slow = None
            self._due = time.monotonic() + max(_INTERVAL_S, self._cost_s / _MAX_TIME_SHARE)
        return self._is_slow

    def _take(self) -> float:
        began = time.monotonic()
        self._readings.append(self._read())
        self._cost_s = time.monotonic() - began
        count = len(self._readings)
        if count >= _MIN_READINGS and count.bit_count() == 1:
            self._usual_us = self._remember(sorted(self._readings)[count // 4])
        return self._readings[-1]

    def _remember(self, own_us: float) -> float:
        """Note this run's usual reading as today's, and give the one to judge by."""
        days, today = dict(self._earlier), str(dt.date.today())
        days[today] = min(own_us, days.get(today, own_us))
        days = dict(sorted(days.items())[-_HISTORY_DAYS:])
        with suppress(OSError):  # a read-only cache costs only this memory
            atomic_write_text(self._notebook, json.dumps({**_HEADER, "days": days}))
        return min(own_us, statistics.median_low(days.values()))


def _read_history(notebook: Path) -> dict[str, float]:
    """A notebook that is missing, damaged or of another version is begun again."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        page = json.loads(notebook.read_text())
        if _HEADER.items() <= page.items():
            return {day: float(us) for day, us in page["days"].items() if us > 0}
    return {}
