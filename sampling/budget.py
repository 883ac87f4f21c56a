"""Defines the tiers, splits a budget of instances by weight, and limits a problem's cost."""

import math
import statistics
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeVar

from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.ops import OPS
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
GUIDED_ROUNDS = 3

_SMOKE_BUDGET, _DAILY_BUDGET = 1_200, 8_000
_TIER_BUDGETS = {"smoke": _SMOKE_BUDGET, "daily": _DAILY_BUDGET, "weekly": None}
_SMALL_SHARE = 400  # instances of each op
_WIDE_DTYPES = ("fp64", "fp32", "tf32", "int32", "complex64", "complex128")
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


def default_guided_rounds(budget: int | None, ops: Collection[str]) -> int:
    """Return how many rounds the model guides. Each one refits it.

    A small budget over the built-in ops has too few timings of each to gain from more than one.
    """
    is_small = (budget or 0) <= _SMALL_SHARE * len(ops) and all(op in OPS for op in ops)
    return 1 if is_small else GUIDED_ROUNDS


def complete_op_weights(stated: Mapping[str, float], ops: Iterable[str]) -> dict[str, float]:
    """Return the weights above 0 of `ops`. A user's op with none gets the mean of the others."""
    usual = statistics.fmean([weight for weight in stated.values() if weight] or [1.0])
    weights = {op: stated.get(op, 0 if op in OPS else usual) for op in ops}
    return {op: weight for op, weight in weights.items() if weight}


def _work(problem: Problem, families: Sequence[Family]) -> tuple[float, float]:
    """Return a problem's flops and bytes, as far as it or a family that serves it knows them."""
    if problem.op in OPS and problem.flops:
        return problem.flops, problem.bytes_moved
    serving = [family for family in families if family.serves(problem.variant)]
    flops = max((family.flops(problem) for family in serving), default=0.0)
    return flops, max([problem.bytes_moved, *(family.bytes_moved(problem) for family in serving)])


def rough_time_us(problem: Problem, target: Target, families: Sequence[Family] = ()) -> float:
    """Return a rough time for one launch, from round figures for each kind of device.

    It is used only for budgeting, and is never stored or shown as a measurement. It is 0 for a
    problem whose flops and bytes are both unknown.
    """
    if target.backend == "cpu":
        flops_per_us, bytes_per_us = 2e4, 1e3
    else:
        flops_per_us = 2e5 if problem.variant.dtype in _WIDE_DTYPES else 3e6
        bytes_per_us = 1.5e4
    flops, bytes_moved = _work(problem, families)
    return max(flops / flops_per_us, bytes_moved / bytes_per_us) / target.cu_count


def exceeds_memory(problem: Problem, target: Target, families: Sequence[Family] = ()) -> bool:
    """Return whether a problem is too large for every device of the target's architecture."""
    return _work(problem, families)[1] > _MEMORY_GIB.get(target.arch, 288) * 2**30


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
