"""Decides how many samples each instance of a problem gets, and in what order, on any device."""

import datetime as dt
import math
import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

from tilewright.core.status import Status
from tilewright.gpu_runner.kernel import (
    CannotRun,
    Pending,
    finished,
)
from tilewright.gpu_runner.throttle_monitor import ThrottleMonitor

# The microseconds and the most launches of a sample. Noise falls with the launches, however they
# are divided, but each sample costs the host 100 us. So in a sweep, a kernel that cannot win gets
# one long sample. Others get several short ones, which also show their error.
_LONG_SAMPLE, _SHORT_SAMPLE = (400.0, 16), (300.0, 10)
_LOSER_RATIO = 1.15  # to the best time so far
_MIN_SWEEP = 32  # instances of one problem
_MAX_SPREAD = 0.02  # if two samples differ by more, a third is taken
_CHECKED_ERROR_US = 5.0  # a lone launch pays for the clock, and may gain from cached operands
_HOPELESS_US = 100.0  # a launch over this, and over twice the best so far, is never repeated
# A contender is within one of these ratios of its family's best time: the second if its samples
# agree closely. If a family has several, the fastest ones get extra samples. Outside a sweep, the
# steady ones get none: on a recorded day that costs the picks under 0.1% of their speed.
_CONTENDER_RATIO, _STEADY_CONTENDER_RATIO, _STEADY_SPREAD = 1.06, 1.02, 0.01
_MAX_FINALISTS, _EXTRA_SAMPLES = 16, 2


@dataclass(frozen=True)
class Outcome:
    """The result of one instance: its samples, or the reason why it has none."""

    status: Status
    reason: str | None = None
    samples_us: tuple[float, ...] = ()
    rel_error: float | None = None
    occupancy: int | None = None
    measured_at: dt.datetime = field(default_factory=partial(dt.datetime.now, dt.UTC))
    method: str | None = "cold"
    disturbed: bool | None = None  # None if no monitor was running
    programs: int | None = None  # the workgroups of the launch grid
    flops: float | None = None
    bytes: float | None = None

    @classmethod
    def failure(cls, status: Status, reason: str) -> Self:
        return cls(status, reason)

    @property
    def time_us(self) -> float:
        return statistics.median(self.samples_us)


class TimingUpdate(NamedTuple):
    """Reports that work on an instance has started (no outcome), or gives its outcome so far."""

    position: int
    outcome: Outcome | None = None
    provisional: bool = False  # whether a later update may revise it
    takes_turns: bool = False  # if not, no instance that started before it is still running


class Trial(NamedTuple):
    """An instance that is ready to be checked and timed."""

    # Queues one launch. Its result is the microseconds and the relative error if known, or Wrong.
    check: Callable[[], Pending[tuple[float, float | None]]]
    # Queues up to that many launches, cache cold. Its result is their mean microseconds.
    sample: Callable[[int], Pending[float]]
    occupancy: int | None = None
    programs: int | None = None
    check_is_cold: bool = False  # whether the checked launch is timed just as a sample of one is


# The steps of measuring one instance. It yields None when it is about to use the device. Then it
# yields each check or sample that it has queued, and is sent the result.
Measurement = Generator[Pending[Any] | None, Any, Outcome]


def time_trials(
    families: Sequence[str],
    prepare: Callable[[int], Trial],
    set_up: Callable[[int], object] = lambda _: None,
    monitor: ThrottleMonitor | None = None,
    best_us: float | None = None,
    depth: int = 1,
) -> Iterator[TimingUpdate]:
    """Check and time the trial of each position in `families`, then time the contenders again.

    `set_up` is called before an instance is reported as started, so that a crash in it is blamed
    on the problem. Both it and `prepare` may raise CannotRun. Up to `depth` trials take turns.

    If the trials are one round of a longer search, `best_us` is the best time of the earlier ones.
    """
    trials: dict[int, Trial] = {}
    contenders: dict[int, Outcome] = {}
    best: dict[str, float] = defaultdict(lambda: math.inf if best_us is None else best_us)
    is_sweep = best_us is not None or len(families) >= _MIN_SWEEP

    def measure(position: int) -> Measurement:
        try:
            set_up(position)
            yield None
            trials[position] = trial = prepare(position)
            steps = _measure(trial, lambda: best[families[position]], is_sweep)
            return (yield from _monitored(monitor, steps))
        except CannotRun as error:
            return Outcome.failure(error.status, str(error))

    def measure_again(position: int) -> Measurement:
        outcome = contenders[position]
        yield None
        with suppress(CannotRun):  # keep its first samples
            return (yield from _monitored(monitor, _measure_again(trials[position], outcome)))
        return outcome

    for position, outcome in _take_turns(range(len(families)), measure, depth):
        if outcome and outcome.status is Status.OK:
            family = families[position]
            best[family] = min(outcome.time_us, best[family])
            if _contends(outcome, best[family]):
                contenders[position] = outcome
        if outcome and position not in contenders:
            trials.pop(position, None)
        yield TimingUpdate(position, outcome, position in contenders, takes_turns=depth > 1)

    by_family: dict[str, list[int]] = defaultdict(list)
    for position in sorted(contenders, key=lambda index: contenders[index].time_us):
        if _contends(contenders[position], best[families[position]]):
            by_family[families[position]].append(position)
    finalists = (
        index
        for positions in by_family.values()
        if len(positions) > 1
        for index in positions[:_MAX_FINALISTS]
        if is_sweep or _spread(contenders[index].samples_us) > _STEADY_SPREAD
    )
    for position, outcome in _take_turns(sorted(finalists), measure_again, depth):
        yield TimingUpdate(position, outcome, takes_turns=depth > 1)


def _take_turns(
    positions: Iterable[int], measure: Callable[[int], Measurement], depth: int
) -> Iterator[tuple[int, Outcome | None]]:
    """Run `depth` measurements at a time. Yield each position at its start and with its outcome.

    The host decides on one measurement's next step, and queues it, while the device runs the steps
    of the others.
    """
    unstarted = deque(positions)
    queued: deque[tuple[int, Measurement, Pending[Any]]] = deque()
    while unstarted or queued:
        if unstarted and len(queued) < depth:
            position = unstarted.popleft()
            steps, pending = measure(position), finished(None)
        else:
            position, steps, pending = queued.popleft()
        try:
            step = _resume(steps, pending)
            if step is None:
                yield position, None
                step = next(steps)
            assert step
            queued.append((position, steps, step))
        except StopIteration as end:
            yield position, end.value


def _resume(steps: Measurement, pending: Pending[Any]) -> Pending[Any] | None:
    """Wait for a step, give its result or its failure to the measurement, and return the next."""
    try:
        result = pending()
    except CannotRun as error:
        return steps.throw(error)
    return steps.send(result)


def _monitored(monitor: ThrottleMonitor | None, steps: Measurement) -> Measurement:
    """Run a measurement, and mark its outcome as disturbed if the device was slow meanwhile."""
    if monitor is None:
        return (yield from steps)
    before, slow_count = monitor.is_disturbed(), monitor.slow_count
    outcome = yield from steps
    was_slow = outcome.disturbed or monitor.slow_count > slow_count  # during the others' turns
    return replace(outcome, disturbed=was_slow or monitor.is_disturbed() or before)


def _measure(trial: Trial, best_us: Callable[[], float], is_sweep: bool) -> Measurement:
    """Check a trial, then sample it. In a sweep, one long sample may do for a loser."""
    checked_us, error = yield trial.check()
    loser_us = _LOSER_RATIO * best_us() if is_sweep else math.inf
    launches = _launches_per_sample(checked_us, loser_us)
    if launches == 1 and trial.check_is_cold:
        first_us = checked_us
    else:  # the checked launch may include first-use costs, and its operands may be cached
        first_us = yield trial.sample(launches)
    if _launches_per_sample(first_us, loser_us) > 2 * launches:
        launches = _launches_per_sample(first_us, loser_us)
        first_us = yield trial.sample(launches)
    samples = [first_us]
    agrees = abs(checked_us - first_us) <= _MAX_SPREAD * first_us + _CHECKED_ERROR_US
    is_steady = abs(checked_us - first_us) <= _STEADY_SPREAD * first_us
    if launches == 1 and is_steady and not trial.check_is_cold:
        samples.append(checked_us)  # it agrees, so those effects were negligible
    elif first_us <= max(_HOPELESS_US, 2 * best_us()) and not (agrees and first_us > loser_us):
        samples.append((yield trial.sample(launches)))
        if _spread(samples) > _MAX_SPREAD:
            samples.append((yield trial.sample(launches)))
    return Outcome(Status.OK, None, tuple(samples), error, trial.occupancy, programs=trial.programs)


def _spread(samples: Sequence[float]) -> float:
    return max(samples) / min(samples) - 1


def _contends(outcome: Outcome, best_us: float) -> bool:
    is_steady = _spread(outcome.samples_us) <= _STEADY_SPREAD
    return outcome.time_us <= best_us * (_STEADY_CONTENDER_RATIO if is_steady else _CONTENDER_RATIO)


def _measure_again(trial: Trial, outcome: Outcome) -> Measurement:
    samples, launches = list(outcome.samples_us), _launches_per_sample(outcome.time_us)
    for _ in range(_EXTRA_SAMPLES):
        samples.append((yield trial.sample(launches)))
    return replace(outcome, samples_us=tuple(samples))


def _launches_per_sample(estimate_us: float, loser_us: float = math.inf) -> int:
    sample_us, max_launches = _LONG_SAMPLE if estimate_us > loser_us else _SHORT_SAMPLE
    return max(1, round(sample_us / max(estimate_us, sample_us / max_launches)))
