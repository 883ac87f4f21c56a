"""Evaluates a policy. The Python export holds this same code, and the C++ header mirrors it.

A decision tree on the sizes leads to a leaf, which holds a few candidates with a cost formula each.
Every value is an integer that fits in 64 bits, so all languages and compilers agree.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

MAX_SIDE, MAX_K, MAX_AREA, MAX_TERM = 2**20, 2**24, 2**32, 2**33
ONE, MAX_FACTOR = 2**24, 2**30  # in fixed point


def clamp_sizes(sizes: Sequence[int]) -> tuple[int, int, int, int]:
    """Clamp the sizes so that the cost calculations fit in 64 bits."""
    m, n, k, batch = sizes
    m, n, batch = min(m, MAX_SIDE), min(n, MAX_SIDE), min(batch, MAX_SIDE)
    while m * n * batch > MAX_AREA:
        if batch > 1:
            batch //= 2
        elif m >= n:
            m //= 2
        else:
            n //= 2
    return m, n, min(k, MAX_K), batch


def features(sizes: Sequence[int]) -> list[int]:
    """Return what a branch may test. The last three are the alignments of m, n and k."""
    m, n, k, batch = clamp_sizes(sizes)
    area = m * n * batch
    alignments = [min(size & -size, 256) for size in sizes[:3]]
    return [m, n, k, batch, area, area * k, (m + n) * k * batch, *alignments]


def find_leaf(policy: Mapping[str, Any], sizes: Sequence[int]) -> Sequence[Sequence[int]]:
    """Follow the tree, and return the candidates of the leaf that these sizes reach."""
    values = features(sizes)
    node = 0 if policy["branches"] else -1
    while node >= 0:
        feature, threshold, at_most, above = policy["branches"][node]
        node = at_most if values[feature] <= threshold else above
    leaf: Sequence[Sequence[int]] = policy["leaves"][-1 - node]
    return leaf


def scale_up(count: int, times: int, over: int) -> int:
    """Return count * times / over, rounded up. Fixed point saves C++ a division."""
    return (count * min(ONE * times // over, MAX_FACTOR) + ONE - 1) // ONE


def costs(policy: Mapping[str, Any], sizes: Sequence[int]) -> list[tuple[int, int, int]]:
    """Return (cost, kernel, split) for each legal candidate of the leaf, cheapest first."""
    m, n, k, batch = clamp_sizes(sizes)
    outputs, inputs = m * n * batch // 256, min((m + n) * k * batch // 4096, MAX_TERM)
    found = []
    for index, split, fixed, per_step, per_output, per_input in find_leaf(policy, sizes):
        tile_m, tile_n, tile_k = policy["kernels"][index]["tile"]
        tiles = scale_up(m, 1, tile_m) * scale_up(n, 1, tile_n) * batch
        if split > 1 and (k <= (split - 1) * tile_k or tiles * split > policy["most_groups"]):
            continue
        # The K steps that the busiest CU takes: its workgroups, times the steps of each.
        steps = scale_up(tiles, split, policy["cu_count"]) * scale_up(k, 1, tile_k * split)
        cost = fixed + per_step * min(steps, MAX_TERM) + per_output * outputs + per_input * inputs
        found.append((cost, index, split))
    return sorted(found, key=lambda entry: entry[0])


def pick(policy: Mapping[str, Any], sizes: Sequence[int]) -> tuple[int, int]:
    """Return the kernel's index and the split. A size below 1 counts as 1."""
    sizes = [max(int(size), 1) for size in sizes]
    for entry in policy["winners"]:
        if entry[:4] == sizes:
            return entry[4], entry[5]
    ranked = costs(policy, sizes)
    return ranked[0][1:] if ranked else (find_leaf(policy, sizes)[0][0], 1)


def config_of(policy: Mapping[str, Any], index: int, split: int) -> dict[str, Any]:
    """Return a new dict of the axes of kernel `index`, with its split set."""
    config = dict(policy["kernels"][index]["config"])
    if "split_k" in config:
        config["split_k"] = split
    return config
