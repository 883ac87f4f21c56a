"""One family's timings on one target, split into training rows and held-out (audit) rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.status import Status
from tilewright.learning.timings import OBSERVED, Indices, InstanceBatch, TimingTable

_SINGLE_CONFIG_SHARE = 0.9  # not 1: two tuned files may disagree on a few problems
_SWEEP_CONFIGS, _MIN_SWEEPS = 4, 35  # this many problems with this many configs can train the nets
_MIN_COMPARED_PROBLEMS = 5
_ENOUGH_CLEAN_ROWS = 100


@dataclass(frozen=True)
class FamilyTimings:
    """A family's rows. Columns: problem, config, version, age, occupancy, status, time_us."""

    op: str
    family: str
    training: pl.DataFrame
    audit: pl.DataFrame
    failures: pl.DataFrame
    remarks: tuple[str, ...] = ()  # sentences on the rows that training leaves out

    @property
    def wrong(self) -> list[tuple[str, str]]:
        """The problem and config keys of the instances that gave a wrong result."""
        return self.failures.filter(status=Status.WRONG.value).select("problem", "config").rows()

    def table(self) -> TimingTable:
        """Return the training rows and the failures, in the form that a model learns from."""
        timed = self.training.with_columns(status=pl.lit(Status.OK.value))
        rows = pl.concat([timed, self.failures], how="diagonal_relaxed")
        (problems, problem_index), (configs, config_index) = (
            _distinct(rows[name]) for name in ("problem", "config")
        )
        unknown = pl.Series(np.full(len(rows), np.nan))
        return TimingTable(
            InstanceBatch(
                [*map(parse_problem, problems)],
                [*map(parse_config, configs)],
                problem_index,
                config_index,
            ),
            rows["time_us"].cast(pl.Float64).to_numpy(),
            rows["status"].to_numpy().astype(str),
            {n: rows.get_column(n, default=unknown).cast(pl.Float64).to_numpy() for n in OBSERVED},
            winners_only=holds_only_winners(self.family, self.training),
            takes_any_split=self.family in BUILT_IN_FAMILIES,
        )


def _distinct(column: pl.Series) -> tuple[list[str], Indices]:
    """Return a column's distinct values, and each row's index into them."""
    keys = column.unique(maintain_order=True).to_list()
    return keys, column.cast(pl.Enum(keys)).to_physical().to_numpy().astype(np.intp)


def holds_only_winners(family: str, timed: pl.DataFrame) -> bool:
    """Return whether the rows are a tuner's output, with only the best config of each problem."""
    if not _mostly_single(family, timed):
        return False
    swept = timed["problem"].value_counts().filter(pl.col("count") >= _SWEEP_CONFIGS)["problem"]
    return sum(not parse_problem(key).is_audit for key in swept) < _MIN_SWEEPS


def _mostly_single(family: str, timed: pl.DataFrame) -> bool:
    problems = timed["problem"]
    are_single = problems.is_unique().sum() >= _SINGLE_CONFIG_SHARE * problems.n_unique()
    return family not in BUILT_IN_FAMILIES and are_single


def split_by_family(rows: pl.DataFrame) -> Iterator[FamilyTimings]:
    """Yield the timings of each family that has configs to choose between."""
    for (op, family), group in rows.group_by("op", "family", maintain_order=True):
        timed = group.filter(pl.col("status") == Status.OK.value)
        if not timed["config"].ne(Config().key).any():
            continue
        timed, remarks = _without_misleading_rows(family, timed)
        held_out = [key for key in timed["problem"].unique() if parse_problem(key).is_audit]
        is_audit = timed["problem"].is_in(held_out)
        # Hold nothing out if no training rows would remain, or if there are only winners, which
        # cannot score a pick.
        if is_audit.all() or holds_only_winners(family, timed):
            is_audit = is_audit & False
        failures = group.filter(pl.col("status") != Status.OK.value)
        training, audit = timed.filter(~is_audit), timed.filter(is_audit)
        yield FamilyTimings(op, family, training, audit, failures, tuple(remarks))


def _without_misleading_rows(family: str, timed: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Drop disturbed timings and logs of one fixed config, from variants that have better rows."""
    names = {key: parse_problem(key).variant.name for key in timed["problem"].unique()}
    variant, remarks = pl.col("problem").replace(names), []
    if "disturbed" in timed.columns:
        clean = (~pl.col("disturbed")).sum().over(variant)
        has_enough = (clean >= _ENOUGH_CLEAN_ROWS) | (2 * clean >= pl.len().over(variant))
        kept = timed.filter(~(pl.col("disturbed") & has_enough))
        if len(kept) < len(timed):
            remarks.append(f"Disturbed timings that are left out: {len(timed) - len(kept):,}")
        timed = kept
    if _mostly_single(family, timed):
        # A server's log of the one config that it runs looks like a tuner's winners, but is none.
        is_single = pl.col("problem").is_unique()
        singles = timed.filter(is_single)["config"]
        is_fixed = is_single & (pl.col("config") == singles.mode().min())
        compared = pl.col("problem").filter(~is_single).n_unique().over(variant)
        kept = timed.filter(~(is_fixed & (compared >= _MIN_COMPARED_PROBLEMS)))
        if (count := len(timed) - len(kept)) >= _SINGLE_CONFIG_SHARE * len(singles):
            remarks.append(f"Problems left out, as all were timed with one same config: {count:,}")
            timed = kept
    return timed, remarks
