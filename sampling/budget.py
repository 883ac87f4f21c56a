"""Splits a number of instances by weight."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import TypeVar

Key = TypeVar("Key")

DEFAULT_OP_WEIGHTS: Mapping[str, float] = {
    "gemm": 0.30,
    "gemm_preshuffle": 0.20,
    "gemm_multi_d": 0.15,
    "grouped_gemm": 0.15,
    "conv_bwd_weight": 0.10,
    "fft": 0.10,
}


def shares(total: int, weights: Mapping[Key, float]) -> dict[Key, int]:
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
        for key, share in shares(left, hungry).items():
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
