"""Applies the runner's timing method to Python functions on torch tensors.

It needs only torch and Triton, and uses the current device and stream. The runner keeps the cache
cold by moving through a pool of operands. A user's tensors cannot be moved, so here the cache is
emptied before each use of them, outside the timed span.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import torch
import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from tilewright.core.targets import is_rdna
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.event_timer import EventTimer, NotQueuedAhead, Span
from tilewright.gpu_runner.kernel import CannotRun, Pending, Skipped, finished
from tilewright.gpu_runner.kernels.triton.delay import spin
from tilewright.gpu_runner.throttle_monitor import ThrottleMonitor
from tilewright.gpu_runner.timing import Outcome, TimingUpdate, Trial, time_trials

MAX_LAUNCHES = 6  # in a sample; one from Python costs the host ten times as much as the runner's
HOST_BOUND_METHOD = "cold_with_host"  # of a function that waits for the device, as `.item()` does

_QUEUEING_LIMITS_US = [1000 * 2**attempt for attempt in range(6)]  # for each launch
_AMD_CACHE_BYTES = 256 << 20  # an MI300X's last-level cache, which the runtime does not report
_FLUSH_ROW = 8192  # elements
_LOCK = threading.RLock()  # the timer's flag and events serve one sample at a time


class Call(NamedTuple):
    """One config, ready to launch. Each of its functions may raise CannotRun."""

    launch: Callable[[], object]
    # Queued before each use of the tensors, outside the timed span. It must not synchronise.
    before: Callable[[], object] = lambda: None
    # Gets the first launch's result. Returns the relative error if it is known, or raises Wrong.
    check: Callable[[Any], float | None] = lambda _: None
    programs: int | None = None
    on_copies: Sequence[Callable[[], object]] = ()  # the same launch on copies of the tensors
    has_launched: bool = False  # if so, no untimed launch comes first, and `check` gets None


def device_info() -> DeviceInfo:
    """Describe torch's current GPU as the runner's drivers do."""
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    on_amd = torch.version.hip is not None
    arch = gpu.gcnArchName.partition(":")[0] if on_amd else f"sm_{gpu.major}{gpu.minor}"
    return DeviceInfo(
        backend="hip" if on_amd else "cuda",
        name=gpu.name,
        arch=arch,
        cu_count=gpu.multi_processor_count * (2 if is_rdna(arch) else 1),
        memory_bytes=gpu.total_memory,
        driver=f"HIP {torch.version.hip}" if on_amd else f"CUDA {torch.version.cuda}",
        compiler=f"triton-{triton.__version__}",
        versions={},
    )


def gpu_identities(backend: str) -> list[str]:
    """Return the current GPU's id as the runner's drivers spell it, to share their lock on it."""
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    if backend == "cuda":
        return [str(gpu.uuid).replace("-", "")]
    return [f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"]


class TorchBackend:
    """The part of a back end that a device process needs in order to time Python functions."""

    monitor = None  # the canary is one of the runner's own kernels

    def __init__(self, _name: str) -> None:
        self.device = device_info()

    def start(self) -> None:
        start_timer()


def start_timer() -> None:
    """Compile and calibrate the current device's timer, which its first use would do."""
    with _LOCK:
        _timer(torch.cuda.current_device())


def time_calls(calls: Sequence[Call], best_us: float | None = None) -> list[Outcome]:
    """Check and time the calls, which compete on one problem, and return each one's outcome.

    `best_us` is given if they are one round of a search, as for `timing.time_trials`.
    """
    with _LOCK:
        updates = time_call_trials(len(calls), calls.__getitem__, best_us=best_us)
        outcomes = {update.position: update.outcome for update in updates if update.outcome}
    return [outcomes[position] for position in range(len(calls))]


def time_call_trials(
    count: int,
    prepare: Callable[[int], Call],
    monitor: ThrottleMonitor | None = None,
    best_us: float | None = None,
) -> Iterator[TimingUpdate]:
    """Time `count` calls, and report progress as `timing.time_trials` does."""
    harness = _CallHarness()
    for update in time_trials(
        [""] * count, lambda i: harness.trial(prepare(i)), monitor=monitor, best_us=best_us
    ):
        if update.outcome and harness.is_host_bound:
            update = update._replace(outcome=replace(update.outcome, method=HOST_BOUND_METHOD))
        yield update


@contextmanager
def launch_errors_as_failures() -> Iterator[None]:
    """Raise CannotRun in place of the errors that say that a config or a size does not fit."""
    try:
        yield
    except (OutOfResources, PTXASError, CompileTimeAssertionFailure) as error:
        raise CannotRun((str(error).strip() or repr(error)).splitlines()[-1]) from error
    except torch.OutOfMemoryError as error:
        cause = ". ".join(str(error).split(". ")[1:2]).strip()
        raise Skipped(f"the device is out of memory. {cause}".rstrip(". ")) from error


class _CallHarness:
    """Checks and times calls. It holds the buffer that empties the cache."""

    def __init__(self) -> None:
        self.is_host_bound = False

    def trial(self, call: Call) -> Trial:
        def check() -> Pending[tuple[float, float | None]]:
            # Loading a kernel can wait for the device, so the first launch is not timed.
            with launch_errors_as_failures():
                if not call.has_launched:
                    call.before()
                error = call.check(None if call.has_launched else call.launch())
            return finished((self._time(call, 1), error))

        def sample(launches: int) -> Pending[float]:
            return finished(self._time(call, min(launches, MAX_LAUNCHES)))

        return Trial(check, sample, programs=call.programs, check_is_cold=True)

    def _time(self, call: Call, launches: int) -> float:
        def before() -> None:
            call.before()
            self._flush_cache()

        back_to_back = [call.launch, *call.on_copies][:launches]
        spans = [Span(back_to_back, before)] * (launches // len(back_to_back))
        with launch_errors_as_failures():
            timer, _EVENTS.stream = _timer(torch.cuda.current_device()), torch.cuda.current_stream()
            if not self.is_host_bound:
                try:
                    return timer.queue(lambda: spans)()
                except NotQueuedAhead:
                    self.is_host_bound = True
            return timer.time_with_host(spans)

    @cached_property
    def _flush_cache(self) -> Callable[[], object]:
        """Reads a large buffer. Writing it would leave the timed kernel lines to write back."""
        gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
        size = 2 * _AMD_CACHE_BYTES if torch.version.hip else 5 * gpu.L2_cache_size // 2
        rows = size // (4 * _FLUSH_ROW)
        buffer = torch.empty(rows, _FLUSH_ROW, dtype=torch.float32, device="cuda")
        return partial(torch.sum, buffer, 1, out=buffer.new_empty(rows))


class _TorchEvents(threading.local):
    stream: Any = None  # the current one. Asking torch for it would double the cost of an event

    def event(self) -> Any:
        return torch.cuda.Event(enable_timing=True)

    def record(self, event: Any) -> None:
        event.record(self.stream)

    def is_complete(self, event: Any) -> bool:
        return bool(event.query())

    def elapsed_us(self, start: Any, stop: Any) -> float:
        stop.synchronize()
        return 1e3 * float(start.elapsed_time(stop))


_EVENTS = _TorchEvents()


@cache
def _timer(device: int) -> EventTimer:
    """Return the timer of `device`, which must be the current one."""
    flag = torch.zeros(2, dtype=torch.int32, device="cpu", pin_memory=True)

    def hold(_address: int, polls: int) -> None:
        # Triton builds once for all multiples of 16.
        spin[(1,)](flag, -(-polls // 16) * 16, bool(torch.version.hip), num_warps=1, num_stages=1)

    _EVENTS.stream = None
    return EventTimer(_EVENTS, [flag.data_ptr()], hold, _QUEUEING_LIMITS_US)
