"""How a policy picks. The Python export holds this very code, and the C++ header mirrors it.

Only +, -, *, / and comparisons are used, in a fixed order, so that every language agrees.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any


def log2(size: int) -> float:
    """Exact at each power of two, and a straight line between them."""
    exponent = size.bit_length() - 1
    return exponent - 1 + float(size) / float(1 << exponent)


def net_inputs(ranges: Sequence[Sequence[int]], sizes: Sequence[int]) -> list[float]:
    """The net's inputs. A size outside its trained range is held at the edge."""
    logs = [log2(min(max(size, ranges[i][0]), ranges[i][1])) for i, size in enumerate(sizes)]
    m, n, k, _ = sizes
    return [*logs, float(m % 16 == 0), float(n % 16 == 0), float(k % 16 == 0), float(k % 64 == 0)]


def roofline_us(costs: Sequence[float], sizes: Sequence[int]) -> float:
    m, n, k, batch = map(float, sizes)
    floor, per_product, per_input, per_output = costs
    memory = ((m + n) * k * per_input + m * n * per_output) * batch
    return floor + max(m * n * k * batch * per_product, memory)


def split_and_terms(
    candidate: Mapping[str, Any], cu_count: int, sizes: Sequence[int]
) -> tuple[int, list[float]]:
    """The candidate's split for these sizes, and the terms of its cost."""
    m, n, k, batch = sizes
    tile_m, tile_n, tile_k = candidate["tile"]
    tiles = float((m - 1) // tile_m + 1) * float((n - 1) // tile_n + 1) * float(batch)
    steps = (k - 1) // tile_k + 1
    split = 1
    for level in candidate["splits"]:
        if level > steps or level * tiles > candidate["fill"] * cu_count:
            break
        split = level
    groups = tiles * split
    each = float((steps - 1) // split + 1)
    rounds = _ceil(groups / cu_count)
    waves = _ceil(groups / (cu_count * candidate["occupancy"]))
    sliced = 1.0 if split > 1 else 0.0
    workspace = sliced * split * float(m) * float(n) * float(batch)
    return split, [rounds * each, groups * each, waves * each, sliced, workspace]


def _ceil(value: float) -> float:
    if value >= 1e15:  # past 64-bit integers soon, and whole for every purpose
        return value
    whole = float(int(value))
    return whole + 1.0 if whole < value else whole


def _weighted(weights: Sequence[float], values: Sequence[float]) -> float:
    """A bias, then a weight for each value. `sum` is no use: it compensates for rounding."""
    total = weights[0]
    for i, value in enumerate(values):
        total += weights[i + 1] * value
    return total


def rank(policy: Mapping[str, Any], sizes: Sequence[int]) -> list[tuple[float, int, int]]:
    """(score, candidate, split) of every candidate, best first."""
    if not all(1 <= size < 2**63 for size in sizes):
        raise ValueError(f"sizes must be from 1 to 2^63 - 1, not {tuple(sizes)}")
    inputs = net_inputs(policy["ranges"], sizes)
    hidden = [max(_weighted(unit, inputs), 0.0) for unit in policy["hidden"]]
    per_us = 1.0 / roofline_us(policy["roofline"], sizes)
    ranked = []
    for index, candidate in enumerate(policy["candidates"]):
        split, terms = split_and_terms(candidate, policy["cu_count"], sizes)
        score = _weighted(candidate["weights"], hidden + [term * per_us for term in terms])
        ranked.append((score, index, split))
    return sorted(ranked)


def config_of(policy: Mapping[str, Any], index: int, split: int) -> dict[str, Any]:
    config = dict(policy["candidates"][index]["config"])
    if policy["candidates"][index]["splits"]:
        config["split_k"] = split
    return config
