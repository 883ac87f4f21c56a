"""A family: one parameterised kernel for one op."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tilewright.core.instances import SPLIT_AXIS, AxisValue, Config
from tilewright.core.ops.base import Problem, Shape, Variant
from tilewright.core.targets import Target

# Past this many workgroups for each CU, a further split only adds reduction work.
MAX_FILL = 8


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def tile_count(shape: Shape, config: Config) -> int:
    tile_m, tile_n, _ = config.tile
    return ceil_div(shape.m, tile_m) * ceil_div(shape.n, tile_n) * shape.batch


def k_steps(shape: Shape, config: Config) -> int:
    """How many K tiles there are, and so the most slices that a split can have."""
    return ceil_div(shape.k, config.count("tile_k"))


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
    supports: Callable[[Variant], bool]
    allows: Callable[[Config, Variant, Target], bool] = lambda kernel, variant, target: True

    @property
    def splits(self) -> list[int]:
        """The splits that are sampled. The kernel takes any other up to the K steps, too."""
        return [int(n) for axis in self.axes if axis.name == SPLIT_AXIS for n in axis.levels]

    def configs(self, problem: Problem, target: Target) -> list[Config]:
        """The legal configs that are worth timing, in a fixed order."""
        shape = problem.shape
        found = []
        for kernel, configs in _kernels(self, problem.variant, target):
            filled = MAX_FILL * target.cu_count // tile_count(shape, kernel)
            most = max(1, min(k_steps(shape, kernel), filled))
            found += [config for split, config in configs if split <= most]
        return found

    def objection(self, problem: Problem, config: Config) -> str | None:
        """Why the kernel cannot express this instance, or None. Fit is for the device to say."""
        if problem.op != self.op or not self.supports(problem.variant):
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
    if variant.op != family.op or not family.supports(variant):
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
        if family.allows(kernel, variant, target)
    ]
