"""The policy: sizes in, config out. This is what a library ships."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from heuristics import arithmetic
from workloads.instances import Config, in_axis_order
from workloads.ops.base import Shape, Variant


@dataclass(frozen=True)
class Limits:
    """What a library allows a policy. None is no cap."""

    max_split_k: int | None = None
    max_configs: int | None = None  # distinct kernels: one serves every split


NO_LIMITS = Limits()


@dataclass(frozen=True)
class Policy:
    variant: Variant
    numbers: Mapping[str, Any]  # as `arithmetic` reads them, and docs/exports.md describes them

    def rank(self, shape: Shape) -> list[Config]:
        """The candidates' configs for this shape, best first."""
        ranked = arithmetic.rank(self.numbers, shape)
        configs = (arithmetic.config_of(self.numbers, index, split) for _, index, split in ranked)
        return list(dict.fromkeys(map(Config.of, configs)))

    def pick(self, shape: Shape) -> Config:
        return self.rank(shape)[0]

    def covers(self, shape: Shape) -> bool:
        """Whether every size is within the range that was trained on."""
        ranges = self.numbers["ranges"]
        return all(low <= size <= high for size, (low, high) in zip(shape, ranges, strict=True))

    @property
    def kernels(self) -> list[Config]:
        return list(dict.fromkeys(Config.of(c["config"]) for c in self.numbers["candidates"]))

    @property
    def axes(self) -> list[str]:
        indices = range(len(self.numbers["candidates"]))
        return in_axis_order({a for i in indices for a in arithmetic.config_of(self.numbers, i, 1)})

    def to_json(self) -> dict[str, Any]:
        return {"variant": asdict(self.variant), **self.numbers}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        numbers = dict(document)
        return cls(Variant(**numbers.pop("variant")), numbers)
