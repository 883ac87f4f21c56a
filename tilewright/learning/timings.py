"""One family's outcomes on one target, split into what may be learned from and what scores it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.families import is_vendor
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.status import Status

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Bools = NDArray[np.bool_]

_SINGLE_CONFIG_SHARE = 0.9  # not 1: two tuned files may disagree on a few problems


class ProblemLike(Protocol):
    """All that a model or a policy sees of a problem, whatever its op."""

    @property
    def shape(self) -> Shape: ...

    @property
    def variant(self) -> Variant: ...


class BareProblem(NamedTuple):
    """Sizes with no real problem behind them."""

    shape: Shape
    variant: Variant


@dataclass(frozen=True)
class InstanceBatch:
    """Many instances of few problems and configs: row i pairs the two that its indices name."""

    problems: Sequence[ProblemLike]
    configs: Sequence[Config]
    problem_index: Indices
    config_index: Indices

    @classmethod
    def of_rows(cls, rows: pl.DataFrame) -> Self:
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
    def of_lists(cls, problems: Sequence[ProblemLike], offers: Sequence[Sequence[Config]]) -> Self:
        """Each problem with each config of its own list, in order."""
        index: dict[str, tuple[int, Config]] = {}
        positions = [
            index.setdefault(config.key, (len(index), config))[0]
            for configs in offers
            for config in configs
        ]
        return cls(
            problems,
            [config for _, config in index.values()],
            np.repeat(np.arange(len(problems)), np.array([*map(len, offers)], np.intp)),
            np.array(positions, np.intp),
        )


@dataclass(frozen=True)
class FamilyTimings:
    """Frames of `problem, config, version, age, occupancy, status, time_us`."""

    op: str
    family: str
    training: pl.DataFrame
    audit: pl.DataFrame
    failures: pl.DataFrame


def holds_only_winners(family: str, timed: pl.DataFrame) -> bool:
    """Whether these are a tuner's conclusions: one config for each problem, and no losers."""
    lone = timed["problem"].is_unique().sum()
    return (
        family not in BUILT_IN_FAMILIES
        and lone >= _SINGLE_CONFIG_SHARE * timed["problem"].n_unique()
    )


def split_by_family(rows: pl.DataFrame) -> Iterator[FamilyTimings]:
    """The families that have timings and a choice to make."""
    for (op, family), group in rows.group_by("op", "family", maintain_order=True):
        timed = group.filter(pl.col("status") == Status.OK.value)
        if is_vendor(family) or not timed["config"].ne(Config().key).any():
            continue
        held_out = [key for key in timed["problem"].unique() if parse_problem(key).shape.is_audit]
        is_audit = timed["problem"].is_in(held_out)
        # Better a policy with no score than no policy; and winners alone could score nothing.
        if is_audit.all() or holds_only_winners(family, timed):
            is_audit = is_audit & False
        failures = group.filter(pl.col("status") != Status.OK.value)
        yield FamilyTimings(op, family, timed.filter(~is_audit), timed.filter(is_audit), failures)
