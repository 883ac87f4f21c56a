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
from tilewright.core.status import Status
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.backends.bench import Bench
from tilewright.gpu_runner.kernel import CannotRun, Kernel
from tilewright.gpu_runner.watch import Watch

_AGREEMENT = 0.007  # if the first two samples differ by more, there is a third
_EXTRA_SAMPLES = 3  # for a contender that has a rival
_MOST_RIVALS = 16
_CONTENDER = 1.15  # times the best of its family
# Reading the clock costs a sample about 1 us, which its launches share.
_SAMPLE_US, _MOST_LAUNCHES = 700.0, 8
_HOPELESS_US = 100.0  # one sample is enough if a launch is over this, and twice the best so far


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
    provisional: bool = False  # whether a later report may revise it


def time_problem(backend: Backend, instances: Sequence[Instance]) -> Iterator[Report]:
    """Check and time instances of one problem, then time the contenders again."""
    bench: Bench | None = None
    contenders: dict[int, tuple[Kernel, Outcome]] = {}
    best: dict[str, float] = {}

    def contends(position: int, outcome: Outcome) -> bool:
        return outcome.time_us <= _CONTENDER * best[instances[position].family]

    for position, instance in enumerate(instances):
        best_us = best.get(instance.family, math.inf)
        try:
            if objection := backend.objection(instance):
                raise CannotRun(objection)
            bench = bench or Bench(backend, instance.problem)
            yield Report(position)
            kernel = backend.prepare(instance)
            for following in instances[position + 1 : position + 2]:
                backend.foresee(following)
            outcome = _watched(backend.watch, partial(_measure, bench, kernel, best_us))
        except CannotRun as error:
            outcome = Outcome.failure(error.status, str(error))
        if outcome.status is Status.OK:
            best[instance.family] = min(outcome.time_us, best_us)
            if contends(position, outcome):
                contenders[position] = kernel, outcome
        yield Report(position, outcome, provisional=position in contenders)

    rivals: dict[str, list[int]] = defaultdict(list)
    for position in sorted(contenders, key=lambda at: contenders[at][1].time_us):
        if contends(position, contenders[position][1]):
            rivals[instances[position].family].append(position)
    finalists = (at for each in rivals.values() if len(each) > 1 for at in each[:_MOST_RIVALS])
    for position in sorted(finalists):
        kernel, outcome = contenders[position]
        if bench:
            yield Report(position)
            with suppress(CannotRun):  # its first samples stand
                outcome = _watched(backend.watch, partial(_measure_again, bench, kernel, outcome))
            yield Report(position, outcome)


def _watched(watch: Watch, measure: Callable[[], Outcome]) -> Outcome:
    before = watch.is_disturbed()
    outcome = measure()
    if outcome.status is not Status.OK:
        return outcome
    return replace(outcome, disturbed=outcome.disturbed or watch.is_disturbed() or before)


def _measure(bench: Bench, kernel: Kernel, best_us: float) -> Outcome:
    first_us, error = bench.check(kernel)
    if not error <= bench.tolerance:
        reason = f"relative error {error:.3g}, where {bench.tolerance:.3g} is allowed"
        return Outcome.failure(Status.WRONG, reason)
    # The checked launch pays for first use, so it only says how long a sample should be.
    launches = _launches(first_us)
    samples = [bench.time(kernel, launches)]
    if _launches(samples[0]) > 2 * launches:
        launches = _launches(samples.pop())
    if not samples or samples[0] <= max(_HOPELESS_US, 2 * best_us):
        samples += [bench.time(kernel, launches) for _ in range(2 - len(samples))]
        if max(samples) > (1 + _AGREEMENT) * min(samples):
            samples.append(bench.time(kernel, launches))
    return Outcome(Status.OK, None, tuple(samples), error, kernel.occupancy)


def _measure_again(bench: Bench, kernel: Kernel, outcome: Outcome) -> Outcome:
    more = (bench.time(kernel, _launches(outcome.time_us)) for _ in range(_EXTRA_SAMPLES))
    return replace(outcome, samples_us=(*outcome.samples_us, *more))


def _launches(about_us: float) -> int:
    return max(1, round(_SAMPLE_US / max(about_us, _SAMPLE_US / _MOST_LAUNCHES)))
