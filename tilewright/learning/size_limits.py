"""Finds the sizes at which each config of a named variant may be picked.

A config that fails only at `HEAD_DIM=256` stays usable at 64. Every bound is treated as an upper
bound on one of three columns for each size: the size, its negative, and its negative alignment.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.core.ops.base import MAX_SIZE
from tilewright.core.status import Status
from tilewright.learning.timings import Bools, Floats, Indices, TimingTable

_Columns = NDArray[np.int64]

_MAX_ALIGNMENT = 1024
_MIN_SHARED_FAILURES = 2  # a bound that explains this many failures is also put on untested configs
_MAX_GAP_CHANCE = math.exp(-10)  # that sampling alone kept an axis value away from a range of sizes
_MAX_COVERED_SHARE = 0.9  # of the problems; a narrower gap is not taken for a bound
_COMPETITIVE_EFFICIENCY = 0.85


class SizeLimit(NamedTuple):
    """The values of one size at which a config may be picked."""

    dim: int  # an index into the variant's dims
    low: int
    high: int
    multiple_of: int

    def accepts(self, sizes: Sequence[int]) -> bool:
        size = sizes[self.dim]
        return self.low <= size <= self.high and size % self.multiple_of == 0


def excess(sizes: _Columns, limits: Sequence[SizeLimit]) -> Floats:
    """Return the largest ratio by which each row of sizes breaks a limit, or 1 if it keeps all."""
    ratios = np.ones(len(sizes))
    for dim, low, high, multiple_of in limits:
        size = sizes[:, dim]
        misalignment = multiple_of / np.gcd(size, multiple_of)
        ratios = np.max([ratios, low / size, size / high, misalignment], axis=0)
    return ratios


def find_size_limits(table: TimingTable) -> dict[int, tuple[SizeLimit, ...]]:
    """Return the limits of each config that can be trusted, by its index. `table` has one variant.

    A config is left out if it never ran, or if no bounds separate its failures from its timings.
    """
    instances = table.instances
    sizes = np.array([problem.sizes for problem in instances.problems], np.int64)
    by_problem = np.hstack([sizes, -sizes, -np.gcd(sizes, _MAX_ALIGNMENT)])
    columns, configs = by_problem[instances.problem_index], instances.config_index
    timed, failed = table.is_timed, table.is_failure

    reached = np.full((len(instances.configs), columns.shape[1]), -MAX_SIZE)
    np.maximum.at(reached, configs[timed], columns[timed])
    has_run = np.bincount(configs[timed], minlength=len(reached)) > 0
    failures = np.flatnonzero(failed & has_run[configs])
    bounds, explained = _failure_bounds(columns[failures], configs[failures], reached)
    if not table.winners_only:
        for members, column, bound in _gaps(table, by_problem):
            bounds[members, column] = bounds[members, column].clip(max=bound)

    unexplained = failures[~explained]
    is_wrong = table.status[unexplained] == Status.WRONG
    # Where no config ran, the problem is at fault.
    others_ran = np.isfinite(table.best_us)[instances.problem_index[unexplained]]
    usable = np.setdiff1d(np.flatnonzero(has_run), configs[unexplained[is_wrong]])
    flawless = np.setdiff1d(usable, configs[unexplained[others_ran]])
    return {int(i): _as_limits(bounds[i]) for i in (flawless if len(flawless) else usable)}


def _failure_bounds(
    failures: _Columns, configs: Indices, reached: _Columns
) -> tuple[_Columns, Bools]:
    """Return each config's bounds, and which failures they exclude.

    The column that explains the most failures of all configs goes first, since a config's own few
    rows seldom show which size is the cause. Columns that explain equally many are all applied.
    """
    bounds = np.full_like(reached, MAX_SIZE)
    is_beyond, explained = failures > reached[configs], np.zeros(len(failures), bool)
    while (counts := is_beyond[~explained].sum(axis=0)).any():
        tied = np.flatnonzero(counts == counts.max())
        for column in tied:
            rows = is_beyond[:, column] & ~explained
            values, own = failures[rows, column], reached[:, column]
            if len(values) >= _MIN_SHARED_FAILURES and not explained.any():
                untested = own < values.max()
                bounds[untested, column] = own[untested].clip(min=values.min() - 1)
            bounds[configs[rows], column] = own[configs[rows]]
        explained |= is_beyond[:, tied].any(axis=1)
    return bounds, explained


def _gaps(table: TimingTable, by_problem: _Columns) -> Iterator[tuple[list[int], int, int]]:
    """Yield the configs, column and bound where an axis value seems not to be offered.

    A family may list other configs for each problem, such as only those with `BLOCK >= cols`. The
    sign is a value that is fast right up to some size, and was never tried beyond it.
    """
    instances = table.instances
    groups = defaultdict(list)
    for index, config in enumerate(instances.configs):
        for item in config.items:
            groups[item].append(index)
    order = np.argsort(instances.config_index, kind="stable")
    rows_of = np.split(order, np.cumsum(np.bincount(instances.config_index))[:-1])
    is_competitive = table.efficiency >= _COMPETITIVE_EFFICIENCY
    for members in groups.values():
        rows = np.concatenate([rows_of[index] for index in members])
        problems = instances.problem_index[rows]
        tried = by_problem[np.unique(problems)]
        edge = tried.max(axis=0)
        covered = (by_problem <= edge).mean(axis=0)
        is_gap = (covered <= _MAX_COVERED_SHARE) & (covered ** len(tried) < _MAX_GAP_CHANCE)
        fast = by_problem[problems[is_competitive[rows]]]
        is_fast_at_edge = (fast >= np.quantile(tried, 0.8, axis=0, method="lower")).any(axis=0)
        for column in np.flatnonzero(is_gap & is_fast_at_edge).tolist():
            yield members, column, int(edge[column])


def _as_limits(bounds: _Columns) -> tuple[SizeLimit, ...]:
    limits = []
    for dim, (high, low, alignment) in enumerate(bounds.reshape(3, -1).T.tolist()):
        multiple_of = 1 << (max(-alignment, 1) - 1).bit_length()
        limit = SizeLimit(dim, max(-low, 1), high, multiple_of)
        if limit != (dim, 1, MAX_SIZE, 1):
            limits.append(limit)
    return tuple(limits)
