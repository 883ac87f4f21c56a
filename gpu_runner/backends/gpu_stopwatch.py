"""Device time, with the host's overhead kept out of it."""

import math
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

from tilewright.gpu_runner.backends.gpu_launcher import Launcher
from tilewright.gpu_runner.drivers.base import Driver
from tilewright.gpu_runner.kernel import CannotRun, Draw, Kernel
from tilewright.gpu_runner.kernels.triton.support.delay import delay
from tilewright.gpu_runner.operands.memory import Memory

_CALIBRATION_TURNS = 100_000
_SPIN_STEP = 1.1  # spins are rounded up to a power of this, so that few need preparing
_USUAL_HOST_US = 25.0  # to queue a launch, until a kernel's own figure is known
_EVENTS_US, _MARGIN = 20.0, 1.15
_ATTEMPTS = 13


class Stopwatch:
    """Queues launches between two events, behind a kernel that spins while the host catches up.

    Queueing the next sample while this one runs saves nothing, and doubles the bias.
    """

    def __init__(
        self, driver: Driver, launcher: Launcher, memory: Memory, meanwhile: Callable[[], None]
    ) -> None:
        self._meanwhile = meanwhile  # what the host does while the device runs a sample
        self._driver, self._launcher, self._memory = driver, launcher, memory
        self._start, self._stop = driver.event(), driver.event()
        self._spinners: dict[int, Kernel] = {}
        self._host_us: WeakKeyDictionary[Kernel, float] = WeakKeyDictionary()
        self._turns_per_us = max(self._spin_rate() for _ in range(5))

    def time(self, kernel: Kernel, draw: Draw) -> float:
        host_us = self._host_us.get(kernel, _USUAL_HOST_US)
        for attempt in range(_ATTEMPTS):
            launches = draw()
            head_start_us = (_MARGIN * host_us * len(launches) + _EVENTS_US) * 2**attempt
            steps = math.ceil(math.log(1 + self._turns_per_us * head_start_us, _SPIN_STEP))
            self._spin(round(_SPIN_STEP**steps))
            self._driver.record(self._start)
            began = time.perf_counter()
            for addresses in launches:
                kernel.launch(addresses)
            queueing_us = 1e6 * (time.perf_counter() - began)
            self._driver.record(self._stop)
            # Had the device reached the first event by now, it might have waited for the host.
            ahead = not self._driver.reached(self._start)
            if len(launches) > 1:
                self._meanwhile()
            elapsed_us = self._driver.elapsed_us(self._start, self._stop)
            if ahead:
                self._host_us[kernel] = queueing_us / len(launches)
                return elapsed_us / len(launches)
        raise CannotRun("its launches cannot be queued ahead of the device, so it cannot be timed")

    def _spin(self, turns: int) -> None:
        if turns not in self._spinners:
            self._spinners[turns] = self._launcher.prepare([delay(turns)])
        self._spinners[turns].launch({"sink": self._memory.buffer("sink", 4)})

    def _spin_rate(self) -> float:
        self._driver.record(self._start)
        self._spin(_CALIBRATION_TURNS)
        self._driver.record(self._stop)
        return _CALIBRATION_TURNS / self._driver.elapsed_us(self._start, self._stop)
