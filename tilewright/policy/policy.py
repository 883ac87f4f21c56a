"""The policy of one variant: the tables that pick a config from the sizes."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from tilewright.core.errors import TilewrightError
from tilewright.core.families import k_steps
from tilewright.core.instances import AxisValue, Config, in_axis_order
from tilewright.core.ops.base import Shape, Variant
from tilewright.policy import runtime
from tilewright.policy.validation import check_tables

MAX_WINNERS = 128
# With the code and the comments added to this, every export stays under 64 KB.
MAX_TABLE_BYTES = 50_000
_FAR_DOUBLINGS = 2
LARGE_TABLES = ("kernels", "branches", "leaves", "choices", "alternatives", "winners")
_BYTES_AROUND_A_ROW = 10

Sizes = Sequence[int]  # in the order of `variant.dims`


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
    """A decision tree with cost formulas, and a table of measured winners for exact sizes."""

    variant: Variant
    tables: Mapping[str, Any]  # as `runtime` reads them, and as the JSON export holds them

    @classmethod
    def of_config(cls, variant: Variant, config: Config, ranges: Sequence[Sizes]) -> Self:
        """Return the policy that always picks `config`, and knows the sizes within `ranges`."""
        axes, split = kernel_and_split(variant, config)
        tables = {
            "limits": asdict(NO_CAPS),
            "ranges": [list(bounds) for bounds in ranges],
            "cu_count": 1,
            "most_groups": runtime.MAX_K,
            **({} if variant.has_shape else {"products": [[[], []]] * 4}),
            "kernels": [{"config": axes, "tile": [runtime.MAX_K, runtime.MAX_K, 1]}],
            "branches": [],
            "leaves": [[[0, split, 1, 0, 0, 0]]],
            "winners": [],
        }
        return cls(variant, tables)

    @cached_property
    def evaluator(self) -> runtime.Evaluator:
        return runtime.Evaluator(self.tables)

    def pick(self, sizes: Sizes) -> Config:
        return self._config(self.evaluator.pick(tuple(sizes)))

    def rank(self, sizes: Sizes, count: int | None = None) -> list[Config]:
        """Return the pick, then the configs that are most worth timing beside it."""
        return [self._config(choice) for choice in self.evaluator.rank(tuple(sizes))[:count]]

    def has_legal_config(self, sizes: Sizes) -> bool:
        """Return whether the pick keeps its size limits. It breaks them only if all configs do."""
        kernel, _ = self.evaluator.pick(tuple(sizes))
        is_winner = tuple(sizes) in self.winners
        return is_winner or runtime.within_limits(
            self.tables["kernels"][kernel].get("limits", ()), sizes
        )

    def contenders(self, sizes: Sizes) -> list[Config]:
        """Return the pick, then the other candidates of its leaf, in order of estimated cost."""
        others = (self._config(choice) for _, choice in self.evaluator.costs(tuple(sizes)))
        return list(dict.fromkeys([self.pick(sizes), *others]))

    def pick_among(self, sizes: Sizes, allowed: Collection[Config]) -> Config:
        """Return the best of the `allowed` configs, of which there must be at least one."""
        pick = self.pick(sizes)
        return pick if pick in allowed else self.rank_among(sizes, allowed, 1)[0]

    def rank_among(self, sizes: Sizes, allowed: Collection[Config], count: int) -> list[Config]:
        """Return the best `count` of the `allowed` configs.

        Those that the policy does not hold follow the others, the one most like the pick first.
        Those that it knows to be illegal at these sizes come last.
        """
        ranking, wanted = self.rank(sizes), set(allowed)
        found = [config for config in ranking if config in wanted]
        if len(found) < count:
            known, others = set(self.configs), [c for c in allowed if c not in found]
            found += sorted(others, key=lambda c: (c in known, _distance(c, ranking[0])))
        return found[:count]

    @property
    def ranges(self) -> list[tuple[int, int]]:
        """The least and greatest value of each size that was trained on."""
        return [(low, high) for low, high in self.tables["ranges"]]

    def covers(self, sizes: Sizes) -> bool:
        """Return whether every size is within the range that was trained on."""
        return all(low <= s <= high for s, (low, high) in zip(sizes, self.ranges, strict=True))

    def is_far_outside(self, sizes: Sizes) -> bool:
        """Return whether a size is more than 4 times beyond its range. A launch waits for this."""
        for size, (low, high) in zip(sizes, self.tables["ranges"], strict=True):
            if size > high << _FAR_DOUBLINGS or size << _FAR_DOUBLINGS < low:
                return True
        return False

    @property
    def limits(self) -> PolicyCaps:
        return PolicyCaps(**self.tables["limits"])

    @property
    def kernels(self) -> list[Config]:
        """The kernels that it can give. With named sizes, each config is a kernel of its own."""
        configs = (Config.of(kernel["config"]) for kernel in self.tables["kernels"])
        return list(dict.fromkeys(c.kernel if self.variant.has_shape else c for c in configs))

    @cached_property
    def configs(self) -> list[Config]:
        """Every config that its tables hold."""
        rows = [row[:2] for leaf in self.tables["leaves"] for row in leaf]
        rows += [*self.tables.get("choices", ()), *(row[-2:] for row in self.tables["winners"])]
        return list(dict.fromkeys(self._config((kernel, split)) for kernel, split in rows))

    @property
    def axes(self) -> list[str]:
        return in_axis_order({a for kernel in self.tables["kernels"] for a in kernel["config"]})

    @cached_property
    def winners(self) -> dict[tuple[int, ...], Config]:
        as_sizes = Shape._make if self.variant.has_shape else tuple
        return {as_sizes(row[:-2]): self._config(tuple(row[-2:])) for row in self.tables["winners"]}

    def with_winners(self, winners: Mapping[Any, Config]) -> Self:
        """Return this policy with its table of exact sizes replaced by `winners`.

        A winner that is illegal or over a cap is left out. If the table is too small for all of
        them, the later ones in `winners` are kept.
        """
        # Kernels that only winners use come last, and have no tile, since no cost needs one.
        kernels = [kernel for kernel in self.tables["kernels"] if "tile" in kernel]
        max_kernels = self.limits.max_configs or len(kernels) + MAX_WINNERS
        room = MAX_TABLE_BYTES - exported_bytes({**self.tables, "kernels": kernels, "winners": []})
        table: list[list[int]] = []
        for sizes, config in reversed(list(winners.items())):
            axes, split = kernel_and_split(self.variant, config)
            if split > 1 and split > min(k_steps(Shape(*sizes), config), self._max_split):
                continue
            known = [kernel["config"] for kernel in kernels]
            added = [] if axes in known else [{"config": axes}]
            row = [*map(int, sizes), [*known, axes].index(axes), split]
            size = exported_bytes({"kernels": added, "winners": [row]})
            if len(kernels) + len(added) <= max_kernels and size <= room:
                kernels, table, room = kernels + added, [*table, row], room - size
            if len(table) == MAX_WINNERS:
                break
        return replace(self, tables={**self.tables, "kernels": kernels, "winners": sorted(table)})

    @property
    def _max_split(self) -> float:
        return self.limits.max_split_k or math.inf

    @cached_property
    def _configs(self) -> dict[tuple[int, int], Config]:
        return {}

    def _config(self, choice: tuple[int, int]) -> Config:
        if choice not in self._configs:
            self._configs[choice] = Config.of(self.evaluator.config(*choice))
        return self._configs[choice]

    def to_json(self) -> dict[str, Any]:
        return {"variant": self.variant.to_json(), **self.tables}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Read a policy, and raise if its tables are damaged: that must not wait for a launch."""
        try:
            tables = dict(document)
            variant = Variant.from_json(tables.pop("variant"))
            check_tables(tables, variant)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise DamagedPolicyError(f"A policy's tables are damaged ({error!r}).") from error
        return cls(variant, tables)


class DamagedPolicyError(TilewrightError, ValueError):
    """A policy's tables are not as Tilewright writes them."""


def exported_bytes(tables: Mapping[str, Any]) -> int:
    """Estimate the most bytes that these tables take in any export."""
    rows = [row for name in LARGE_TABLES for row in tables.get(name, ())]
    texts = (json.dumps(row, separators=None if "config" in row else (",", ":")) for row in rows)
    return sum(len(text) + _BYTES_AROUND_A_ROW for text in texts)


def kernel_and_split(variant: Variant, config: Config) -> tuple[dict[str, Any], int]:
    """Return a config as a policy lists it. Only a GEMM's split is kept apart from its kernel."""
    if not variant.has_shape or config == config.kernel:
        return dict(config.axes), 1
    return dict(config.with_split(1).axes), config.split_k


def _distance(config: Config, other: Config) -> float:
    """Return how much two configs differ: a doubling of a number counts as one other value."""

    def apart(a: AxisValue | None, b: AxisValue | None) -> float:
        if isinstance(a, int | float) and isinstance(b, int | float) and a > 0 and b > 0:
            return abs(math.log2(a / b))
        return a != b

    return sum(apart(config.axes.get(n), other.axes.get(n)) for n in {**config.axes, **other.axes})
