"""The table of timings that a model learns from, in NumPy arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tilewright.core.instances import Config
from tilewright.core.ops.base import ProblemLike, Variant
from tilewright.core.status import Status

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Indices = NDArray[np.intp]
Bools = NDArray[np.bool_]

OBSERVED = ("programs", "flops", "bytes", "occupancy")  # what a family may report for an instance
FAILURES = (Status.WRONG, Status.CRASHED, Status.UNSUPPORTED)  # the statuses that a config causes


@dataclass(frozen=True)
class InstanceBatch:
    """Many instances of few problems and configs, each stored as an index into both lists."""

    problems: Sequence[ProblemLike]
    configs: Sequence[Config]
    problem_index: Indices
    config_index: Indices

    @classmethod
    def of_lists(
        cls, problems: Sequence[ProblemLike], config_lists: Sequence[Sequence[Config]]
    ) -> Self:
        """Pair each problem with each config of its own list, in order."""
        index: dict[str, tuple[int, Config]] = {}
        positions = [
            index.setdefault(config.key, (len(index), config))[0]
            for configs in config_lists
            for config in configs
        ]
        return cls(
            problems,
            [config for _, config in index.values()],
            np.repeat(np.arange(len(problems)), np.array([*map(len, config_lists)], np.intp)),
            np.array(positions, np.intp),
        )

    @classmethod
    def of_pairs(cls, pairs: Sequence[tuple[ProblemLike, Config]]) -> Self:
        index: dict[ProblemLike, int] = {}
        positions = [index.setdefault(problem, len(index)) for problem, _ in pairs]
        batch = cls.of_lists([*index][:1], [[config for _, config in pairs]][: len(index)])
        return cls([*index], batch.configs, np.array(positions, np.intp), batch.config_index)

    def __len__(self) -> int:
        return len(self.problem_index)

    def take(self, rows: Bools | Indices) -> "InstanceBatch":
        """Return these rows, with only the problems and configs that they use."""
        problems, problem_index = np.unique(self.problem_index[rows], return_inverse=True)
        configs, config_index = np.unique(self.config_index[rows], return_inverse=True)
        return InstanceBatch(
            [self.problems[index] for index in problems.tolist()],
            [self.configs[index] for index in configs.tolist()],
            problem_index,
            config_index,
        )

    def of_variant(self, variant: Variant) -> Bools:
        """Return which rows belong to a variant."""
        matches: Bools = np.array([problem.variant == variant for problem in self.problems], bool)
        return matches[self.problem_index]


class Timing(NamedTuple):
    """The outcome of timing one instance, with what its family reports about it."""

    problem: ProblemLike
    config: Config
    time_us: float | None
    status: Status = Status.OK
    programs: float | None = None
    flops: float | None = None
    bytes: float | None = None
    occupancy: float | None = None


@dataclass(frozen=True)
class TimingTable:
    """One family's timings and failures on one device."""

    instances: InstanceBatch
    time_us: Floats  # NaN where the instance has no time
    status: NDArray[np.str_]
    observed: Mapping[str, Floats]  # for each name in OBSERVED; NaN where it is not known
    winners_only: bool = False  # a tuner's output, with only the best config of each problem
    takes_any_split: bool = False  # whether each kernel runs at splits that only others ran

    @classmethod
    def of(cls, timings: Iterable[Timing]) -> Self:
        rows = list(timings)

        def column(name: str) -> Floats:
            return np.array([getattr(row, name) for row in rows], float)

        return cls(
            InstanceBatch.of_pairs([(row.problem, row.config) for row in rows]),
            column("time_us"),
            np.array([str(row.status) for row in rows], str),
            {name: column(name) for name in OBSERVED},
        )

    def __len__(self) -> int:
        return len(self.time_us)

    @property
    def is_timed(self) -> Bools:
        """Which rows ran correctly and have a time that can be learned from."""
        timed: Bools = (self.status == Status.OK) & np.isfinite(self.time_us) & (self.time_us > 0)
        return timed

    @property
    def is_failure(self) -> Bools:
        return np.isin(self.status, [status.value for status in FAILURES])

    @property
    def best_us(self) -> Floats:
        """The best time of each problem, which is infinite if it has none."""
        best, timed = np.full(len(self.instances.problems), np.inf), self.is_timed
        np.minimum.at(best, self.instances.problem_index[timed], self.time_us[timed])
        return best

    @property
    def efficiency(self) -> Floats:
        """The best time of each row's problem over its own, or 0 if it has no time."""
        best_us = self.best_us[self.instances.problem_index]
        ratios: Floats = np.divide(best_us, self.time_us, np.zeros(len(self)), where=self.is_timed)
        return ratios

    def take(self, rows: Bools | Indices) -> Self:
        return replace(
            self,
            instances=self.instances.take(rows),
            time_us=self.time_us[rows],
            status=self.status[rows],
            observed={name: values[rows] for name, values in self.observed.items()},
        )
