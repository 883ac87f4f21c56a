"""The configs that may be picked for a variant: working kernels, at splits that were timed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np

from tilewright.core.errors import TilewrightError
from tilewright.core.families import MAX_WORKGROUPS_PER_CU, ceil_div, k_steps
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.status import Status
from tilewright.learning.size_limits import SizeLimit, find_size_limits
from tilewright.learning.timings import Bools, Floats, Indices, TimingTable

_COMMON_SPLIT_SHARE = 0.3
_DEFAULT_TILE_SIDE = 64
_MIN_SPLIT_PAIRS = 8
_TIMING_NOISE = 0.04  # in log time, between two timings of the same work


@dataclass(frozen=True)
class CandidateKernel:
    """A kernel that may be picked, with its occupancy and the splits that it may take."""

    config: Config  # with no split; on a named variant, the whole config
    occupancy: int
    splits: tuple[int, ...]  # ascending; empty if the kernel has no such axis
    limits: tuple[SizeLimit, ...] = ()  # only a named variant's kernels have any

    def accepts(self, sizes: Sequence[int]) -> bool:
        return all(limit.accepts(sizes) for limit in self.limits)

    def with_split(self, split_k: int) -> Config:
        """Return the kernel's config at this split, which a kernel with no split axis ignores."""
        return self._by_split.get(split_k) or (
            self.config.with_split(split_k) if self.splits else self.config
        )

    @cached_property
    def _by_split(self) -> dict[int, Config]:
        return {split: self.config.with_split(split) for split in self.splits}

    def to_json(self) -> dict[str, Any]:
        return {
            "config": self.config.axes,
            "occupancy": self.occupancy,
            "splits": self.splits,
            "limits": self.limits,
        }

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        limits = tuple(SizeLimit(*limit) for limit in entry.get("limits", ()))
        return cls(Config.of(entry["config"]), entry["occupancy"], tuple(entry["splits"]), limits)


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


def build_candidate_sets(table: TimingTable) -> dict[Variant, CandidateSet]:
    """Return the candidates of each timed variant that has a kernel which can be trusted."""
    timed = table.take(table.is_timed)
    variants = sorted({problem.variant for problem in timed.instances.problems})
    has_shape = any(variant.has_shape for variant in variants)
    splits = _splits_by_kernel(timed) if has_shape else {}
    unsplit = variants_without_split_effect(timed)
    candidate_sets = {}
    for variant in variants:
        rows = table.take(table.instances.of_variant(variant))
        if variant.has_shape:
            kept = 1 if variant.name in unsplit else None
            kernels = [
                CandidateKernel(kernel, occupancy, splits.get(kernel.key, ())[:kept])
                for kernel, occupancy in _trusted_kernels(rows)
            ]
        else:
            kernels = [
                CandidateKernel(rows.instances.configs[index], 1, (), limits)
                for index, limits in find_size_limits(rows).items()
            ]
        if kernels:
            candidate_sets[variant] = tuple(sorted(kernels, key=lambda kernel: kernel.config.key))
    return candidate_sets


def variants_without_split_effect(table: TimingTable) -> list[str]:
    """Return the names of the variants whose times do not depend on the split.

    That happens when a tuner drops the setting. The split then buys nothing, and was never tested.
    """
    variants = {problem.variant for problem in table.instances.problems}
    if table.takes_any_split or not all(variant.has_shape for variant in variants):
        return []
    table = table.take(table.is_timed)
    instances, (kernels, kernel_index) = table.instances, _kernels(table)
    is_split = np.array([c.split_k > 1 for c in instances.configs], bool)[instances.config_index]
    _, pair = np.unique(instances.problem_index * len(kernels) + kernel_index, return_inverse=True)
    unsplit_us = np.full(len(table), np.nan)
    unsplit_us[pair[~is_split]] = table.time_us[~is_split]
    change = np.abs(np.log(table.time_us / unsplit_us[pair]))
    has_pair = is_split & np.isfinite(change)
    changes = {variant: change[has_pair & instances.of_variant(variant)] for variant in variants}
    return sorted(
        variant.name
        for variant, values in changes.items()
        if len(values) >= _MIN_SPLIT_PAIRS
        and np.quantile(values, 0.95, method="nearest") < _TIMING_NOISE
    )


def _kernels(table: TimingTable) -> tuple[list[Config], Indices]:
    """Return the distinct kernels, and each row's index into them."""
    configs = table.instances.configs
    _, first, index = np.unique([c.kernel.key for c in configs], True, True)
    return [configs[i].kernel for i in first], index[table.instances.config_index]


def _splits_by_kernel(timed: TimingTable) -> dict[str, tuple[int, ...]]:
    """Return the splits that each kernel may take.

    Built-in kernels take any split at run time. An imported one may exist only at those that it
    ran.
    """
    counts: dict[str, dict[int, int]] = defaultdict(dict)
    instances = timed.instances
    for config, count in zip(instances.configs, np.bincount(instances.config_index), strict=True):
        if SPLIT_AXIS in config.axes:
            counts[config.kernel.key][config.split_k] = int(count)
    if timed.winners_only:
        return {kernel: tuple(sorted(seen)) for kernel, seen in counts.items()}
    common = _common_splits(counts.values())
    if timed.takes_any_split:
        return dict.fromkeys(counts, tuple(sorted(common)))
    return {kernel: tuple(sorted(common & seen.keys() or seen)) for kernel, seen in counts.items()}


def _trusted_kernels(table: TimingTable) -> list[tuple[Config, int]]:
    """Return the timed kernels of one variant, each with its occupancy.

    Those that gave a wrong result are left out, and so are those that failed to run unless all did.
    """
    (kernels, index), timed = _kernels(table), table.is_timed
    usable = np.setdiff1d(index[timed], index[table.status == Status.WRONG])
    flawless = np.setdiff1d(usable, index[table.is_failure])
    occupancy = np.zeros(len(kernels))
    np.fmax.at(occupancy, index[timed], table.observed["occupancy"][timed])
    return [
        (kernels[i], max(int(occupancy[i]), 1)) for i in (flawless if len(flawless) else usable)
    ]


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
