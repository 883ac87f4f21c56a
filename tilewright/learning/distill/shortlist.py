"""Chooses the few configs, or kernels, that between them lose the least time."""

import json
from collections.abc import Sequence

import numpy as np

from tilewright.core.instances import Config
from tilewright.learning.timings import Floats, Indices

ILLEGAL_LOSS = 4.0  # as a loss: any legal config counts as better

_MIN_GAIN = 2e-5  # in mean log time, for one more
_MAX_KERNEL_BYTES = 24_000  # of the policy's text; its tree needs the rest
_BYTES_BESIDE_AXES = 64
_MAX_SWAPPED = 16  # among more kernels, a greedy choice loses next to nothing


def log_losses(time_us: Floats) -> Floats:
    """The log of each time over its row's best."""
    with np.errstate(invalid="ignore"):  # a row may have nothing legal
        lost = np.log(time_us / time_us.min(axis=1, keepdims=True))
    return np.where(np.isfinite(time_us), np.minimum(lost, ILLEGAL_LOSS - 1), ILLEGAL_LOSS)


def greedy_subset(lost: Floats, most: int, start: Sequence[int] = ()) -> list[int]:
    """Columns, added one at a time to `start`, whose best has the least mean loss."""
    chosen = list(start)
    best = lost[:, chosen].min(axis=1, initial=ILLEGAL_LOSS + 1)
    while len(chosen) < most:
        gains = best.mean() - np.minimum(best[:, None], lost).mean(axis=0)
        if gains.max() < _MIN_GAIN:
            break
        chosen.append(int(gains.argmax()))
        best = np.minimum(best, lost[:, chosen[-1]])
    return chosen


def with_unsplit(chosen: Sequence[int], lost: Floats, configs: Sequence[Config]) -> list[int]:
    """`chosen`, with a config that is legal at any size if it has none and there is one."""
    unsplit = [index for index, config in enumerate(configs) if config.split_k == 1]
    if not unsplit or set(chosen) & set(unsplit):
        return list(chosen)
    return [*chosen, unsplit[lost[:, unsplit].mean(axis=0).argmin()]]


def configs_within_caps(
    lost: Floats, configs: Sequence[Config], max_configs: int | None
) -> Indices:
    """The configs of the best kernels that fit the cap, and the policy's size."""
    numbers: dict[Config, int] = {}
    kernel_of = np.array([numbers.setdefault(c.kernel, len(numbers)) for c in configs])
    size = max(len(json.dumps(kernel.axes)) for kernel in numbers) + _BYTES_BESIDE_AXES
    most = min(max_configs or len(numbers), max(1, _MAX_KERNEL_BYTES // size))
    if most >= len(numbers):
        return np.arange(len(configs))
    by_kernel = np.full((len(numbers), len(lost)), ILLEGAL_LOSS)
    np.minimum.at(by_kernel, kernel_of, lost.T)

    # The first must run unsplit, or some sizes would have nothing legal.
    whole = np.unique(kernel_of[[config.split_k == 1 for config in configs]]).tolist()
    first = [whole[by_kernel[whole].mean(axis=1).argmin()]] if whole else []
    kept = greedy_subset(by_kernel.T, most, first)
    # The best all-rounder is seldom one of the best few, so each is chosen again given the rest.
    for _ in range(2 * len(kept) if most <= _MAX_SWAPPED else 0):
        again = greedy_subset(by_kernel.T, most, kept[1:])
        kept = again if not whole or set(again) & set(whole) else [*kept[1:], kept[0]]
    return np.flatnonzero(np.isin(kernel_of, kept))
