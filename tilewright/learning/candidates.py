"""What may be picked for a variant: kernels that are known to work, and splits that were timed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import polars as pl

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.errors import TilewrightError
from tilewright.core.families import ceil_div
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.status import Status
from tilewright.learning.timings import Bools, FamilyTimings, holds_only_winners

_MAX_FILL = 8  # workgroups for each CU; few sweeps go further, so the model cannot judge more
_COMMON_SPLIT_SHARE = 0.3
_DEFAULT_TILE_SIDE = 64


@dataclass(frozen=True)
class CandidateKernel:
    config: Config  # with no split
    occupancy: int
    splits: tuple[int, ...]  # ascending; empty if the kernel has no such axis

    def with_split(self, split_k: int) -> Config:
        return self._ladder.get(split_k) or (
            self.config.with_split(split_k) if self.splits else self.config
        )

    @cached_property
    def _ladder(self) -> dict[int, Config]:
        return {split: self.config.with_split(split) for split in self.splits}

    def to_json(self) -> dict[str, Any]:
        return {"config": self.config.axes, "occupancy": self.occupancy, "splits": self.splits}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(Config.of(entry["config"]), entry["occupancy"], tuple(entry["splits"]))


CandidateSet = tuple[CandidateKernel, ...]


def configs_of(menu: CandidateSet) -> list[Config]:
    return [kernel.with_split(split) for kernel in menu for split in kernel.splits or (1,)]


def legal_candidates(menu: CandidateSet, shape: Shape, cu_count: int) -> list[Config]:
    """The menu's configs that are legal and plausible for a shape. There is always one."""
    configs = configs_of(menu)
    [allowed] = legal_mask([shape], configs, _MAX_FILL * cu_count)
    return list(compress(configs, allowed)) or [menu[0].with_split(1)]


def nominal_tile(config: Config) -> tuple[int, int, int]:
    """The tile, with a typical side for m or n where a family does not state one."""
    m, n = (
        config.get_int(axis) if axis in config.axes else _DEFAULT_TILE_SIDE
        for axis in TILE_AXES[:2]
    )
    return m, n, config.get_int("tile_k")


def legal_mask(shapes: Sequence[Shape], configs: Sequence[Config], most_groups: int) -> Bools:
    """Shapes x configs: whether every slice has a K step, and the split is of any use."""
    m, n, k, batch = np.array(shapes, float).T[:, :, None]
    tile_m, tile_n, tile_k, split = np.array(
        [(*nominal_tile(config), config.split_k) for config in configs], float
    ).T
    groups = np.ceil(m / tile_m) * np.ceil(n / tile_n) * batch * split
    allowed: Bools = (split == 1) | ((k > (split - 1) * tile_k) & (groups <= most_groups))
    return allowed


def workgroup_limit(winners: Iterable[tuple[Shape, Config]], cu_count: int) -> int:
    """How many workgroups a split may make: the usual limit, unless a winner made more."""
    most = _MAX_FILL * cu_count
    for (m, n, _, batch), config in winners:
        if config.split_k > 1:
            tile_m, tile_n, _ = nominal_tile(config)
            most = max(most, ceil_div(m, tile_m) * ceil_div(n, tile_n) * batch * config.split_k)
    return most


def cap_splits(menu: CandidateSet, max_split_k: int | None) -> CandidateSet:
    if max_split_k is None:
        return menu
    fewest = min(min(kernel.splits, default=1) for kernel in menu)
    if fewest > max_split_k:
        raise TilewrightError(
            f"No kernel was timed with a split of {max_split_k} or less. "
            f"Raise --max-split-k to {fewest}, or import timings with a smaller split."
        )
    return tuple(
        replace(kernel, splits=tuple(split for split in kernel.splits if split <= max_split_k))
        for kernel in menu
        if min(kernel.splits, default=1) <= max_split_k
    )


def build_candidate_sets(timings: FamilyTimings) -> dict[Variant, CandidateSet]:
    training = _with_variant_and_kernel(timings.training)
    failures = _with_variant_and_kernel(timings.failures)
    splits = _splits_by_kernel(timings)
    variants = {parse_problem(key).variant for key in timings.training["problem"].unique()}
    menus = {}
    for variant in sorted(variants):
        ours = pl.col("variant") == variant.name
        kernels = (
            training.filter(ours)
            .group_by("kernel")
            .agg(pl.col("occupancy").median().fill_null(1).clip(1).cast(pl.Int64))
            .sort("kernel")
        )
        if menu := tuple(
            CandidateKernel(parse_config(key), occupancy, splits.get(key, ()))
            for key, occupancy in _trusted_kernels(kernels, failures.filter(ours)).iter_rows()
        ):
            menus[variant] = menu
    return menus


def _splits_by_kernel(timings: FamilyTimings) -> dict[str, tuple[int, ...]]:
    """Our own kernels take any split at run time. Another's may have only those that it ran."""
    counts: dict[str, dict[int, int]] = defaultdict(dict)
    for key, count in timings.training["config"].value_counts().sort("config").iter_rows():
        config = parse_config(key)
        if SPLIT_AXIS in config.axes:
            counts[config.kernel.key][config.split_k] = count
    if holds_only_winners(timings.family, timings.training):
        return {kernel: tuple(sorted(seen)) for kernel, seen in counts.items()}
    ladder = _common_splits(counts.values())
    if timings.family in BUILT_IN_FAMILIES:
        return dict.fromkeys(counts, tuple(sorted(ladder)))
    return {kernel: tuple(sorted(ladder & seen.keys() or seen)) for kernel, seen in counts.items()}


def _with_variant_and_kernel(rows: pl.DataFrame) -> pl.DataFrame:
    variants = {key: parse_problem(key).variant.name for key in rows["problem"].unique()}
    kernels = {key: parse_config(key).kernel.key for key in rows["config"].unique()}
    return rows.with_columns(
        variant=pl.col("problem").replace(variants), kernel=pl.col("config").replace(kernels)
    )


def _trusted_kernels(kernels: pl.DataFrame, failures: pl.DataFrame) -> pl.DataFrame:
    """Never a kernel that gave a wrong answer; one that failed to run only if all of them did."""

    def without(*statuses: Status) -> pl.DataFrame:
        failed = failures.filter(pl.col("status").is_in([status.value for status in statuses]))
        return kernels.join(failed, "kernel", "anti", maintain_order="left")

    flawless = without(Status.WRONG, Status.CRASHED, Status.UNSUPPORTED)
    return without(Status.WRONG) if flawless.is_empty() else flawless


def _common_splits(counts: Iterable[Mapping[int, int]]) -> set[int]:
    """The splits that a sweep steps through, less those that it only tried here and there.

    Each kernel has one vote, since guided rounds time a few kernels far more than the rest.
    """
    votes: dict[int, float] = defaultdict(float)
    for seen in counts:
        for split, count in seen.items():
            votes[split] += count / sum(seen.values())
    return {1} | {
        split
        for split, share in votes.items()
        if share >= _COMMON_SPLIT_SHARE * max(v for other, v in votes.items() if other >= split)
    }
