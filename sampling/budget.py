"""Splits a number of instances by weight."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from tilewright.core.dtypes import element_bytes
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem
from tilewright.core.targets import Target

# MERGED: Tiers: how many instances a day times, and how much one problem may cost.

_SMOKE, _DAILY = 1_200, 8_000
_NAMED = {"smoke": _SMOKE, "daily": _DAILY, "weekly": None}
_MEMORY_GIB = {"gfx942": 256, "gfx950": 288, "gfx1201": 32, "sm_90": 141, "cpu": 8}


@dataclass(frozen=True)
class Tier:
    name: str
    budget: int | None  # None is everything

    def max_us(self, target: Target) -> float:
        """The longest that one launch of a problem may be expected to take."""
        if self.budget is None:
            return math.inf
        if target.backend == "cpu":
            return 1_500.0 if self.budget <= _SMOKE else 10_000.0
        return 1_000.0 if self.budget <= _SMOKE else 4_000.0


def parse_tier(text: str) -> Tier:
    name = text.strip().lower()
    if name in _NAMED:
        return Tier(name, _NAMED[name])
    digits = name.replace(",", "").replace("_", "")
    if not (digits.isascii() and digits.isdecimal() and len(digits) < 19 and int(digits) > 0):
        raise TilewrightError(
            f"{text!r} is not a tier. Give smoke, daily, weekly, or a number of instances above 0."
        )
    return Tier(str(int(digits)), int(digits))


def rough_time_us(problem: Problem, target: Target) -> float:
    """A rough time for one launch, from round figures for each kind of device.

    It only budgets: it is never stored or shown as a measurement.
    """
    if target.backend == "cpu":
        flops_per_us, bytes_per_us = 2e4, 1e3
    else:
        flops_per_us = 3e6 if element_bytes(problem.variant.dtype) <= 2 else 2e5
        bytes_per_us = 1.5e4
    return max(problem.flops / flops_per_us, problem.bytes_moved / bytes_per_us) / target.cu_count


def exceeds_memory(problem: Problem, target: Target) -> bool:
    """Whether a problem is too large for the roomiest device of the target's architecture."""
    return problem.bytes_moved > _MEMORY_GIB.get(target.arch, 288) * 2**30


Key = TypeVar("Key")

DEFAULT_OP_WEIGHTS: Mapping[str, float] = {
    "gemm": 0.30,
    "gemm_preshuffle": 0.20,
    "gemm_multi_d": 0.15,
    "grouped_gemm": 0.15,
    "conv_bwd_weight": 0.10,
    "fft": 0.10,
}


def split_by_weight(total: int, weights: Mapping[Key, float]) -> dict[Key, int]:
    """Each share is rounded down, and what is left goes one each to the heaviest, as in CK."""
    exact = {key: Fraction(str(weight)) for key, weight in weights.items()}  # 0.35 is 35/100
    whole = sum(exact.values())
    counts = {key: math.floor(total * weight / whole) for key, weight in exact.items()}
    for key in sorted(exact, key=lambda key: -exact[key])[: total - sum(counts.values())]:
        counts[key] += 1
    return counts


def spend(total: int, weights: Mapping[Key, float], take: Callable[[Key, int], int]) -> int:
    """Offer each key its share; `take` says how much it used. What is left goes to the others.

    Returns how much was used in all.
    """
    hungry = {key: weight for key, weight in weights.items() if weight > 0}
    left = total
    while left and hungry:
        for key, share in split_by_weight(left, hungry).items():
            used = take(key, share) if share else 0
            left -= used
            if used < share:
                del hungry[key]
    return total - left


def allocate(total: int, weights: Mapping[Key, float], most: Mapping[Key, int]) -> dict[Key, int]:
    """Shares by weight, none above its limit in `most`."""
    counts = dict.fromkeys(weights, 0)

    def take(key: Key, share: int) -> int:
        used = min(share, most[key] - counts[key])
        counts[key] += used
        return used

    spend(total, weights, take)
    return counts
