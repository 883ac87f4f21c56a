"""How a policy picks. The Python export holds this very code, and the C++ header mirrors it.

A decision tree on the sizes leads to a leaf: a few candidates, each with a formula for its cost.
Every value is an integer that fits in 64 bits, so all languages and compilers agree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

MOST_SIDE, MOST_DEPTH, MOST_AREA, MOST_TERM = 2**20, 2**24, 2**32, 2**33
ONE, MOST_FACTOR = 2**24, 2**30  # in fixed point


def held(sizes: Sequence[int]) -> tuple[int, int, int, int]:
    """A giant problem as a merely huge one, so that no product overflows."""
    m, n, k, batch = sizes
    m, n, batch = min(m, MOST_SIDE), min(n, MOST_SIDE), min(batch, MOST_SIDE)
    while m * n * batch > MOST_AREA:
        if batch > 1:
            batch //= 2
        elif m >= n:
            m //= 2
        else:
            n //= 2
    return m, n, min(k, MOST_DEPTH), batch


def features(sizes: Sequence[int]) -> list[int]:
    """What a branch may test. The last three are the largest power of two in m, n and k."""
    m, n, k, batch = held(sizes)
    area = m * n * batch
    alignments = [min(size & -size, 256) for size in sizes[:3]]
    return [m, n, k, batch, area, area * k, (m + n) * k * batch, *alignments]


def leaf_of(policy: Mapping[str, Any], sizes: Sequence[int]) -> Sequence[Sequence[int]]:
    values = features(sizes)
    node = 0 if policy["branches"] else -1
    while node >= 0:
        feature, threshold, at_most, above = policy["branches"][node]
        node = at_most if values[feature] <= threshold else above
    leaf: Sequence[Sequence[int]] = policy["leaves"][-1 - node]
    return leaf


def scaled(count: int, times: int, over: int) -> int:
    """count * times / over, rounded up. It is in fixed point, so that C++ need not divide."""
    return (count * min(ONE * times // over, MOST_FACTOR) + ONE - 1) // ONE


def costs(policy: Mapping[str, Any], sizes: Sequence[int]) -> list[tuple[int, int, int]]:
    """(cost, kernel, split) of each of the leaf's candidates that is legal, cheapest first."""
    m, n, k, batch = held(sizes)
    outputs, inputs = m * n * batch // 256, min((m + n) * k * batch // 4096, MOST_TERM)
    found = []
    for index, split, fixed, per_step, per_output, per_input in leaf_of(policy, sizes):
        tile_m, tile_n, tile_k = policy["kernels"][index]["tile"]
        tiles = scaled(m, 1, tile_m) * scaled(n, 1, tile_n) * batch
        if split > 1 and (k <= (split - 1) * tile_k or tiles * split > policy["most_groups"]):
            continue
        # The K steps that the busiest CU takes: its workgroups, times the steps of each.
        steps = scaled(tiles, split, policy["cu_count"]) * scaled(k, 1, tile_k * split)
        cost = fixed + per_step * min(steps, MOST_TERM) + per_output * outputs + per_input * inputs
        found.append((cost, index, split))
    return sorted(found, key=lambda entry: entry[0])


def pick(policy: Mapping[str, Any], sizes: Sequence[int]) -> tuple[int, int]:
    """The kernel and the split. A size below 1 counts as 1."""
    sizes = [max(int(size), 1) for size in sizes]
    for entry in policy["winners"]:
        if entry[:4] == sizes:
            return entry[4], entry[5]
    ranked = costs(policy, sizes)
    return ranked[0][1:] if ranked else (leaf_of(policy, sizes)[0][0], 1)


def config_of(policy: Mapping[str, Any], index: int, split: int) -> dict[str, Any]:
    config = dict(policy["kernels"][index]["config"])
    if "split_k" in config:
        config["split_k"] = split
    return config
