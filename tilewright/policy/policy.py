"""The policy of one variant: the tables that pick a config from the sizes."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from tilewright.core.errors import TilewrightError
from tilewright.core.families import k_steps
from tilewright.core.instances import Config, in_axis_order
from tilewright.core.ops.base import Shape, Variant
from tilewright.policy import runtime

MAX_WINNERS = 128
# With the code and a full table of winners added to this, every export stays under 64 KB.
MAX_TABLE_BYTES = 44_000
_BYTES_TO_NAME_A_FEATURE = 16


@dataclass(frozen=True)
class PolicyCaps:
    """The limits that a library puts on a policy. None means no limit."""

    max_split_k: int | None = None
    max_configs: int | None = None  # distinct kernels: one serves every split

    def __post_init__(self) -> None:
        for name, cap in vars(self).items():
            if cap is not None and not (isinstance(cap, int) and cap >= 1):
                raise TilewrightError(f"{name} must be a whole number from 1, not {cap!r}.")


NO_CAPS = PolicyCaps()


@dataclass(frozen=True)
class VariantPolicy:
    """A decision tree with cost formulas, and a table of measured winners for exact shapes."""

    variant: Variant
    tables: Mapping[str, Any]  # as `runtime` reads them, and as the JSON export holds them

    def pick(self, shape: Shape) -> Config:
        return self._config(*runtime.pick(self.tables, shape))

    def rank(self, shape: Shape) -> list[Config]:
        """Return the pick, then the other legal candidates for this shape, best first."""
        return list(dict.fromkeys([self.pick(shape), *self.scores(shape)]))

    def scores(self, shape: Shape) -> dict[Config, float]:
        """Return each legal candidate's cost relative to the lowest, best first.

        Measured winners play no part. Costs are fitted only to order the candidates, so a ratio of
        costs is just roughly a ratio of times.
        """
        costs = runtime.costs(self.tables, shape)
        return {self._config(*pick): max(cost, 1) / max(costs[0][0], 1) for cost, *pick in costs}

    def covers(self, shape: Shape) -> bool:
        """Return whether every size is within the range that was trained on."""
        ranges = self.tables["ranges"]
        return all(low <= size <= high for size, (low, high) in zip(shape, ranges, strict=True))

    @property
    def limits(self) -> PolicyCaps:
        return PolicyCaps(**self.tables["limits"])

    @property
    def kernels(self) -> list[Config]:
        configs = (Config.of(kernel["config"]) for kernel in self.tables["kernels"])
        return list(dict.fromkeys(config.kernel for config in configs))

    @property
    def axes(self) -> list[str]:
        return in_axis_order({a for kernel in self.tables["kernels"] for a in kernel["config"]})

    @property
    def winners(self) -> dict[Shape, Config]:
        return {Shape(*entry[:4]): self._config(*entry[4:]) for entry in self.tables["winners"]}

    def with_winners(self, winners: Mapping[Shape, Config]) -> Self:
        """Return this policy with its table of exact shapes replaced by `winners`.

        A winner that is illegal or over a cap is left out. If the table is too small for all of
        them, the later ones in `winners` are kept.
        """
        # Kernels that only winners use come last, and have no tile, since no cost needs one.
        kernels = [kernel for kernel in self.tables["kernels"] if "tile" in kernel]
        max_kernels = self.limits.max_configs or len(kernels) + MAX_WINNERS
        table: list[list[int]] = []
        for shape, config in reversed(list(winners.items())):
            steps = k_steps(shape, config)
            if config.split_k > min(steps, self.limits.max_split_k or steps):
                continue
            axes, known = unsplit_axes(config), [kernel["config"] for kernel in kernels]
            if axes not in known:
                grown = [*kernels, {"config": axes}]
                size = exported_bytes({**self.tables, "kernels": grown})
                if len(grown) > max_kernels or size > MAX_TABLE_BYTES:
                    continue
                kernels, known = grown, [*known, axes]
            table.append([*shape, known.index(axes), config.split_k])
            if len(table) == MAX_WINNERS:
                break
        return replace(self, tables={**self.tables, "kernels": kernels, "winners": sorted(table)})

    def _config(self, kernel: int, split: int) -> Config:
        return Config.of(runtime.config_of(self.tables, kernel, split))

    def to_json(self) -> dict[str, Any]:
        return {"variant": self.variant.to_json(), **self.tables}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        numbers = dict(document)
        return cls(Variant.from_json(numbers.pop("variant")), numbers)


def exported_bytes(numbers: Mapping[str, Any]) -> int:
    """Estimate how many bytes the kernels and the tree take in an export."""
    tables = [numbers[name] for name in ("kernels", "branches", "leaves")]
    return len(json.dumps(tables)) + _BYTES_TO_NAME_A_FEATURE * len(numbers["branches"])


def unsplit_axes(config: Config) -> dict[str, Any]:
    """Return a kernel's axes as a policy lists them: with a split of 1, if it has that axis."""
    return dict((config if config == config.kernel else config.with_split(1)).axes)
