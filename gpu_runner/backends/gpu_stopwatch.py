"""Device time, with the host's overhead kept out of it."""

import itertools
import math
import time
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from gpu_runner.backends.gpu_launcher import Launcher
from gpu_runner.drivers.base import Driver
from gpu_runner.kernel import CannotRun, Draw, Kernel, Samples
from gpu_runner.kernels.triton.support.delay import delay
from gpu_runner.operands.memory import Memory

_CALIBRATION_TURNS = 100_000
_SPIN_STEP = 1.2  # spins are rounded up to a power of this, so that few need preparing
_EVENTS_US = 40.0  # what the host needs for a sample besides its launches
_MARGIN = 1.3
_ATTEMPTS = 9


class _Pace(NamedTuple):
    """How long the host takes to queue a launch of some kernel, and the device to run it."""

    host_us: float = 30.0
    device_us: float = 0.0

    def head_start_us(self, launches: int, samples: int) -> float:
        """What the host needs in order to queue each sample before the device comes to it."""
        queueing = _MARGIN * self.host_us * launches + _EVENTS_US
        return queueing + (samples - 1) * max(0, queueing - self.device_us * launches / _MARGIN)


class Stopwatch:
    """Queues launches between events, behind a kernel that spins to give the host a head start."""

    def __init__(self, driver: Driver, launcher: Launcher, memory: Memory) -> None:
        self._driver, self._launcher, self._memory = driver, launcher, memory
        self._events: list[Any] = []
        self._spinners: dict[int, Kernel] = {}
        self._paces: WeakKeyDictionary[Kernel, _Pace] = WeakKeyDictionary()
        self._turns_per_us = max(self._spin_rate() for _ in range(5))

    def time(self, kernel: Kernel, draw: Draw) -> list[float]:
        pace = self._paces.get(kernel, _Pace())
        for attempt in range(_ATTEMPTS):
            samples = draw()
            launches, events = len(samples[0]), self._some_events(len(samples) + 1)
            head_start_us = pace.head_start_us(launches, len(samples)) * 3**attempt
            steps = math.ceil(math.log(1 + self._turns_per_us * head_start_us, _SPIN_STEP))
            self._spin(round(_SPIN_STEP**steps))
            host_us = self._queue(kernel, samples, events)
            if host_us is not None:
                spans = itertools.pairwise(events)
                times = [self._driver.elapsed_us(start, stop) / launches for start, stop in spans]
                self._paces[kernel] = _Pace(host_us, min(times))
                return times
            self._driver.synchronize()
        raise CannotRun("its launches cannot be queued ahead of the device, so it cannot be timed")

    def _queue(self, kernel: Kernel, samples: Samples, events: list[Any]) -> float | None:
        """The host's microseconds a launch; None if the device may have waited for it."""
        host_s = math.inf
        self._driver.record(events[0])
        for sample, (start, stop) in zip(samples, itertools.pairwise(events), strict=True):
            began = time.perf_counter()
            for addresses in sample:
                kernel.launch(addresses)
            host_s = min(host_s, (time.perf_counter() - began) / len(sample))
            self._driver.record(stop)
            if self._driver.reached(start):
                return None
        return 1e6 * host_s

    def _some_events(self, count: int) -> list[Any]:
        self._events += [self._driver.event() for _ in range(count - len(self._events))]
        return self._events[:count]

    def _spin(self, turns: int) -> None:
        if turns not in self._spinners:
            self._spinners[turns] = self._launcher.prepare([delay(turns)])
        self._spinners[turns].launch({"sink": self._memory.buffer("sink", 4)})

    def _spin_rate(self) -> float:
        start, stop = self._some_events(2)
        self._driver.record(start)
        self._spin(_CALIBRATION_TURNS)
        self._driver.record(stop)
        return _CALIBRATION_TURNS / self._driver.elapsed_us(start, stop)
