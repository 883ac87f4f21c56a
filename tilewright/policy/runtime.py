"""Evaluates a policy. The Python export holds this same code, and the C++ header mirrors it.

A decision tree on the sizes leads to a leaf, which holds a few candidates with a cost formula each.
The formulas read four numbers, m, n, k and batch. They are a GEMM's sizes, or products of named
sizes. Every value is an integer that fits in 64 bits, so all languages and compilers agree.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from math import inf, isqrt
from operator import itemgetter
from typing import Any

MAX_SIDE, MAX_K, MAX_AREA, MAX_TERM, MAX_PRODUCT = 2**20, 2**24, 2**32, 2**33, 2**31
MAX_FACTOR = 2**30  # in fixed point, with 24 bits after the point
GEMM_TERMS = ((4, 8), (6, 12))  # the feature and the right shift of the outputs and the inputs


def clamp_shape(m: int, n: int, k: int, batch: int) -> tuple[int, int, int, int]:
    """Clamp the four numbers so that the cost calculations fit in 64 bits."""
    m, n, batch = min(m, MAX_SIDE), min(n, MAX_SIDE), min(batch, MAX_SIDE)
    while m * n * batch > MAX_AREA:
        if batch > 1:
            batch //= 2
        elif m >= n:
            m //= 2
        else:
            n //= 2
    return m, n, min(k, MAX_K), batch


def features(
    sizes: Sequence[int], products: Sequence[Sequence[Sequence[int]]], groups: int | None = None
) -> list[int]:
    """Return what a branch may test. Only a policy of named sizes has `products` and `groups`."""
    values = []
    for times, over in products:
        value = 1
        for index in times:
            value *= sizes[index]
        if value > MAX_PRODUCT:
            value = MAX_PRODUCT
        for index in over:
            value = -(-value // sizes[index])
        values.append(value)
    m, n, k, batch = values[:4] or sizes
    if groups is not None:  # m is shared among that many groups, some of which may stay empty
        count = min(sizes[groups], MAX_PRODUCT)
        m, batch = -(-m // count), batch * min(m, count, (m + count + 2) // 3)
    area = m * n * batch
    if m | n | batch > MAX_SIDE or k > MAX_K or area > MAX_AREA:
        m, n, k, batch = clamp_shape(m, n, k, batch)
        area = m * n * batch
    found = [m, n, k, batch, area, area * k, (m + n) * k * batch]
    for size in sizes:
        size |= 256
        found.append(size & -size)
    return [*found, *sizes, *values[4:]] if products else found


def within_limits(limits: Sequence[Sequence[int]], sizes: Sequence[int]) -> bool:
    """Return whether the sizes meet each [index, low, high, multiple] of a kernel's limits."""
    for index, low, high, multiple in limits:
        if not low <= sizes[index] <= high or sizes[index] % multiple:
            return False
    return True


class Evaluator:
    """Picks from a policy's tables. A choice is a kernel's index and a split."""

    def __init__(self, tables: Mapping[str, Any]) -> None:
        self._tables, self._branches = tables, tables["branches"]
        self._products, self._terms = tables.get("products", ()), tables.get("terms", GEMM_TERMS)
        self._groups = tables.get("groups")
        self._winners = {tuple(row[:-2]): (row[-2], row[-1]) for row in tables["winners"]}
        self._choices = [(kernel, split) for kernel, split in tables.get("choices", ())]
        used = {(row[0], row[1]) for leaf in tables["leaves"] for row in leaf}
        self._prepared = {choice: self._prepare(*choice) for choice in {*used, *self._choices}}
        self._leaves = [
            [(self._prepared[row[0], row[1]], row[2:]) for row in leaf] for leaf in tables["leaves"]
        ]

    def select(self, sizes: Sequence[int]) -> dict[str, Any]:
        """Return the config to launch. A size below 1 counts as 1."""
        return self.config(*self.pick(_positive(sizes)))

    def top(self, count: int, sizes: Sequence[int]) -> list[dict[str, Any]]:
        """Return up to `count` different configs, of which the first is what `select` gives."""
        return [self.config(*choice) for choice in self.rank(_positive(sizes))[: max(count, 0)]]

    def config(self, kernel: int, split: int) -> dict[str, Any]:
        """Return a new dict of the kernel's axes. Only a GEMM's split is set apart from them."""
        config = dict(self._tables["kernels"][kernel]["config"])
        if not self._products and "split_k" in config:
            config["split_k"] = split
        return config

    def pick(self, sizes: tuple[int, ...]) -> tuple[int, int]:
        if winner := self._winners.get(sizes):
            return winner
        values = features(sizes, self._products, self._groups)
        leaf = self._find_leaf(values)
        costs = self._costs(self._leaves[leaf], sizes, values)
        if costs:
            return min(costs, key=_cost)[1]
        others = self._legal(self._choices if self._products else (), sizes, values)
        return next(others, (self._tables["leaves"][leaf][0][0], 1))

    def costs(self, sizes: tuple[int, ...]) -> list[tuple[int, tuple[int, int]]]:
        """Return the cost and the choice of each legal candidate of the leaf, cheapest first."""
        values = features(sizes, self._products, self._groups)
        return sorted(self._costs(self._leaves[self._find_leaf(values)], sizes, values), key=_cost)

    def rank(self, sizes: tuple[int, ...]) -> list[tuple[int, int]]:
        """Return the pick, the cheapest candidate and its alternatives, then the legal rest."""
        values = features(sizes, self._products, self._groups)
        leaf, cheapest = self._find_leaf(values), [choice for _, choice in self.costs(sizes)]
        lists = self._tables["alternatives"][leaf] if self._choices else []
        pairs = zip(self._leaves[leaf], lists)  # noqa: B905 (the export also serves Python 3.9)
        first = [indices for candidate, indices in pairs if candidate[0][0] in cheapest[:1]]
        nearest, others = ([self._choices[i] for i in chain(*part)] for part in (first, lists))
        ordered = [*cheapest[:1], *nearest, *cheapest, *others, *self._choices]
        return list(dict.fromkeys([self.pick(sizes), *self._legal(ordered, sizes, values)]))

    def _find_leaf(self, values: Sequence[int]) -> int:
        branches = self._branches
        node = 0 if branches else -1
        while node >= 0:
            feature, threshold, at_most, above = branches[node]
            node = at_most if values[feature] <= threshold else above
        return -1 - node

    def _prepare(self, kernel: int, split: int) -> tuple[Any, ...]:
        """Return a choice, its limits, and its fractions in fixed point, which saves dividing."""
        entry = self._tables["kernels"][kernel]
        tile_m, tile_n, tile_k, slices = [*entry["tile"], split][:4]
        fractions = (
            (1, tile_m),
            (1, tile_n),
            (slices, self._tables["cu_count"]),
            (1, tile_k * slices),
        )
        factors = (min((times << 24) // over, MAX_FACTOR) for times, over in fractions)
        max_tiles = self._tables["most_groups"] // split if split > 1 else inf
        margin = 0 if self._groups is None else isqrt(tile_m)
        bounds = entry.get("limits"), (split - 1) * tile_k, max_tiles
        return (kernel, split), *bounds, margin, *factors

    def _costs(
        self, candidates: Sequence[Any], sizes: Sequence[int], values: Sequence[int]
    ) -> list[tuple[int, tuple[int, int]]]:
        m, n, k, batch = values[:4]
        (first, first_shift), (second, second_shift) = self._terms
        x, y = values[first] >> first_shift, values[second] >> second_shift
        if x | y > MAX_TERM:
            x, y = min(x, MAX_TERM), min(y, MAX_TERM)
        found = []
        for prepared, (cost, per_step, a, b) in candidates:
            choice, limits, short_k, max_tiles, margin, by_m, by_n, by_cu, by_k = prepared
            tiles = (n * by_n + 0xFFFFFF >> 24) * batch  # rounded up
            if margin:  # groups differ in size, so half are taken as smaller and half as larger
                low, high = m - margin if m > margin else 1, m + margin
                tiles *= (low * by_m + 0xFFFFFF >> 24) + (high * by_m + 0xFFFFFF >> 24)
                tiles = tiles + 1 >> 1
            else:
                tiles *= m * by_m + 0xFFFFFF >> 24
            if k > short_k and tiles <= max_tiles and (not limits or within_limits(limits, sizes)):
                # The K steps that the busiest CU takes: its workgroups, times the steps of each.
                steps = (tiles * by_cu + 0xFFFFFF >> 24) * (k * by_k + 0xFFFFFF >> 24)
                cost += per_step * (steps if steps < MAX_TERM else MAX_TERM) + a * x + b * y
                found.append((cost, choice))
        return found

    def _legal(
        self, choices: Sequence[tuple[int, int]], sizes: Sequence[int], values: Sequence[int]
    ) -> Iterator[tuple[int, int]]:
        candidates = [(self._prepared[choice], (0, 0, 0, 0)) for choice in choices]
        return (choice for _, choice in self._costs(candidates, sizes, values))


_cost = itemgetter(0)


def _positive(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple([int(size) if size > 1 else 1 for size in sizes])
