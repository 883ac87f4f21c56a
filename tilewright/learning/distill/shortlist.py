"""Chooses the small set of configs, or of kernels, that loses the least time over all shapes."""

import json
from collections.abc import Sequence

import numpy as np

from tilewright.core.instances import Config
from tilewright.learning.timings import Floats, Indices

ILLEGAL_LOSS = 4.0  # higher than the loss of any legal config

_MIN_GAIN = 2e-5  # in mean log time, to justify one more config
_MAX_KERNEL_BYTES = 24_000  # of the policy's text; its tree needs the rest
_BYTES_BESIDE_AXES = 64
_MAX_SWAPPED = 16  # with more kernels than this, swapping gains next to nothing


def log_losses(time_us: Floats) -> Floats:
    """Return the log of each time over the best in its row, or ILLEGAL_LOSS if it is infinite."""
    with np.errstate(invalid="ignore"):  # a row may have nothing legal
        losses = np.log(time_us / time_us.min(axis=1, keepdims=True))
    return np.where(np.isfinite(time_us), np.minimum(losses, ILLEGAL_LOSS - 1), ILLEGAL_LOSS)


def greedy_subset(losses: Floats, max_count: int, start: Sequence[int] = ()) -> list[int]:
    """Return `start` plus columns added one by one to minimise the mean of each row's best loss."""
    chosen = list(start)
    best = losses[:, chosen].min(axis=1, initial=ILLEGAL_LOSS + 1)
    while len(chosen) < max_count:
        gains = best.mean() - np.minimum(best[:, None], losses).mean(axis=0)
        if gains.max() < _MIN_GAIN:
            break
        chosen.append(int(gains.argmax()))
        best = np.minimum(best, losses[:, chosen[-1]])
    return chosen


def with_unsplit(chosen: Sequence[int], losses: Floats, configs: Sequence[Config]) -> list[int]:
    """Return `chosen`, adding the best unsplit config if it has none: that is legal at any size."""
    unsplit = [index for index, config in enumerate(configs) if config.split_k == 1]
    if not unsplit or set(chosen) & set(unsplit):
        return list(chosen)
    return [*chosen, unsplit[losses[:, unsplit].mean(axis=0).argmin()]]


def configs_within_caps(
    losses: Floats, configs: Sequence[Config], max_configs: int | None
) -> Indices:
    """Return the indices of the configs of the best kernels that fit the cap and the size limit."""
    index_of: dict[Config, int] = {}
    kernel_of = np.array([index_of.setdefault(c.kernel, len(index_of)) for c in configs])
    size = max(len(json.dumps(kernel.axes)) for kernel in index_of) + _BYTES_BESIDE_AXES
    max_kernels = min(max_configs or len(index_of), max(1, _MAX_KERNEL_BYTES // size))
    if max_kernels >= len(index_of):
        return np.arange(len(configs))
    by_kernel = np.full((len(index_of), len(losses)), ILLEGAL_LOSS)
    np.minimum.at(by_kernel, kernel_of, losses.T)

    # The first kernel must run unsplit, or some sizes would have nothing legal.
    unsplit = np.unique(kernel_of[[config.split_k == 1 for config in configs]]).tolist()
    first = [unsplit[by_kernel[unsplit].mean(axis=1).argmin()]] if unsplit else []
    kept = greedy_subset(by_kernel.T, max_kernels, first)
    # The best single kernel is seldom in the best set, so choose each again given the others.
    for _ in range(2 * len(kept) if max_kernels <= _MAX_SWAPPED else 0):
        rechosen = greedy_subset(by_kernel.T, max_kernels, kept[1:])
        kept = rechosen if not unsplit or set(rechosen) & set(unsplit) else [*kept[1:], kept[0]]
    return np.flatnonzero(np.isin(kernel_of, kept))
