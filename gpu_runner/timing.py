"""How one problem's instances are checked and timed, whatever the back end."""

import datetime as dt
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.status import Status
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel
from tilewright.gpu_runner.operands.tensors import Access
from tilewright.gpu_runner.throttle_monitor import ThrottleMonitor

# MERGED: One problem's operands and reference, on any back end's device.


class ProblemHarness:
    """It lasts until the next one is made, which reuses its memory."""

    def __init__(self, backend: Backend, problem: Problem) -> None:
        self._backend, self._memory = backend, backend.memory
        reference = backend.reference(problem)
        self.tolerance = reference.tolerance
        self._memory.reserve(reference.tensors, backend.check_bytes(reference))
        self._pools = {tensor: self._memory.pool(tensor) for tensor in reference.tensors}
        self._tables = {name: self._memory.table(name, t) for name, t in reference.tables.items()}
        # A reference describes the operands at the start of their pools.
        self._checked = {tensor.name: pool.address for tensor, pool in self._pools.items()}
        self._check = backend.check(reference, self._checked)
        self._spoiled = [tensor for tensor in self._pools if tensor.access is Access.CLOBBERED]
        self._used: list[dict[str, int]] = []

    def check(self, kernel: Kernel) -> tuple[float, float]:
        """Launch once into a poisoned output. Returns the microseconds and the relative error."""
        addresses = self._checked | self._fixed(kernel)

        def draw() -> Sequence[Addresses]:
            for tensor in self._pools:
                if tensor.access is Access.WRITTEN:
                    self._memory.poison(addresses[tensor.name], tensor.size)
            self._memory.poison(addresses["workspace"], kernel.workspace_bytes)
            self._check.write_inputs()
            self._used = [addresses]
            return self._used

        time_us = self._backend.time(kernel, draw)
        error = self._check.error()
        self._restore()
        return time_us, error

    def time(self, kernel: Kernel, launches: int) -> float:
        """The mean microseconds of up to `launches` launches, on operands that no cache holds."""
        fixed = self._fixed(kernel)
        # No launch may read what an earlier one spoiled: repeated transforms grow without bound.
        launches = min([launches, *(self._pools[t].turns(t.size) for t in self._spoiled)])

        def draw() -> Sequence[Addresses]:
            self._restore()
            self._used = [dict(fixed) for _ in range(launches)]
            for tensor, pool in self._pools.items():
                places = pool.take(tensor.size, launches)
                for addresses, address in zip(self._used, places, strict=True):
                    addresses[tensor.name] = address
            return self._used

        time_us = self._backend.time(kernel, draw)
        self._restore()
        return time_us

    def _fixed(self, kernel: Kernel) -> dict[str, int]:
        workspace = self._memory.buffer("workspace", kernel.workspace_bytes)
        return self._tables | {"workspace": workspace}

    def _restore(self) -> None:
        """Refill spoiled inputs after their use. Before it, that would leave them in the cache."""
        for addresses in self._used:
            for tensor in self._spoiled:
                self._memory.refill(tensor, addresses[tensor.name], tensor.size)
        self._used = []


_MAX_SPREAD = 0.007  # if the first two samples differ by more, there is a third
_EXTRA_SAMPLES = 3  # for a contender that has a rival
_MAX_FINALISTS = 16
_CONTENDER_RATIO = 1.15  # times the best of its family
# Reading the clock costs a sample about 1 us, which its launches share.
_SAMPLE_US, _MAX_LAUNCHES = 700.0, 8
_SINGLE_SAMPLE_US = (
    100.0  # one sample is enough if a launch is over this, and twice the best so far
)


def _now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None
    samples_us: tuple[float, ...] = ()
    rel_error: float | None = None
    occupancy: int | None = None
    measured_at: dt.datetime = field(default_factory=_now)
    method: str | None = "cold"
    disturbed: bool | None = None  # None where nothing watched the device

    @classmethod
    def failure(cls, status: Status, reason: str) -> Self:
        return cls(status, reason)

    @property
    def time_us(self) -> float:
        return statistics.median(self.samples_us)


class TimingUpdate(NamedTuple):
    """Work on an instance has started (no outcome), or has given its outcome so far."""

    position: int
    outcome: Outcome | None = None
    provisional: bool = False  # whether a later report may revise it


def time_problem(backend: Backend, instances: Sequence[Instance]) -> Iterator[TimingUpdate]:
    """Check and time instances of one problem, then time the contenders again."""
    bench: ProblemHarness | None = None
    contenders: dict[int, tuple[Kernel, Outcome]] = {}
    best: dict[str, float] = {}

    def contends(position: int, outcome: Outcome) -> bool:
        return outcome.time_us <= _CONTENDER_RATIO * best[instances[position].family]

    for position, instance in enumerate(instances):
        best_us = best.get(instance.family, math.inf)
        try:
            if objection := backend.why_unsupported(instance):
                raise CannotRun(objection)
            bench = bench or ProblemHarness(backend, instance.problem)
            yield TimingUpdate(position)
            kernel = backend.prepare(instance)
            for following in instances[position + 1 : position + 2]:
                backend.prefetch(following)
            outcome = _measure_monitored(backend.monitor, partial(_measure, bench, kernel, best_us))
        except CannotRun as error:
            outcome = Outcome.failure(error.status, str(error))
        if outcome.status is Status.OK:
            best[instance.family] = min(outcome.time_us, best_us)
            if contends(position, outcome):
                contenders[position] = kernel, outcome
        yield TimingUpdate(position, outcome, provisional=position in contenders)

    rivals: dict[str, list[int]] = defaultdict(list)
    for position in sorted(contenders, key=lambda at: contenders[at][1].time_us):
        if contends(position, contenders[position][1]):
            rivals[instances[position].family].append(position)
    finalists = (at for each in rivals.values() if len(each) > 1 for at in each[:_MAX_FINALISTS])
    for position in sorted(finalists):
        kernel, outcome = contenders[position]
        if bench:
            yield TimingUpdate(position)
            with suppress(CannotRun):  # its first samples stand
                outcome = _measure_monitored(
                    backend.monitor, partial(_measure_again, bench, kernel, outcome)
                )
            yield TimingUpdate(position, outcome)


def _measure_monitored(watch: ThrottleMonitor, measure: Callable[[], Outcome]) -> Outcome:
    before = watch.is_disturbed()
    outcome = measure()
    if outcome.status is not Status.OK:
        return outcome
    return replace(outcome, disturbed=outcome.disturbed or watch.is_disturbed() or before)


def _measure(bench: ProblemHarness, kernel: Kernel, best_us: float) -> Outcome:
    first_us, error = bench.check(kernel)
    if not error <= bench.tolerance:
        reason = f"relative error {error:.3g}, where {bench.tolerance:.3g} is allowed"
        return Outcome.failure(Status.WRONG, reason)
    # The checked launch pays for first use, so it only says how long a sample should be.
    launches = _launches_per_sample(first_us)
    samples = [bench.time(kernel, launches)]
    if _launches_per_sample(samples[0]) > 2 * launches:
        launches = _launches_per_sample(samples.pop())
    if not samples or samples[0] <= max(_SINGLE_SAMPLE_US, 2 * best_us):
        samples += [bench.time(kernel, launches) for _ in range(2 - len(samples))]
        if max(samples) > (1 + _MAX_SPREAD) * min(samples):
            samples.append(bench.time(kernel, launches))
    return Outcome(Status.OK, None, tuple(samples), error, kernel.occupancy)


def _measure_again(bench: ProblemHarness, kernel: Kernel, outcome: Outcome) -> Outcome:
    more = (
        bench.time(kernel, _launches_per_sample(outcome.time_us)) for _ in range(_EXTRA_SAMPLES)
    )
    return replace(outcome, samples_us=(*outcome.samples_us, *more))


def _launches_per_sample(about_us: float) -> int:
    return max(1, round(_SAMPLE_US / max(about_us, _SAMPLE_US / _MAX_LAUNCHES)))
