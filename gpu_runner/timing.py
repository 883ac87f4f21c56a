"""How one problem's instances are checked and timed, whatever the back end."""

import datetime as dt
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from gpu_runner.backends.base import Backend
from gpu_runner.backends.bench import Bench
from gpu_runner.kernel import CannotRun, Kernel
from workloads.families import FAMILIES
from workloads.instances import Instance
from workloads.outcomes import Status

_SAMPLES = 3
_EXTRA_SAMPLES = 6  # for a contender
_CONTENDER = 1.15  # times the best of its family
_MOST_LAUNCHES = 8  # in a sample; they share the cost of reading the clock
_SAMPLE_US = 1_000.0
_HOPELESS_US = 150.0  # one launch is enough if it is over this, and twice the best so far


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


class Report(NamedTuple):
    """Work on an instance has started (no outcome), or has given its outcome so far."""

    position: int
    outcome: Outcome | None = None


def time_problem(backend: Backend, instances: Sequence[Instance]) -> Iterator[Report]:
    """Check and time instances of one problem, then time the contenders again."""
    bench: Bench | None = None
    timed: dict[int, tuple[Kernel, Outcome]] = {}
    best: dict[str, float] = {}
    for position, instance in enumerate(instances):
        try:
            _require_legal(backend, instance)
            bench = bench or Bench(backend, instance.problem)
            yield Report(position)
            kernel = backend.prepare(instance)
            outcome = _measure(bench, kernel, best.get(instance.family, math.inf))
        except CannotRun as error:
            outcome = Outcome.failure(error.status, str(error))
        if outcome.status is Status.OK:
            timed[position] = kernel, outcome
            best[instance.family] = min(outcome.time_us, best.get(instance.family, math.inf))
        yield Report(position, outcome)

    for position, (kernel, outcome) in timed.items():
        if bench and outcome.time_us <= _CONTENDER * best[instances[position].family]:
            yield Report(position)
            more = _sample(bench, kernel, outcome.time_us, _EXTRA_SAMPLES)
            yield Report(position, replace(outcome, samples_us=outcome.samples_us + more))


def _require_legal(backend: Backend, instance: Instance) -> None:
    if instance.family not in backend.device.versions:
        raise CannotRun(f"this runner has no family {instance.family}")
    if objection := FAMILIES[instance.family].objection(instance.problem, instance.config):
        raise CannotRun(objection)


def _measure(bench: Bench, kernel: Kernel, best_us: float) -> Outcome:
    first_us, error = bench.check(kernel)
    if not error <= bench.tolerance:
        reason = f"relative error {error:.3g}, where {bench.tolerance:.3g} is allowed"
        return Outcome.failure(Status.WRONG, reason)
    hopeless = first_us > max(_HOPELESS_US, 2 * best_us)
    # The checked launch pays for first use, so even a hopeless instance gets a launch of its own.
    samples = (bench.time(kernel, 1),) if hopeless else _sample(bench, kernel, first_us, _SAMPLES)
    return Outcome(Status.OK, None, samples, error, kernel.occupancy)


def _sample(bench: Bench, kernel: Kernel, about_us: float, count: int) -> tuple[float, ...]:
    launches = max(1, int(_SAMPLE_US / max(about_us, _SAMPLE_US / _MOST_LAUNCHES)))
    return tuple(bench.time(kernel, launches) for _ in range(count))
