"""Defines the tiers, splits a budget of instances by weight, and limits a problem's cost."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from tilewright.core.dtypes import element_bytes
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target

Key = TypeVar("Key")

DEFAULT_OP_WEIGHTS: Mapping[str, float] = {
    "gemm": 0.30,
    "gemm_preshuffle": 0.20,
    "gemm_multi_d": 0.15,
    "grouped_gemm": 0.15,
    "conv_bwd_weight": 0.10,
    "fft": 0.10,
}

_SMOKE_BUDGET, _DAILY_BUDGET = 1_200, 8_000
_TIER_BUDGETS = {"smoke": _SMOKE_BUDGET, "daily": _DAILY_BUDGET, "weekly": None}
_MEMORY_GIB = {"gfx942": 256, "gfx950": 288, "gfx1201": 32, "sm_90": 141, "cpu": 8}


@dataclass(frozen=True)
class Tier:
    """How many instances a day times."""

    name: str
    budget: int | None  # None means every instance

    def max_us(self, target: Target) -> float:
        """Return the longest rough time for one launch at which a problem is still sampled."""
        if self.budget is None:
            return math.inf
        if target.backend == "cpu":
            return 1_500.0 if self.budget <= _SMOKE_BUDGET else 10_000.0
        return 1_000.0 if self.budget <= _SMOKE_BUDGET else 4_000.0


def parse_tier(text: str) -> Tier:
    name = text.strip().lower()
    if name in _TIER_BUDGETS:
        return Tier(name, _TIER_BUDGETS[name])
    digits = name.replace(",", "").replace("_", "")
    if not (digits.isascii() and digits.isdecimal() and len(digits) < 19 and int(digits) > 0):
        raise TilewrightError(
            f"{text!r} is not a tier. Give smoke, daily, weekly, or a number of instances above 0."
        )
    return Tier(str(int(digits)), int(digits))


def rough_time_us(problem: Problem, target: Target) -> float:
    """Return a rough time for one launch, from round figures for each kind of device.

    It is used only for budgeting, and is never stored or shown as a measurement.
    """
    if target.backend == "cpu":
        flops_per_us, bytes_per_us = 2e4, 1e3
    else:
        flops_per_us = 3e6 if element_bytes(problem.variant.dtype) <= 2 else 2e5
        bytes_per_us = 1.5e4
    return max(problem.flops / flops_per_us, problem.bytes_moved / bytes_per_us) / target.cu_count


def exceeds_memory(problem: Problem, target: Target) -> bool:
    """Return whether a problem is too large for every device of the target's architecture."""
    return problem.bytes_moved > _MEMORY_GIB.get(target.arch, 288) * 2**30


def split_by_weight(total: int, weights: Mapping[Key, float]) -> dict[Key, int]:
    """Split `total` as CK does: round each share down, then add one to each of the heaviest."""
    exact = {key: Fraction(str(weight)) for key, weight in weights.items()}  # 0.35 is 35/100
    total_weight = sum(exact.values())
    counts = {key: math.floor(total * weight / total_weight) for key, weight in exact.items()}
    for key in sorted(exact, key=lambda key: -exact[key])[: total - sum(counts.values())]:
        counts[key] += 1
    return counts


def spend(total: int, weights: Mapping[Key, float], take: Callable[[Key, int], int]) -> int:
    """Offer each key its share of `total`, and return how much was used in all.

    `take(key, share)` returns how much of the share it used. The rest is offered to the other keys.
    """
    unfilled = {key: weight for key, weight in weights.items() if weight > 0}
    remaining = total
    while remaining and unfilled:
        for key, share in split_by_weight(remaining, unfilled).items():
            used = take(key, share) if share else 0
            remaining -= used
            if used < share:
                del unfilled[key]
    return total - remaining


def allocate(total: int, weights: Mapping[Key, float], limits: Mapping[Key, int]) -> dict[Key, int]:
    """Split `total` by weight, giving no key more than its limit."""
    counts = dict.fromkeys(weights, 0)

    def take(key: Key, share: int) -> int:
        used = min(share, limits[key] - counts[key])
        counts[key] += used
        return used

    spend(total, weights, take)
    return counts
