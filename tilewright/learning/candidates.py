"""The configs that may be picked for a variant: working kernels, at splits that were timed."""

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
from tilewright.core.families import MAX_WORKGROUPS_PER_CU, ceil_div, k_steps
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.status import Status
from tilewright.learning.timings import Bools, FamilyTimings, Floats, holds_only_winners

_COMMON_SPLIT_SHARE = 0.3
_DEFAULT_TILE_SIDE = 64
_MIN_SPLIT_PAIRS = 8
_TIMING_NOISE = 0.04  # in log time, between two timings of the same work


@dataclass(frozen=True)
class CandidateKernel:
    """A kernel that may be picked, with its occupancy and the splits that it may take."""

    config: Config  # with no split
    occupancy: int
    splits: tuple[int, ...]  # ascending; empty if the kernel has no such axis

    def with_split(self, split_k: int) -> Config:
        """Return the kernel's config at this split, which a kernel with no split axis ignores."""
        return self._by_split.get(split_k) or (
            self.config.with_split(split_k) if self.splits else self.config
        )

    @cached_property
    def _by_split(self) -> dict[int, Config]:
        return {split: self.config.with_split(split) for split in self.splits}

    def to_json(self) -> dict[str, Any]:
        return {"config": self.config.axes, "occupancy": self.occupancy, "splits": self.splits}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(Config.of(entry["config"]), entry["occupancy"], tuple(entry["splits"]))


CandidateSet = tuple[CandidateKernel, ...]


def configs_of(candidates: CandidateSet) -> list[Config]:
    return [kernel.with_split(split) for kernel in candidates for split in kernel.splits or (1,)]


def legal_candidates(candidates: CandidateSet, shape: Shape, cu_count: int) -> list[Config]:
    """Return the candidate configs that are legal for a shape, or else one with no split."""
    configs = configs_of(candidates)
    [allowed] = legal_mask([shape], configs, MAX_WORKGROUPS_PER_CU * cu_count)
    return list(compress(configs, allowed)) or [candidates[0].with_split(1)]


def nominal_tile(config: Config) -> tuple[int, int, int]:
    """Return the tile, with a default for m or n where the family has no such axis."""
    m, n = (int(config.axes.get(axis) or _DEFAULT_TILE_SIDE) for axis in TILE_AXES[:2])
    return m, n, config.get_int("tile_k")


def tile_and_split_table(configs: Sequence[Config]) -> Floats:
    """Return a row of tile_m, tile_n, tile_k and split for each config."""
    return np.array([(*nominal_tile(config), config.split_k) for config in configs], float)


def has_legal_split(shape: Shape, config: Config) -> bool:
    """Return whether each slice of the split gets at least one K step."""
    return config.split_k <= k_steps(shape, config)


def clamp_split(config: Config, shape: Shape) -> Config:
    """Return the config with its split lowered, if need be, to the number of K steps."""
    return config if has_legal_split(shape, config) else config.with_split(k_steps(shape, config))


def within_split_cap(config: Config, max_split_k: int | None) -> bool:
    return config.split_k <= (max_split_k or config.split_k)


def legal_mask(shapes: Sequence[Shape], configs: Sequence[Config], max_workgroups: int) -> Bools:
    """Return a shapes x configs mask of the configs that may be picked.

    This is `has_legal_split` on arrays, plus a limit on the workgroups that a split may make. Few
    sweeps go past that limit, so the model cannot judge more.
    """
    m, n, k, batch = np.array(shapes, float).T[:, :, None]
    tile_m, tile_n, tile_k, split = tile_and_split_table(configs).T
    workgroups = np.ceil(m / tile_m) * np.ceil(n / tile_n) * batch * split
    allowed: Bools = (split == 1) | ((k > (split - 1) * tile_k) & (workgroups <= max_workgroups))
    return allowed


def workgroup_limit(winners: Iterable[tuple[Shape, Config]], cu_count: int) -> int:
    """Return how many workgroups a split may make: the usual limit, or more if a winner did."""
    limit = MAX_WORKGROUPS_PER_CU * cu_count
    for (m, n, _, batch), config in winners:
        if config.split_k > 1:
            tile_m, tile_n, _ = nominal_tile(config)
            limit = max(limit, ceil_div(m, tile_m) * ceil_div(n, tile_n) * batch * config.split_k)
    return limit


def cap_splits(candidates: CandidateSet, max_split_k: int | None) -> CandidateSet:
    """Return the candidates without the splits above `max_split_k`."""
    if max_split_k is None:
        return candidates
    min_split = min(min(kernel.splits, default=1) for kernel in candidates)
    if min_split > max_split_k:
        raise TilewrightError(
            f"No kernel was timed with a split of {max_split_k} or less. "
            f"Raise --max-split-k to {min_split}, or import timings with a smaller split."
        )
    return tuple(
        replace(kernel, splits=tuple(split for split in kernel.splits if split <= max_split_k))
        for kernel in candidates
        if min(kernel.splits, default=1) <= max_split_k
    )


def build_candidate_sets(timings: FamilyTimings) -> dict[Variant, CandidateSet]:
    """Return the candidates of each trained variant that has a kernel which can be trusted."""
    training = _with_variant_and_kernel(timings.training)
    failures = _with_variant_and_kernel(timings.failures)
    splits, unsplit = _splits_by_kernel(timings), variants_without_split_effect(timings)
    variants = {parse_problem(key).variant for key in timings.training["problem"].unique()}
    candidate_sets = {}
    for variant in sorted(variants):
        is_variant = pl.col("variant") == variant.name
        kept = 1 if variant.name in unsplit else None
        kernels = (
            training.filter(is_variant)
            .group_by("kernel")
            .agg(pl.col("occupancy").median().fill_null(1).clip(1).cast(pl.Int64))
            .sort("kernel")
        )
        if candidates := tuple(
            CandidateKernel(parse_config(key), occupancy, splits.get(key, ())[:kept])
            for key, occupancy in _trusted_kernels(kernels, failures.filter(is_variant)).iter_rows()
        ):
            candidate_sets[variant] = candidates
    return candidate_sets


def variants_without_split_effect(timings: FamilyTimings) -> list[str]:
    """Return the names of the variants whose times do not depend on the split.

    That happens when a tuner drops the setting. The split then buys nothing, and was never tested.
    """
    if timings.family in BUILT_IN_FAMILIES:
        return []
    rows = _with_variant_and_kernel(timings.training)
    splits = {key: parse_config(key).split_k for key in rows["config"].unique()}
    rows = rows.with_columns(split=pl.col("config").replace_strict(splits, return_dtype=pl.Int64))
    pairs = rows.filter(pl.col("split") > 1).join(rows.filter(split=1), ["problem", "kernel"])
    change = (pl.col("time_us") / pl.col("time_us_right")).log().abs()
    is_idle = (pl.len() >= _MIN_SPLIT_PAIRS) & (change.quantile(0.95) < _TIMING_NOISE)
    return sorted(pairs.group_by("variant").agg(is_idle=is_idle).filter("is_idle")["variant"])


def _splits_by_kernel(timings: FamilyTimings) -> dict[str, tuple[int, ...]]:
    """Return the splits that each kernel may take.

    Built-in kernels take any split at run time. An imported one may exist only at those that it
    ran.
    """
    counts: dict[str, dict[int, int]] = defaultdict(dict)
    for key, count in timings.training["config"].value_counts().sort("config").iter_rows():
        config = parse_config(key)
        if SPLIT_AXIS in config.axes:
            counts[config.kernel.key][config.split_k] = count
    if holds_only_winners(timings.family, timings.training):
        return {kernel: tuple(sorted(seen)) for kernel, seen in counts.items()}
    common = _common_splits(counts.values())
    if timings.family in BUILT_IN_FAMILIES:
        return dict.fromkeys(counts, tuple(sorted(common)))
    return {kernel: tuple(sorted(common & seen.keys() or seen)) for kernel, seen in counts.items()}


def _with_variant_and_kernel(rows: pl.DataFrame) -> pl.DataFrame:
    variants = {key: parse_problem(key).variant.name for key in rows["problem"].unique()}
    kernels = {key: parse_config(key).kernel.key for key in rows["config"].unique()}
    return rows.with_columns(
        variant=pl.col("problem").replace(variants), kernel=pl.col("config").replace(kernels)
    )


def _trusted_kernels(kernels: pl.DataFrame, failures: pl.DataFrame) -> pl.DataFrame:
    """Drop the kernels that gave a wrong result, and those that failed to run unless all did."""

    def without(*statuses: Status) -> pl.DataFrame:
        failed = failures.filter(pl.col("status").is_in([status.value for status in statuses]))
        return kernels.join(failed, "kernel", "anti", maintain_order="left")

    flawless = without(Status.WRONG, Status.CRASHED, Status.UNSUPPORTED)
    return without(Status.WRONG) if flawless.is_empty() else flawless


def _common_splits(counts: Iterable[Mapping[int, int]]) -> set[int]:
    """Return the splits that the sweep tried regularly, leaving out the occasional ones.

    Each kernel has one vote, because guided rounds time a few kernels far more often than the rest.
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
