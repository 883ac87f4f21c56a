"""Defines a family: one parameterised kernel for one op, with its axes and legality rules."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, AxisValue, Config, Instance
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
    """Return whether a family is a vendor's library, which is timed only for comparison."""
    return family.startswith("vendor_")


@dataclass(frozen=True)
class Axis:
    """A tunable parameter of a family, and the values that are sampled."""

    name: str
    levels: tuple[AxisValue, ...]
    build_time: bool = True  # whether each level needs its own build
    backend: str | None = None  # if given, only this back end's configs have the axis


@dataclass(frozen=True, eq=False)
class Family:
    """One parameterised kernel for one op, either built in or declared by a user.

    No legality rule sees a config together with a problem's sizes, because a policy must pick
    legal configs for sizes that were never timed.
    """

    name: str
    op: str
    backends: tuple[str, ...]
    axes: tuple[Axis, ...]
    supports_variant: Callable[[Variant], bool]
    is_legal_config: Callable[[Config, Variant, Target], bool] = lambda *_: True
    supports_problem: Callable[[Problem, Target], bool] = lambda *_: True
    # Raises if a user's description cannot say how to run an instance. It needs no device.
    dry_run: Callable[[Instance, Target], None] = lambda *_: None
    # A user's rules are binding and may depend on the split. A built-in family's rules only choose
    # what is worth sampling, and hold for every split.
    user_defined: bool = False
    # Lists the kernels to sample, for a family whose grid of levels is too large to filter.
    list_kernels: Callable[[Variant, Target], Sequence[Config]] | None = None
    # Kernels that are accepted although some of their values are not among the levels.
    extra_kernels: Collection[Config] = ()
    _legal: dict[tuple[Variant, Target], list[list[Config]]] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def splits(self) -> list[int]:
        """The splits that are sampled. The kernel also accepts any other up to `k_steps`."""
        return [int(n) for axis in self.axes if axis.name == SPLIT_AXIS for n in axis.levels]

    def configs(self, problem: Problem, target: Target) -> list[Config]:
        """Return the legal configs that are worth timing, in a fixed order."""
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
        return any(config.split_k == 1 for config in legal) or bool(self.configs(problem, target))

    def why_unsupported(self, problem: Problem, config: Config) -> str | None:
        """Return why the kernel cannot express this instance on any device, or None."""
        if problem.op != self.op or not self.supports_variant(problem.variant):
            return f"{self.name} has no kernel for {problem.op} {problem.variant.name}"
        required = {axis.name for axis in self.axes if not axis.backend}
        if not required <= config.axes.keys() <= {axis.name for axis in self.axes}:
            return f"{self.name} has the axes {', '.join(a.name for a in self.axes) or '(none)'}"
        for axis in self.axes:
            value = config.axes.get(axis.name, axis.levels[0])
            if axis.name == SPLIT_AXIS:
                if type(value) is not int or not 1 <= value <= k_steps(problem.shape, config):
                    return f"split_k {value} is not from 1 to the K steps"
                if axis.build_time and value not in axis.levels:
                    return f"split_k {value} is not one of {axis.levels}"
            elif type(value) is not type(axis.levels[0]) or (
                value not in axis.levels and config.kernel not in self.extra_kernels
            ):
                return f"{axis.name} {value} is not one of {axis.levels}"
        return None

    def rejection_reason(self, problem: Problem, config: Config, target: Target) -> str | None:
        """Return why this instance must not be run on `target`, or None."""
        if reason := self.why_unsupported(problem, config):
            return reason
        if not self.supports_problem(problem, target):
            return f"{self.name} does not support this problem"
        if self.user_defined and not self.is_legal_config(config, problem.variant, target):
            return f"{self.name} does not allow this config on {target.name}"
        return None

    def _legal_groups(self, problem: Problem, target: Target) -> list[list[Config]]:
        """Return the legal configs in order, in groups that differ only in their split."""
        variant = problem.variant
        if problem.op != self.op or not self.supports_variant(variant):
            return []
        if not self.supports_problem(problem, target):
            return []
        if (variant, target) not in self._legal:
            # Built-in rules ignore the split, so one check serves all of a kernel's splits.
            splits = () if self.user_defined else tuple(self.splits)
            kernels = (
                self.list_kernels(variant, target)
                if self.list_kernels
                else _grid(self, target.backend, without_split=bool(splits))
            )
            self._legal[variant, target] = [
                _with_splits(config, splits) if splits else [config]
                for config in kernels
                if self.is_legal_config(config, variant, target)
            ]
        return self._legal[variant, target]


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


def parse_axes(levels: object, run_time: object = ()) -> tuple[Axis, ...]:
    """Validate a user's `{name: [levels]}`. `run_time` names the axes that need no rebuild."""
    if not isinstance(levels, Mapping):
        raise TilewrightError("Give each axis by name with a list of levels, as tile_m: [32, 64]")
    if isinstance(run_time, str) or not isinstance(run_time, Collection):
        raise TilewrightError('Give the run-time axes as a list of names, as ["split_k"]')
    axes = tuple(_parse_axis(name, values, name not in run_time) for name, values in levels.items())
    for name in run_time:
        if name not in levels:
            raise unknown_name_error("run-time axis", str(name), levels)
    if (count := math.prod(len(axis.levels) for axis in axes)) > _MAX_CONFIGS:
        raise TilewrightError(
            f"The axes make {count:,} configs, and the most is {_MAX_CONFIGS:,}. Drop some levels"
        )
    return axes


def _parse_axis(name: object, values: object, build_time: bool) -> Axis:
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise TilewrightError(
            f"{name!r} cannot name an axis. Use lower-case letters, digits and _, and call the "
            "tile and the split tile_m, tile_n, tile_k and split_k"
        )
    if name in ("m", "n", "k", "batch"):
        raise TilewrightError(f"{name} is a size of the problem. Give the axis another name")
    if isinstance(values, str | bytes) or not isinstance(values, Sequence) or not values:
        raise TilewrightError(f"The axis {name} needs a list of levels, as [32, 64]")
    kinds = {type(value) for value in values}
    if len(kinds) > 1 or not kinds <= {int, float, bool, str}:
        raise TilewrightError(
            f"The levels of {name} must be all integers, all floats, all booleans or all strings"
        )
    if kinds == {float} and not all(map(math.isfinite, values)):
        raise TilewrightError(f"The levels of {name} must be finite")
    if name in (*TILE_AXES, SPLIT_AXIS) and (kinds != {int} or min(values) < 1):
        raise TilewrightError(f"The levels of {name} must be whole numbers from 1 up")
    if name == SPLIT_AXIS and 1 not in values:
        raise TilewrightError(f"{name} counts slices, and its levels must include 1: no split")
    return Axis(name, tuple(dict.fromkeys(values)), build_time)
