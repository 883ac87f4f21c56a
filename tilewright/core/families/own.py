"""A family that a user declares. Only what they listed and allowed is ever run."""

import itertools
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.core.errors import TilewrightError, unknown
from tilewright.core.families.base import MAX_FILL, Axis, Family, k_steps, tile_count
from tilewright.core.instances import SPLIT_AXIS, TILE_AXES, Config, Instance
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.targets import Target

_MOST_CONFIGS = 200_000  # each is listed and judged, for every variant


@dataclass(frozen=True, eq=False)
class OwnFamily(Family):
    """`allows` is asked about whole configs, split included, and `takes` about whole problems.

    Neither sees a config together with sizes, since a policy picks for sizes never timed.
    """

    takes: Callable[[Problem, Target], bool] = lambda problem, target: True
    # Raises if the user's description cannot even say how to run an instance. Needs no device.
    rehearse: Callable[[Instance, Target], None] = lambda instance, target: None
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
                    is_tiled and split * tile_count(shape, config) > MAX_FILL * target.cu_count
                )
            )
        ]

    def can_time(self, problem: Problem, target: Target) -> bool:
        """Whether `configs` has any, found without listing them all."""
        return self.runs(problem, target) and (
            any(config.split_k == 1 for config in self.legal_configs(problem.variant, target))
            or bool(self.configs(problem, target))
        )

    def runs(self, problem: Problem, target: Target) -> bool:
        return (
            problem.op == self.op and self.supports(problem.variant) and self.takes(problem, target)
        )

    def legal_configs(self, variant: Variant, target: Target) -> list[Config]:
        if (variant, target) not in self._legal:
            names = [axis.name for axis in self.axes]
            points = itertools.product(*(axis.levels for axis in self.axes))
            configs = (Config.of(dict(zip(names, point, strict=True))) for point in points)
            self._legal[variant, target] = [c for c in configs if self.allows(c, variant, target)]
        return self._legal[variant, target]

    def refusal(self, problem: Problem, config: Config, target: Target) -> str | None:
        """Why this instance must not be run on `target`, or None."""
        if objection := self.objection(problem, config):
            return objection
        for axis in self.axes:
            if axis.build_time and config.axes[axis.name] not in axis.levels:
                return f"{axis.name} {config.axes[axis.name]} is not one of {axis.levels}"
        if not self.runs(problem, target):
            return f"{self.name} does not support this problem"
        if not self.allows(config, problem.variant, target):
            return f"{self.name} does not allow this config on {target.name}"
        return None


def read_axes(levels: object, run_time: object = ()) -> tuple[Axis, ...]:
    """Axes from a user's `{name: [levels]}`, and the names of those that need no build."""
    if not isinstance(levels, Mapping):
        raise TilewrightError("Give each axis by name with a list of levels, as tile_m: [32, 64]")
    if isinstance(run_time, str) or not isinstance(run_time, Collection):
        raise TilewrightError('Give the run-time axes as a list of names, as ["split_k"]')
    axes = tuple(_axis(name, values, name not in run_time) for name, values in levels.items())
    for name in run_time:
        if name not in levels:
            raise unknown("run-time axis", str(name), levels)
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
