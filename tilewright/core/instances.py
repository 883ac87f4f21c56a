"""Defines configs, and instances: a problem together with one config of one family."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem

AxisValue = int | float | bool | str | None

TILE_AXES = ("tile_m", "tile_n", "tile_k")
SPLIT_AXIS = "split_k"


def in_axis_order(names: Iterable[str]) -> list[str]:
    """Sort axis names for display: the tile first, then the rest by name, then the split."""
    rank = {"tile_m": 0, "tile_n": 1, "tile_k": 2, SPLIT_AXIS: 4}
    return sorted(names, key=lambda name: (rank.get(name, 3), name))


@dataclass(frozen=True)
class Config:
    """One value for each axis of a family."""

    items: tuple[tuple[str, AxisValue], ...] = ()

    @classmethod
    def of(cls, axes: Mapping[str, AxisValue]) -> Self:
        return cls(tuple((name, axes[name]) for name in in_axis_order(axes)))

    @cached_property
    def axes(self) -> Mapping[str, AxisValue]:
        return dict(self.items)

    @cached_property
    def key(self) -> str:
        """The config as compact JSON, which identifies it wherever it is stored."""
        return json.dumps(self.axes, separators=(",", ":"), ensure_ascii=False)

    def describe(self) -> str:
        """Return the config as it is written in messages."""
        return ", ".join(f"{name}={value}" for name, value in self.items)

    def get_int(self, axis: str) -> int:
        """Return the value of an integer axis, such as a tile size, or 1 if it is absent."""
        return 1 if (value := self.axes.get(axis)) is None else int(value)

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        return self.get_int("tile_m"), self.get_int("tile_n"), self.get_int("tile_k")

    @cached_property
    def split_k(self) -> int:
        return self.get_int(SPLIT_AXIS)

    @cached_property
    def kernel(self) -> "Config":
        """This config without its split, since one kernel serves every split."""
        return Config(tuple(item for item in self.items if item[0] != SPLIT_AXIS))

    def transposed(self) -> "Config":
        """Return the config that tiles C^T in the way that this one tiles C."""
        swapped = {"tile_m": "tile_n", "tile_n": "tile_m"}
        return Config.of({swapped.get(name, name): value for name, value in self.items})

    def with_split(self, split_k: int) -> "Config":
        return Config((*self.kernel.items, (SPLIT_AXIS, split_k)))


@lru_cache(maxsize=1 << 16)
def parse_config(key: str) -> Config:
    """Return the config whose `Config.key` is `key`."""
    return Config.of(json.loads(key))


@dataclass(frozen=True)
class Instance:
    """A problem with one config of one family. It is the unit that is timed."""

    problem: Problem
    family: str
    config: Config

    @property
    def key(self) -> tuple[str, str, str]:
        """The `problem`, `family` and `config` columns of the warehouse."""
        return self.problem.key, self.family, self.config.key

    def to_json(self) -> dict[str, Any]:
        return {"problem": self.problem.key, "family": self.family, "config": self.config.axes}

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        return cls(parse_problem(entry["problem"]), entry["family"], Config.of(entry["config"]))
