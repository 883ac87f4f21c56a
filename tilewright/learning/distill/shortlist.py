"""Chooses the small set of configs, or of kernels, that loses the least time over all sizes."""

import json
from collections.abc import Sequence

import numpy as np

from tilewright.learning.distill.predictions import ILLEGAL_LOSS, Choice, PredictionTable
from tilewright.learning.timings import Floats32, Indices

_MIN_GAIN = 5e-6  # in mean log time, to justify one more config
_MAX_KERNEL_BYTES = 18_000  # of the policy's text; its tree needs the rest
_BYTES_BESIDE_AXES, _BYTES_OF_A_LIMIT = 48, 40
_MAX_SWAPPED = 16  # with more kernels than this, swapping gains next to nothing


def greedy_subset(losses: Floats32, max_count: int, start: Sequence[int] = ()) -> list[int]:
    """Return `start` plus columns added one by one to minimise the sum of each row's best loss."""
    chosen = list(start)
    best = losses[:, chosen].min(axis=1, initial=ILLEGAL_LOSS + 1)
    totals = np.maximum(best[:, None] - losses, 0).sum(axis=0, dtype=float)
    while len(chosen) < max_count and totals.max() > _MIN_GAIN * len(losses):
        chosen.append(column := int(totals.argmax()))
        rows = np.flatnonzero(losses[:, column] < best)  # only their gains change
        before, best[rows] = best[rows, None], losses[rows, column]
        totals -= (before - losses[rows].clip(best[rows, None], before)).sum(axis=0, dtype=float)
        totals[column] = 0
    return chosen


def with_always_legal(
    chosen: Sequence[int], losses: Floats32, choices: Sequence[Choice]
) -> list[int]:
    """Return `chosen`, adding the best choice that is legal at any size if it has none."""
    if any(choices[index].is_always_legal for index in chosen):
        return list(chosen)
    legal = [index for index, choice in enumerate(choices) if choice.is_always_legal]
    return [*chosen, *([legal[losses[:, legal].mean(axis=0).argmin()]] if legal else [])]


def with_every_limit(chosen: Sequence[int], table: PredictionTable) -> list[int]:
    """Return `chosen`, with enough added that some choice is legal wherever one in the table is."""
    chosen = with_always_legal(chosen, table.losses, table.choices)
    if not any(table.choices[index].is_always_legal for index in chosen):
        seen = {table.choices[index].kernel.limits for index in chosen}
        for index in table.losses.mean(axis=0).argsort(kind="stable").tolist():
            if (limits := table.choices[index].kernel.limits) not in seen:
                seen.add(limits)
                chosen.append(index)
    return chosen


def choices_within_caps(table: PredictionTable, max_configs: int | None) -> Indices:
    """Return the indices of the choices of the best kernels that fit the cap and the size limit."""
    kernels = {choice.kernel.config: choice.kernel for choice in table.choices}
    index_of = {config: index for index, config in enumerate(kernels)}
    kernel_of = np.array([index_of[choice.kernel.config] for choice in table.choices])
    size = _BYTES_BESIDE_AXES + max(
        len(json.dumps(k.config.axes)) + _BYTES_OF_A_LIMIT * len(k.limits) for k in kernels.values()
    )
    max_kernels = min(max_configs or len(kernels), max(1, _MAX_KERNEL_BYTES // size))
    if max_kernels >= len(kernels):
        return np.arange(len(table.choices))
    by_kernel = np.full((len(kernels), len(table.losses)), ILLEGAL_LOSS, np.float32)
    np.minimum.at(by_kernel, kernel_of, table.losses.T)

    # The first kernel must be legal at any size, or some sizes would have nothing legal.
    legal = np.unique(kernel_of[[choice.is_always_legal for choice in table.choices]]).tolist()
    first = [legal[by_kernel[legal].mean(axis=1).argmin()]] if legal else []
    kept = greedy_subset(by_kernel.T, max_kernels, first)
    # The best single kernel is seldom in the best set, so choose each again given the others.
    for _ in range(2 * len(kept) if max_kernels <= _MAX_SWAPPED else 0):
        rechosen = greedy_subset(by_kernel.T, max_kernels, kept[1:])
        kept = rechosen if not legal or set(rechosen) & set(legal) else [*kept[1:], kept[0]]
    # Kernels that are never the best still have a use in a ranked list.
    spare = [] if max_configs else by_kernel.mean(axis=1).argsort(kind="stable").tolist()
    return np.flatnonzero(np.isin(kernel_of, list(dict.fromkeys(kept + spare))[:max_kernels]))
