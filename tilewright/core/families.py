"""A family: one parameterised kernel for one op."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, AxisValue, Config, Instance
from tilewright.core.ops.base import Problem, Shape, Variant
from tilewright.core.targets import Target

# Past this many workgroups for each CU, a further split only adds reduction work.
MAX_WORKGROUPS_PER_CU = 8


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def tile_count(shape: Shape, config: Config) -> int:
    tile_m, tile_n, _ = config.tile
    return ceil_div(shape.m, tile_m) * ceil_div(shape.n, tile_n) * shape.batch


def k_steps(shape: Shape, config: Config) -> int:
    """How many K tiles there are, and so the most slices that a split can have."""
    return ceil_div(shape.k, config.get_int("tile_k"))


def is_vendor(family: str) -> bool:
    """Whether a family is a vendor's library: timed for comparison, with nothing to choose."""
    return family.startswith("vendor_")


@dataclass(frozen=True)
class Axis:
    name: str
    levels: tuple[AxisValue, ...]
    build_time: bool = True  # whether each level needs a build of its own
    backend: str | None = None  # the only one whose configs have it


@dataclass(frozen=True)
class Family:
    name: str
    op: str
    backends: tuple[str, ...]
    axes: tuple[Axis, ...]
    supports_variant: Callable[[Variant], bool]
    is_legal_config: Callable[[Config, Variant, Target], bool] = lambda kernel, variant, target: (
        True
    )

    @property
    def splits(self) -> list[int]:
        """The splits that are sampled. The kernel takes any other up to the K steps, too."""
        return [int(n) for axis in self.axes if axis.name == SPLIT_AXIS for n in axis.levels]

    def configs(self, problem: Problem, target: Target) -> list[Config]:
        """The legal configs that are worth timing, in a fixed order."""
        shape = problem.shape
        found = []
        for kernel, configs in _kernels(self, problem.variant, target):
            filled = MAX_WORKGROUPS_PER_CU * target.cu_count // tile_count(shape, kernel)
            most = max(1, min(k_steps(shape, kernel), filled))
            found += [config for split, config in configs if split <= most]
        return found

    def why_unsupported(self, problem: Problem, config: Config) -> str | None:
        """Why the kernel cannot express this instance, or None. Fit is for the device to say."""
        if problem.op != self.op or not self.supports_variant(problem.variant):
            return f"{self.name} has no kernel for {problem.op} {problem.variant.name}"
        needed = {axis.name for axis in self.axes if not axis.backend}
        if not needed <= config.axes.keys() <= {axis.name for axis in self.axes}:
            return f"{self.name} has the axes {', '.join(a.name for a in self.axes) or '(none)'}"
        for axis in self.axes:
            value = config.axes.get(axis.name, axis.levels[0])
            if axis.name == SPLIT_AXIS:
                if type(value) is not int or not 1 <= value <= k_steps(problem.shape, config):
                    return f"split_k {value} is not from 1 to the K steps"
            elif type(value) is not type(axis.levels[0]) or value not in axis.levels:
                return f"{axis.name} {value} is not one of {axis.levels}"
        return None


@cache
def _kernels(
    family: Family, variant: Variant, target: Target
) -> list[tuple[Config, list[tuple[int, Config]]]]:
    """Each legal kernel, with its config at each split."""
    if variant.op != family.op or not family.supports_variant(variant):
        return []
    axes = {
        axis.name: axis.levels
        for axis in family.axes
        if axis.name != SPLIT_AXIS and axis.backend in (None, target.backend)
    }
    kernels = (
        Config.of(dict(zip(axes, values, strict=True)))
        for values in itertools.product(*axes.values())
    )
    return [
        (kernel, [(split, kernel.with_split(split)) for split in family.splits] or [(1, kernel)])
        for kernel in kernels
        if family.is_legal_config(kernel, variant, target)
    ]


# MERGED: A family that a user declares. Only what they listed and allowed is ever run.

_MOST_CONFIGS = 200_000  # each is listed and judged, for every variant


@dataclass(frozen=True, eq=False)
class UserFamily(Family):
    """`allows` is asked about whole configs, split included, and `takes` about whole problems.

    Neither sees a config together with sizes, since a policy picks for sizes never timed.
    """

    supports_problem: Callable[[Problem, Target], bool] = lambda problem, target: True
    # Raises if the user's description cannot even say how to run an instance. Needs no device.
    dry_run: Callable[[Instance, Target], None] = lambda instance, target: None
    _legal: dict[tuple[Variant, Target], list[Config]] = field(default_factory=dict, repr=False)

    def configs(self, problem: Problem, target: Target) -> list[Config]:
        if not self.runs(problem, target):
            return []
        legal, shape = self.legal_configs(problem.variant, target), problem.shape
        # Without a tile, nothing says how full the device is.
        is_tiled = {"tile_m", "tile_n"} <= {axis.name for axis in self.axes}
        return [
            config
            for config in legal
            if (split := config.split_k) == 1
            or (
                split <= k_steps(shape, config)
                and not (
                    is_tiled
                    and split * tile_count(shape, config) > MAX_WORKGROUPS_PER_CU * target.cu_count
                )
            )
        ]

    def has_configs(self, problem: Problem, target: Target) -> bool:
        """Whether `configs` has any, found without listing them all."""
        return self.runs(problem, target) and (
            any(config.split_k == 1 for config in self.legal_configs(problem.variant, target))
            or bool(self.configs(problem, target))
        )

    def runs(self, problem: Problem, target: Target) -> bool:
        return (
            problem.op == self.op
            and self.supports_variant(problem.variant)
            and self.supports_problem(problem, target)
        )

    def legal_configs(self, variant: Variant, target: Target) -> list[Config]:
        if (variant, target) not in self._legal:
            names = [axis.name for axis in self.axes]
            points = itertools.product(*(axis.levels for axis in self.axes))
            configs = (Config.of(dict(zip(names, point, strict=True))) for point in points)
            self._legal[variant, target] = [
                c for c in configs if self.is_legal_config(c, variant, target)
            ]
        return self._legal[variant, target]

    def rejection_reason(self, problem: Problem, config: Config, target: Target) -> str | None:
        """Why this instance must not be run on `target`, or None."""
        if objection := self.objection(problem, config):
            return objection
        for axis in self.axes:
            if axis.build_time and config.axes[axis.name] not in axis.levels:
                return f"{axis.name} {config.axes[axis.name]} is not one of {axis.levels}"
        if not self.runs(problem, target):
            return f"{self.name} does not support this problem"
        if not self.is_legal_config(config, problem.variant, target):
            return f"{self.name} does not allow this config on {target.name}"
        return None


def parse_axes(levels: object, run_time: object = ()) -> tuple[Axis, ...]:
    """Axes from a user's `{name: [levels]}`, and the names of those that need no build."""
    if not isinstance(levels, Mapping):
        raise TilewrightError("Give each axis by name with a list of levels, as tile_m: [32, 64]")
    if isinstance(run_time, str) or not isinstance(run_time, Collection):
        raise TilewrightError('Give the run-time axes as a list of names, as ["split_k"]')
    axes = tuple(_axis(name, values, name not in run_time) for name, values in levels.items())
    for name in run_time:
        if name not in levels:
            raise unknown_name_error("run-time axis", str(name), levels)
    if (count := math.prod(len(axis.levels) for axis in axes)) > _MOST_CONFIGS:
        raise TilewrightError(
            f"The axes make {count:,} configs, and the most is {_MOST_CONFIGS:,}. Drop some levels"
        )
    return axes


def _axis(name: object, values: object, build_time: bool) -> Axis:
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
