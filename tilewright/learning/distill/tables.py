"""Puts a fitted tree into the tables that a policy stores."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from tilewright.core.ops.base import Variant
from tilewright.learning.distill.cost_formulas import Leaf
from tilewright.learning.distill.geometry import Geometry
from tilewright.learning.distill.predictions import Choice, PredictionTable
from tilewright.learning.distill.tree import merit_of
from tilewright.policy.policy import kernel_and_split


def assemble(
    variant: Variant,
    table: PredictionTable,
    geometry: Geometry,
    branches: Sequence[Sequence[int]],
    leaves: Sequence[Leaf],
    alternatives: Sequence[Sequence[Sequence[int]]],
    spare: Sequence[int],
) -> dict[str, Any]:
    """Return the tables, with each kernel and each distinct leaf once.

    `alternatives` has a list for each candidate of each leaf. The `spare` choices are listed even
    if no leaf names them.
    """
    used = {*spare, *chain(*(leaf.weights for leaf in leaves)), *chain(*chain(*alternatives))}
    by_merit = np.argsort(-merit_of(table.losses).sum(axis=0), kind="stable").tolist()
    choices = {column: table.choices[column] for column in by_merit if column in used}
    kernels = {
        choice.kernel.config: _kernel_entry(variant, choice, geometry.tiles[column].tolist())
        for column, choice in choices.items()
    }
    kernel_index = {config: index for index, config in enumerate(kernels)}
    pairs = {column: [kernel_index[c.kernel.config], c.split] for column, c in choices.items()}
    choice_index = {column: index for index, column in enumerate(choices)}

    distinct: list[tuple[list[list[int]], list[list[int]]]] = []
    renumbered = {}
    for number, (leaf, lists) in enumerate(zip(leaves, alternatives, strict=True)):
        rows = [pairs[column] + weights for column, weights in leaf.weights.items()]
        entry = rows, [[choice_index[column] for column in each] for each in lists]
        if entry not in distinct:
            distinct.append(entry)
        renumbered[-1 - number] = -1 - distinct.index(entry)
    return {
        "kernels": list(kernels.values()),
        "branches": [[*row[:2], *(renumbered.get(to, to) for to in row[2:])] for row in branches],
        "leaves": [rows for rows, _ in distinct],
        "choices": list(pairs.values()),
        "alternatives": [lists for _, lists in distinct],
    }


def _kernel_entry(variant: Variant, choice: Choice, tile: list[int]) -> dict[str, Any]:
    """Return a kernel as a policy lists it. A GEMM's slices are its split, which varies."""
    entry = {
        "config": kernel_and_split(variant, choice.config)[0],
        "tile": tile[:3] if variant.has_shape else tile,
    }
    return entry | ({"limits": [*map(list, choice.kernel.limits)]} if choice.kernel.limits else {})
