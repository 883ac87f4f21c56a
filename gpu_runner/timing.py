"""Checks and times the instances of one problem: which get how many samples, on any device."""

import datetime as dt
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple, Self

from tilewright.core.instances import Instance
from tilewright.core.ops.base import Problem
from tilewright.core.status import Status
from tilewright.gpu_runner.backends.base import Backend
from tilewright.gpu_runner.kernel import Addresses, CannotRun, Kernel, require_close
from tilewright.gpu_runner.operands.tensors import Access
from tilewright.gpu_runner.throttle_monitor import ThrottleMonitor

# The microseconds and the most launches of a sample, which share the 1 us that the clock costs.
# Noise falls with the launches, however they are divided, but each sample costs the host 100 us.
# So in a sweep, a kernel that cannot win gets one long sample. Others get several short ones, which
# also show their error.
_LONG_SAMPLE, _SHORT_SAMPLE = (600.0, 24), (400.0, 12)
_MIN_SWEEP = 32  # instances of one problem
_MAX_SPREAD = 0.02  # if two samples differ by more, a third is taken
_CHECKED_ERROR_US = 5.0  # a lone launch pays for the clock, and may gain from cached operands
_HOPELESS_US = 100.0  # a launch over this, and over twice the best so far, is never repeated
# A contender is within one of these ratios of its family's best time: the second if its samples
# agree closely. If a family has several, the fastest ones get extra samples.
_CONTENDER_RATIO, _STEADY_CONTENDER_RATIO, _STEADY_SPREAD = 1.15, 1.06, 0.007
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


class Trial(NamedTuple):
    """An instance that is ready to be checked and timed."""

    # Launches once. Returns the microseconds and the relative error if known, or raises Wrong.
    check: Callable[[], tuple[float, float | None]]
    time: Callable[[int], float]  # the mean microseconds of up to that many launches, cache cold
    occupancy: int | None = None
    programs: int | None = None


class ProblemHarness:
    """Holds a problem's operands and reference on a device, and checks and times kernels on them.

    It is valid until the next harness is created, which reuses its memory.
    """

    def __init__(self, backend: Backend, problem: Problem) -> None:
        self._backend, self._memory = backend, backend.memory
        reference = backend.reference(problem)
        self.tolerance = reference.tolerance
        self._memory.reserve(reference.tensors, backend.check_bytes(reference))
        self._pools = {tensor: self._memory.pool(tensor) for tensor in reference.tensors}
        self._tables = {name: self._memory.table(name, t) for name, t in reference.tables.items()}
        # The reference holds for the operands at the start of their pools.
        self._check_addresses = {tensor.name: pool.address for tensor, pool in self._pools.items()}
        self._check = backend.check(reference, self._check_addresses)
        self._clobbered = [tensor for tensor in self._pools if tensor.access is Access.CLOBBERED]
        self._last_launches: list[dict[str, int]] = []

    def trial(self, kernel: Kernel) -> Trial:
        def check() -> tuple[float, float]:
            time_us, error = self.check(kernel)
            return time_us, require_close(error, self.tolerance)

        return Trial(check, partial(self.time, kernel), kernel.occupancy, kernel.programs)

    def check(self, kernel: Kernel) -> tuple[float, float]:
        """Launch once into a poisoned output. Return the microseconds and the relative error."""
        addresses = self._check_addresses | self._fixed_addresses(kernel)

        def next_operands() -> Sequence[Addresses]:
            for tensor in self._pools:
                if tensor.access is Access.WRITTEN:
                    self._memory.poison(addresses[tensor.name], tensor.size)
            self._memory.poison(addresses["workspace"], kernel.workspace_bytes)
            self._check.write_inputs()
            self._last_launches = [addresses]
            return self._last_launches

        time_us = self._backend.time(kernel, next_operands)
        error = self._check.error()
        self._restore_inputs()
        return time_us, error

    def time(self, kernel: Kernel, launches: int) -> float:
        """Return the mean microseconds of up to `launches` launches, on uncached operands."""
        fixed = self._fixed_addresses(kernel)
        # No launch may read an input that an earlier one overwrote: repeated FFTs overflow.
        launches = min([launches, *(self._pools[t].capacity(t.size) for t in self._clobbered)])

        def next_operands() -> Sequence[Addresses]:
            self._restore_inputs()
            self._last_launches = [fixed.copy() for _ in range(launches)]
            for tensor, pool in self._pools.items():
                name, slots = tensor.name, pool.take(tensor.size, launches)
                for addresses, address in zip(self._last_launches, slots, strict=True):
                    addresses[name] = address
            return self._last_launches

        time_us = self._backend.time(kernel, next_operands)
        self._restore_inputs()
        return time_us

    def _fixed_addresses(self, kernel: Kernel) -> dict[str, int]:
        workspace = self._memory.buffer("workspace", kernel.workspace_bytes)
        return self._tables | {"workspace": workspace}

    def _restore_inputs(self) -> None:
        """Refill overwritten inputs. Doing so just before a launch would leave them cached."""
        for addresses in self._last_launches:
            for tensor in self._clobbered:
                self._memory.refill(tensor, addresses[tensor.name], tensor.size)
        self._last_launches = []


def time_problem(backend: Backend, instances: Sequence[Instance]) -> Iterator[TimingUpdate]:
    """Check and time instances of one problem on a back end."""
    harness = cache(lambda: ProblemHarness(backend, instances[0].problem))

    def set_up(position: int) -> None:
        if reason := backend.why_unsupported(instances[position]):
            raise CannotRun(reason)
        harness()

    def prepare(position: int) -> Trial:
        return harness().trial(backend.prepare(instances[position]))

    backend.prefetch(instances)
    families = [instance.family for instance in instances]
    yield from time_trials(families, prepare, set_up, backend.monitor)


def time_trials(
    families: Sequence[str],
    prepare: Callable[[int], Trial],
    set_up: Callable[[int], object] = lambda _: None,
    monitor: ThrottleMonitor | None = None,
    best_us: float | None = None,
) -> Iterator[TimingUpdate]:
    """Check and time the trial of each position in `families`, then time the contenders again.

    `set_up` is called before an instance is reported as started, so that a crash in it is blamed
    on the problem. Both it and `prepare` may raise CannotRun.

    If the trials are one round of a longer search, `best_us` is the best time of the earlier ones.
    """
    contenders: dict[int, tuple[Trial, Outcome]] = {}
    best = {} if best_us is None else dict.fromkeys(families, best_us)
    is_sweep = best_us is not None or len(families) >= _MIN_SWEEP

    for position, family in enumerate(families):
        best_us = best.get(family, math.inf)
        loser_us = _CONTENDER_RATIO * best_us if is_sweep else math.inf
        try:
            set_up(position)
            yield TimingUpdate(position)
            trial = prepare(position)
            outcome = _measure_monitored(monitor, partial(_measure, trial, best_us, loser_us))
        except CannotRun as error:
            outcome = Outcome.failure(error.status, str(error))
        if outcome.status is Status.OK:
            best[family] = min(outcome.time_us, best_us)
            if _contends(outcome, best[family]):
                contenders[position] = trial, outcome
        yield TimingUpdate(position, outcome, provisional=position in contenders)

    by_family: dict[str, list[int]] = defaultdict(list)
    for position in sorted(contenders, key=lambda index: contenders[index][1].time_us):
        if _contends(contenders[position][1], best[families[position]]):
            by_family[families[position]].append(position)
    finalists = (
        index
        for positions in by_family.values()
        if len(positions) > 1
        for index in positions[:_MAX_FINALISTS]
    )
    for position in sorted(finalists):
        trial, outcome = contenders[position]
        yield TimingUpdate(position)
        with suppress(CannotRun):  # keep its first samples
            outcome = _measure_monitored(monitor, partial(_measure_again, trial, outcome))
        yield TimingUpdate(position, outcome)


def _measure_monitored(monitor: ThrottleMonitor | None, measure: Callable[[], Outcome]) -> Outcome:
    if monitor is None:
        return measure()
    before = monitor.is_disturbed()
    outcome = measure()
    return replace(outcome, disturbed=outcome.disturbed or monitor.is_disturbed() or before)


def _measure(trial: Trial, best_us: float, loser_us: float) -> Outcome:
    """Check a trial, then sample it. One long sample may do if it takes over `loser_us`."""
    checked_us, error = trial.check()
    # The checked launch is no sample: it includes first-use costs, and its operands may be cached.
    launches = _launches_per_sample(checked_us, loser_us)
    samples = [trial.time(launches)]
    if _launches_per_sample(samples[0], loser_us) > 2 * launches:
        launches = _launches_per_sample(samples[0], loser_us)
        samples = [trial.time(launches)]
    [first_us] = samples
    agrees = abs(checked_us - first_us) <= _MAX_SPREAD * first_us + _CHECKED_ERROR_US
    if first_us <= max(_HOPELESS_US, 2 * best_us) and not (agrees and first_us > loser_us):
        samples.append(trial.time(launches))
        if _spread(samples) > _MAX_SPREAD:
            samples.append(trial.time(launches))
    return Outcome(Status.OK, None, tuple(samples), error, trial.occupancy, programs=trial.programs)


def _spread(samples: Sequence[float]) -> float:
    return max(samples) / min(samples) - 1


def _contends(outcome: Outcome, best_us: float) -> bool:
    is_steady = _spread(outcome.samples_us) <= _STEADY_SPREAD
    return outcome.time_us <= best_us * (_STEADY_CONTENDER_RATIO if is_steady else _CONTENDER_RATIO)


def _measure_again(trial: Trial, outcome: Outcome) -> Outcome:
    launches = _launches_per_sample(outcome.time_us)
    more = (trial.time(launches) for _ in range(_EXTRA_SAMPLES))
    return replace(outcome, samples_us=(*outcome.samples_us, *more))


def _launches_per_sample(estimate_us: float, loser_us: float = math.inf) -> int:
    sample_us, max_launches = _LONG_SAMPLE if estimate_us > loser_us else _SHORT_SAMPLE
    return max(1, round(sample_us / max(estimate_us, sample_us / max_launches)))
