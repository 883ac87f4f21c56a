"""What may be picked for a variant: kernels that are known to work, and splits that were timed."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import polars as pl

from heuristics.timings import Timings
from workloads.families.base import k_steps, tile_count
from workloads.instances import SPLIT_AXIS, Config, parse_config
from workloads.ops import parse_problem
from workloads.ops.base import Shape, Variant
from workloads.outcomes import Status

_MAX_FILL = 8  # workgroups for each CU; few sweeps go further, so the model cannot judge more
_USUAL_SHARE = 0.3


@dataclass(frozen=True)
class Kernel:
    config: Config  # with no split
    occupancy: int
    splits: tuple[int, ...]  # ascending; empty if the kernel has no such axis

    def at(self, split_k: int) -> Config:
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


Menu = tuple[Kernel, ...]


def offers(menu: Menu, shape: Shape, cu_count: int) -> list[Config]:
    """The menu's configs that are legal and plausible for a shape."""
    found = []
    for kernel in menu:
        filled = _MAX_FILL * cu_count // tile_count(shape, kernel.config)
        most = max(1, min(k_steps(shape, kernel.config), filled))
        found += [kernel.at(split) for split in kernel.splits or (1,) if split <= most]
    return found


def capped(menu: Menu, max_split_k: int | None) -> Menu:
    if max_split_k is None:
        return menu
    return tuple(
        replace(kernel, splits=tuple(split for split in kernel.splits if split <= max_split_k))
        for kernel in menu
    )


def build_menus(timings: Timings) -> dict[Variant, Menu]:
    training = _with_variant_and_kernel(timings.training)
    failures = _with_variant_and_kernel(timings.failures)
    counts = timings.training["config"].value_counts().iter_rows()
    split_counts: Counter[int] = Counter()
    most_slices: dict[Config, int] = defaultdict(int)  # 0 for a kernel with no such axis
    for key, count in counts:
        config = parse_config(key)
        if SPLIT_AXIS in config.axes:
            split_counts[config.split_k] += count
            most_slices[config.kernel] = max(most_slices[config.kernel], config.split_k)
    ladder = _ladder(split_counts)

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
        menu = []
        for key, occupancy in _trusted(kernels, failures.filter(ours)).iter_rows():
            config = parse_config(key)
            # A kernel that never ran split may be one that cannot.
            splits = ladder if most_slices[config] > 1 else ladder[: most_slices[config]]
            menu.append(Kernel(config, occupancy, splits))
        if menu:
            menus[variant] = tuple(menu)
    return menus


def _with_variant_and_kernel(rows: pl.DataFrame) -> pl.DataFrame:
    variants = {key: parse_problem(key).variant.name for key in rows["problem"].unique()}
    kernels = {key: parse_config(key).kernel.key for key in rows["config"].unique()}
    return rows.with_columns(
        variant=pl.col("problem").replace(variants), kernel=pl.col("config").replace(kernels)
    )


def _trusted(kernels: pl.DataFrame, failures: pl.DataFrame) -> pl.DataFrame:
    """Never a kernel that gave a wrong answer; one that failed to run only if all of them did."""

    def without(*statuses: Status) -> pl.DataFrame:
        failed = failures.filter(pl.col("status").is_in([status.value for status in statuses]))
        return kernels.join(failed, "kernel", "anti", maintain_order="left")

    flawless = without(Status.WRONG, Status.CRASHED, Status.UNSUPPORTED)
    return without(Status.WRONG) if flawless.is_empty() else flawless


def _ladder(counts: Mapping[int, int]) -> tuple[int, ...]:
    """The splits that a sweep steps through, less those that it only tried here and there."""
    usual = (
        split
        for split, count in counts.items()
        if count >= _USUAL_SHARE * max(n for other, n in counts.items() if other >= split)
    )
    return tuple(sorted({1, *usual}))
