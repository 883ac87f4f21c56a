"""One family's timings on one target, split into training rows and held-out (audit) rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.families import is_vendor
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import ProblemLike
from tilewright.core.status import Status

Floats = NDArray[np.float64]
Floats32 = NDArray[np.float32]
Indices = NDArray[np.intp]
Bools = NDArray[np.bool_]

_SINGLE_CONFIG_SHARE = 0.9  # not 1: two tuned files may disagree on a few problems


@dataclass(frozen=True)
class InstanceBatch:
    """Many instances of few problems and configs, each stored as an index into both lists."""

    problems: Sequence[ProblemLike]
    configs: Sequence[Config]
    problem_index: Indices
    config_index: Indices

    @classmethod
    def of_rows(cls, rows: pl.DataFrame) -> Self:
        """Return the instances that a frame's `problem` and `config` columns name."""

        def distinct(name: str) -> tuple[list[str], Indices]:
            keys = rows[name].unique(maintain_order=True).to_list()
            return keys, rows[name].cast(pl.Enum(keys)).to_physical().to_numpy().astype(np.intp)

        (problems, problem_index), (configs, config_index) = map(distinct, ("problem", "config"))
        return cls(
            [*map(parse_problem, problems)],
            [*map(parse_config, configs)],
            problem_index,
            config_index,
        )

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


@dataclass(frozen=True)
class FamilyTimings:
    """A family's rows. Columns: problem, config, version, age, occupancy, status, time_us."""

    op: str
    family: str
    training: pl.DataFrame
    audit: pl.DataFrame
    failures: pl.DataFrame

    @property
    def wrong(self) -> list[tuple[str, str]]:
        """The problem and config keys of the instances that gave a wrong result."""
        return self.failures.filter(status=Status.WRONG.value).select("problem", "config").rows()


def holds_only_winners(family: str, timed: pl.DataFrame) -> bool:
    """Return whether the rows are a tuner's output, with only the best config of each problem."""
    problems = timed["problem"]
    are_single = problems.is_unique().sum() >= _SINGLE_CONFIG_SHARE * problems.n_unique()
    return family not in BUILT_IN_FAMILIES and are_single


def split_by_family(rows: pl.DataFrame) -> Iterator[FamilyTimings]:
    """Yield the timings of each family that has configs to choose between."""
    for (op, family), group in rows.group_by("op", "family", maintain_order=True):
        timed = group.filter(pl.col("status") == Status.OK.value)
        if is_vendor(family) or not timed["config"].ne(Config().key).any():
            continue
        held_out = [key for key in timed["problem"].unique() if parse_problem(key).shape.is_audit]
        is_audit = timed["problem"].is_in(held_out)
        # Hold nothing out if no training rows would remain, or if there are only winners, which
        # cannot score a pick.
        if is_audit.all() or holds_only_winners(family, timed):
            is_audit = is_audit & False
        failures = group.filter(pl.col("status") != Status.OK.value)
        yield FamilyTimings(op, family, timed.filter(~is_audit), timed.filter(is_audit), failures)
