"""Device time, with the host's overhead kept out of it."""

from collections.abc import Callable, Sequence

from gpu_runner.backends.gpu_launcher import Launcher
from gpu_runner.drivers.base import Driver
from gpu_runner.kernel import Addresses, CannotRun, Kernel
from gpu_runner.kernels.triton.support.delay import delay
from gpu_runner.operands.memory import Memory

_CALIBRATION_TURNS = 100_000
_HOST_US = 30.0  # about what the host needs to queue one launch or event
_ATTEMPTS = 8


class Stopwatch:
    """Queues launches between two events, behind a kernel that spins while the host catches up."""

    def __init__(self, driver: Driver, launcher: Launcher, memory: Memory) -> None:
        self._driver, self._launcher, self._memory = driver, launcher, memory
        self._start, self._stop = driver.event(), driver.event()
        self._spinners: dict[int, Kernel] = {}
        self._turns_per_us = max(self._spin_rate() for _ in range(5))

    def time(self, kernel: Kernel, draw: Callable[[], Sequence[Addresses]]) -> float:
        """The mean microseconds of a launch on each of `draw()`."""
        for attempt in range(_ATTEMPTS):
            tensors = draw()
            self._spin(round(self._turns_per_us * _HOST_US * (len(tensors) + 2)) << 2 * attempt)
            self._driver.record(self._start)
            for each in tensors:
                kernel.launch(each)
            self._driver.record(self._stop)
            # Had the device reached the first event by now, it might have waited for the host.
            ahead = not self._driver.reached(self._start)
            elapsed_us = self._driver.elapsed_us(self._start, self._stop)
            if ahead:
                return elapsed_us / len(tensors)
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
