"""The policy: sizes in, config out. This is what a library ships."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from tilewright.core.families.base import k_steps
from tilewright.core.instances import Config, in_axis_order
from tilewright.core.ops.base import Shape, Variant
from tilewright.policy import runtime

MOST_WINNERS = 128
# Of `text_size`. With the code and a full table of winners, every export stays under 64 KB.
MOST_BYTES = 44_000
_BYTES_TO_NAME_A_FEATURE = 16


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

    def pick(self, shape: Shape) -> Config:
        return self._config(*runtime.pick(self.numbers, shape))

    def rank(self, shape: Shape) -> list[Config]:
        """The pick, then the other legal candidates for this shape, best first."""
        return list(dict.fromkeys([self.pick(shape), *self.scores(shape)]))

    def scores(self, shape: Shape) -> dict[Config, float]:
        """Each legal candidate's cost over the least, best first. Winners play no part.

        Costs are fitted to order the candidates, so a ratio is only roughly one of times.
        """
        costs = runtime.costs(self.numbers, shape)
        return {self._config(*pick): max(cost, 1) / max(costs[0][0], 1) for cost, *pick in costs}

    def covers(self, shape: Shape) -> bool:
        """Whether every size is within the range that was trained on."""
        ranges = self.numbers["ranges"]
        return all(low <= size <= high for size, (low, high) in zip(shape, ranges, strict=True))

    @property
    def limits(self) -> Limits:
        return Limits(**self.numbers["limits"])

    @property
    def kernels(self) -> list[Config]:
        configs = (Config.of(kernel["config"]) for kernel in self.numbers["kernels"])
        return list(dict.fromkeys(config.kernel for config in configs))

    @property
    def axes(self) -> list[str]:
        return in_axis_order({a for kernel in self.numbers["kernels"] for a in kernel["config"]})

    @property
    def winners(self) -> dict[Shape, Config]:
        return {Shape(*entry[:4]): self._config(*entry[4:]) for entry in self.numbers["winners"]}

    def with_winners(self, winners: Mapping[Shape, Config]) -> Self:
        """This policy with `winners` as its whole table of exact shapes.

        One that is illegal or over a cap is left out. If not all fit, later ones come first.
        """
        # Kernels that only winners use come last, and have no tile, since no cost needs one.
        kernels = [kernel for kernel in self.numbers["kernels"] if "tile" in kernel]
        most_kernels = self.limits.max_configs or len(kernels) + MOST_WINNERS
        table: list[list[int]] = []
        for shape, config in reversed(list(winners.items())):
            most = k_steps(shape, config)
            if config.split_k > min(most, self.limits.max_split_k or most):
                continue
            axes, known = unsplit_axes(config), [kernel["config"] for kernel in kernels]
            if axes not in known:
                grown = [*kernels, {"config": axes}]
                size = text_size({**self.numbers, "kernels": grown})
                if len(grown) > most_kernels or size > MOST_BYTES:
                    continue
                kernels, known = grown, [*known, axes]
            table.append([*shape, known.index(axes), config.split_k])
            if len(table) == MOST_WINNERS:
                break
        return replace(self, numbers={**self.numbers, "kernels": kernels, "winners": sorted(table)})

    def _config(self, kernel: int, split: int) -> Config:
        return Config.of(runtime.config_of(self.numbers, kernel, split))

    def to_json(self) -> dict[str, Any]:
        return {"variant": asdict(self.variant), **self.numbers}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        numbers = dict(document)
        return cls(Variant(**numbers.pop("variant")), numbers)


def text_size(numbers: Mapping[str, Any]) -> int:
    """About how many bytes the kernels and the tree take in an export."""
    tables = [numbers[name] for name in ("kernels", "branches", "leaves")]
    return len(json.dumps(tables)) + _BYTES_TO_NAME_A_FEATURE * len(numbers["branches"])


def unsplit_axes(config: Config) -> dict[str, Any]:
    """How a policy lists a kernel: with a split of 1, if it has that axis at all."""
    return dict((config if config == config.kernel else config.with_split(1)).axes)
