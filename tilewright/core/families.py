"""Defines a family: one parameterised kernel for one op, with its axes and legality rules."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any, TypeGuard

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, AxisValue, Config, Instance
from tilewright.core.ops import OPS
from tilewright.core.ops.base import Problem, Shape, Variant
from tilewright.core.targets import Target

# With more workgroups than this per CU, a further split only adds reduction work.
MAX_WORKGROUPS_PER_CU = 8

_MAX_CONFIGS = 200_000  # every config is listed and checked, for each variant


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def tile_count(shape: Shape, config: Config) -> int:
    """Return the number of output tiles, over the whole batch."""
    tile_m, tile_n, _ = config.tile
    return ceil_div(shape.m, tile_m) * ceil_div(shape.n, tile_n) * shape.batch


def k_steps(shape: Shape, config: Config) -> int:
    """Return the number of tiles along K, which is the largest possible split."""
    return ceil_div(shape.k, config.get_int("tile_k"))


def is_vendor(family: str) -> bool:
    """Return whether a family is a vendor's library, with which the others are compared."""
    return family.startswith("vendor_")


@dataclass(frozen=True)
class Axis:
    """A tunable parameter of a family, and the values that are sampled."""

    name: str
    levels: tuple[AxisValue, ...]
    build_time: bool = True  # whether each level needs its own build
    backend: str | None = None  # if given, only this back end's configs have the axis
    optional: bool = False  # whether a config may leave it out, to get the first level


@dataclass(frozen=True, eq=False)
class Family:
    """One parameterised kernel for one op, either built in or declared by a user.

    Its configs are the grid of its axes, or one list, or a list for each problem. Only the last
    sees a config together with a problem's sizes, so prefer the others: a policy must pick legal
    configs for sizes that were never timed.
    """

    name: str
    op: str
    backends: tuple[str, ...]
    axes: tuple[Axis, ...]
    supports_variant: Callable[[Variant], bool] = lambda _: True
    is_legal_config: Callable[[Config, Variant, Target], bool] = lambda *_: True
    supports_problem: Callable[[Problem, Target], bool] = lambda *_: True
    # Raises if a user's description cannot say how to run an instance. It needs no device.
    dry_run: Callable[[Instance, Target], None] = lambda *_: None
    # A user's rules are binding and may depend on the split. A built-in family's rules only choose
    # what is worth sampling, and hold for every split.
    user_defined: bool = False
    # Lists the kernels to sample, for a family whose grid of levels is too large to filter.
    list_kernels: Callable[[Variant, Target], Sequence[Config]] | None = None
    # Returns why the kernel cannot combine some levels of its axes, if it cannot.
    why_not_combined: Callable[[Problem, Config], str | None] = lambda *_: None
    # The names of the sizes, unless the op is built in. A problem may have them in another order.
    dims: tuple[str, ...] = ()
    # The values of each tag that it takes. They fill in the tags that a table of sizes leaves out.
    tags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    listed: Sequence[Config] = ()  # stands in for the grid of the axes
    list_configs: Callable[[Problem, Target], Sequence[Config]] | None = None  # for each problem
    # Configs that are timed on every sampled problem, such as a library's default.
    baselines: Callable[[Problem, Target], Sequence[Config]] = lambda *_: ()
    flops: Callable[[Problem], float] = lambda problem: problem.flops  # 0 if not known
    bytes_moved: Callable[[Problem], float] = lambda problem: problem.bytes_moved  # likewise
    suite: Callable[[], Mapping[Problem, float]] | None = None  # its own problems, with weights
    _legal: dict[tuple[Variant | Problem, Target], list[list[Config]]] = field(
        default_factory=dict, init=False, repr=False
    )

    @property
    def has_shape(self) -> bool:
        """Whether its op is built in. Only then do tiles and split-K have a meaning."""
        return self.op in OPS and not self.dims

    @property
    def has_choice(self) -> bool:
        """Whether there are configs to choose between, and so a policy to learn."""
        return bool(self.axes or self.list_configs)

    @cached_property
    def splits(self) -> list[int]:
        """The splits that are sampled. The kernel also accepts any other up to `k_steps`."""
        levels = [n for axis in self.axes if axis.name == SPLIT_AXIS for n in axis.levels]
        return [int(n or 1) for n in levels] if self.has_shape else []

    def serves(self, variant: Variant) -> bool:
        """Return whether the family has a kernel for this op, these sizes' names and these tags."""
        is_same_op = variant.op == self.op and {*variant.named_dims} == {*self.dims}
        has_tags = all(variant.tags.get(name) in values for name, values in self.tags.items())
        return is_same_op and has_tags and self.supports_variant(variant)

    def baseline_configs(self, problem: Problem, target: Target) -> list[Config]:
        """Return the configs that are always timed, which for a plain vendor is its only one."""
        if not self.has_choice:
            return self.configs(problem, target) if is_vendor(self.name) else []
        is_served = self.serves(problem.variant) and self.supports_problem(problem, target)
        return list(self.baselines(problem, target)) if is_served else []

    def configs(self, problem: Problem, target: Target) -> list[Config]:
        """Return the legal configs that are worth timing, in a fixed order, and the baselines."""
        found = self._sampled_configs(problem, target)
        if self.has_choice and (baselines := self.baseline_configs(problem, target)):
            return list({config.key: config for config in (*found, *baselines)}.values())
        return found

    def _sampled_configs(self, problem: Problem, target: Target) -> list[Config]:
        groups = self._legal_groups(problem, target)
        if not self.splits:
            return list(itertools.chain.from_iterable(groups))
        # Without a tile, there is no way to tell how full the device is.
        is_tiled = {"tile_m", "tile_n"} <= {axis.name for axis in self.axes}
        shape, max_workgroups = problem.shape, MAX_WORKGROUPS_PER_CU * target.cu_count
        found = []
        for group in groups:
            max_split = k_steps(shape, group[0])
            if is_tiled:
                max_split = max(1, min(max_split, max_workgroups // tile_count(shape, group[0])))
            found += [config for config in group if config.split_k <= max_split]
        return found

    def has_configs(self, problem: Problem, target: Target) -> bool:
        """Return whether `configs` would return any, usually without listing them."""
        legal = itertools.chain.from_iterable(self._legal_groups(problem, target))
        has_unsplit = any(not self.splits or config.split_k == 1 for config in legal)
        return has_unsplit or bool(self.configs(problem, target))

    def why_unsupported(self, problem: Problem, config: Config) -> str | None:
        """Return why the kernel cannot express this instance on any device, or None."""
        if not self.serves(problem.variant):
            return f"{self.name} has no kernel for {problem.op} {problem.variant.name}"
        if self.list_configs:  # only the list for a problem and a device can tell
            return None
        if self.listed:
            is_listed = config.key in self._listed_keys
            return None if is_listed else f"{config.key} is not one of the configs of {self.name}"
        required = {axis.name for axis in self.axes if not (axis.backend or axis.optional)}
        if not required <= config.axes.keys() <= {axis.name for axis in self.axes}:
            return f"{self.name} has the axes {', '.join(a.name for a in self.axes) or '(none)'}"
        for axis in self.axes:
            value = config.axes.get(axis.name, axis.levels[0])
            if axis.name == SPLIT_AXIS and self.has_shape:
                if type(value) is not int or not 1 <= value <= k_steps(problem.shape, config):
                    return f"split_k {value} is not from 1 to the K steps"
                if axis.build_time and value not in axis.levels:
                    return f"split_k {value} is not one of {axis.levels}"
            elif type(value) not in map(type, axis.levels) or value not in axis.levels:
                return f"{axis.name} {value} is not one of {axis.levels}"
        return self.why_not_combined(problem, config)

    def rejection_reason(self, problem: Problem, config: Config, target: Target) -> str | None:
        """Return why this instance must not be run on `target`, or None."""
        if self.has_choice and config in self.baseline_configs(problem, target):
            return None
        if reason := self.why_unsupported(problem, config):
            return reason
        if not self.supports_problem(problem, target):
            return f"{self.name} does not support this problem"
        if self.user_defined and not self.is_legal_config(config, problem.variant, target):
            return f"{self.name} does not allow this config on {target.name}"
        if self.list_configs and [config] not in self._legal_groups(problem, target):
            return f"{self.name} does not list this config for this problem"
        return None

    @cached_property
    def _listed_keys(self) -> set[str]:
        return {config.key for config in self.listed}

    def _legal_groups(self, problem: Problem, target: Target) -> list[list[Config]]:
        """Return the legal configs in order, in groups that differ only in their split."""
        variant = problem.variant
        if not (self.serves(variant) and self.supports_problem(problem, target)):
            return []
        key = (problem if self.list_configs else variant, target)
        if key not in self._legal:
            # Built-in rules ignore the split, so one check serves all of a kernel's splits.
            is_given = self.user_defined or self.listed or self.list_configs
            splits = () if is_given else tuple(self.splits)
            if self.list_configs:
                kernels = self.list_configs(problem, target)
            elif self.list_kernels:
                kernels = self.list_kernels(variant, target)
            else:
                kernels = self.listed or _grid(self, target.backend, without_split=bool(splits))
            self._legal[key] = [
                _with_splits(config, splits) if splits else [config]
                for config in kernels
                if self.is_legal_config(config, variant, target)
            ]
        return self._legal[key]


@lru_cache(maxsize=32)
def _grid(family: Family, backend: str | None, without_split: bool) -> list[Config]:
    """Return a family's grid on one back end. All of its variants share it."""
    return grid(
        [
            axis
            for axis in family.axes
            if axis.backend in (None, backend) and not (without_split and axis.name == SPLIT_AXIS)
        ]
    )


def grid(axes: Sequence[Axis]) -> list[Config]:
    """Return a config for each combination of levels."""
    names = [axis.name for axis in axes]
    combinations = itertools.product(*(axis.levels for axis in axes))
    return [Config.of(dict(zip(names, values, strict=True))) for values in combinations]


@cache
def _with_splits(kernel: Config, splits: tuple[int, ...]) -> list[Config]:
    return [kernel.with_split(split) for split in splits]


def axes_of(configs: Sequence[Config], run_time: Collection[str] = ()) -> tuple[Axis, ...]:
    """Return the axes that a list of configs spans. `run_time` names those that need no rebuild."""
    levels: dict[str, dict[str, AxisValue]] = {}
    for config in configs:
        for name, value in config.items:
            levels.setdefault(name, {})[repr(value)] = value  # as keys, 1 and True would be one
    _check_run_time(run_time, levels)
    return tuple(Axis(n, tuple(found.values()), n not in run_time) for n, found in levels.items())


def parse_axes(
    levels: object, run_time: object = (), dims: Sequence[str] | None = None
) -> tuple[Axis, ...]:
    """Validate a user's `{name: [levels]}`.

    `run_time` names the axes that need no rebuild. `dims` names the sizes, unless the op is built
    in, in which case the tile's and the split's axes must follow their rules.
    """
    if not isinstance(levels, Mapping):
        raise TilewrightError("Give each axis by name with a list of levels, as tile_m: [32, 64]")
    run_time = _check_run_time(run_time, levels)
    axes = tuple(
        Axis(name, _parse_levels(name, values, dims), name not in run_time)
        for name, values in levels.items()
    )
    if (count := math.prod(len(axis.levels) for axis in axes)) > _MAX_CONFIGS:
        raise TilewrightError(
            f"The axes make {count:,} configs, and the most is {_MAX_CONFIGS:,}. Drop some levels"
        )
    return axes


def parse_configs(entries: object, dims: Sequence[str] | None = None) -> tuple[Config, ...]:
    """Validate a user's list of `{axis: value}`, and drop repeats. `dims` is as in `parse_axes`."""
    if not (_is_list(entries) and all(isinstance(entry, Mapping) for entry in entries)):
        raise TilewrightError("Give the configs as a list, each with a value for each axis by name")
    for entry in entries:
        for name, value in entry.items():
            _check_axis(name, [value], dims)
    return tuple({config.key: config for config in map(Config.of, entries)}.values())


def _is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes) and len(value) > 0


def _check_run_time(run_time: object, axes: Collection[str]) -> Collection[str]:
    if isinstance(run_time, str) or not isinstance(run_time, Collection):
        raise TilewrightError('Give the run-time axes as a list of names, as ["split_k"]')
    for name in run_time:
        if not isinstance(name, str) or name not in axes:
            raise unknown_name_error("run-time axis", str(name), map(str, axes))
    return run_time


def _parse_levels(
    name: object, values: object, dims: Sequence[str] | None
) -> tuple[AxisValue, ...]:
    if not _is_list(values):
        raise TilewrightError(f"The axis {name} needs a list of levels, as [32, 64]")
    _check_axis(name, values, dims)
    if dims is None and name == SPLIT_AXIS and 1 not in values:
        raise TilewrightError(f"{name} counts slices, and its levels must include 1: no split")
    return tuple(dict.fromkeys(values))


def _check_axis(name: object, values: Sequence[Any], dims: Sequence[str] | None) -> None:
    if not isinstance(name, str) or not name.isidentifier():
        raise TilewrightError(f"{name!r} cannot name an axis. Use letters, digits and _")
    if name in (Shape._fields if dims is None else dims):
        raise TilewrightError(f"{name} is a size of the problem. Give the axis another name")
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) > 1 or not kinds <= {int, float, bool, str}:
        raise TilewrightError(
            f"The levels of {name} must be all integers, all floats, all booleans or all strings"
        )
    if not all(math.isfinite(value) for value in values if isinstance(value, float)):
        raise TilewrightError(f"The levels of {name} must be finite")
    is_tiling = dims is None and name in (*TILE_AXES, SPLIT_AXIS)
    if is_tiling and not all(type(value) is int and value >= 1 for value in values):
        raise TilewrightError(f"The levels of {name} must be whole numbers from 1 up")
