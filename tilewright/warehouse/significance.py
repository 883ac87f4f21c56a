"""Runs two-sample tests on many pairs at once, and bootstraps the interval of a geometric mean."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]

_BOOTSTRAP_DRAWS, _MAX_RESAMPLE_SIZE = 2_000, 5_000


def _mood(a: Floats, b: Floats) -> Floats:
    """Return each row's p-value by `scipy.stats.median_test`, which itself takes no axis."""
    median = np.median(np.c_[a, b], axis=1, keepdims=True)
    above_a, above_b = (a > median).sum(axis=1), (b > median).sum(axis=1)
    n_a, n_b, above = a.shape[1], b.shape[1], above_a + above_b
    n = n_a + n_b
    gap = np.maximum(abs(above_a * n_b - above_b * n_a) - n / 2, 0)  # with Yates's correction
    return np.asarray(stats.chi2.sf(n * gap**2 / (above * (n - above) * n_a * n_b), 1))


SIGNIFICANCE_TESTS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "mood": _mood,
    "mann-whitney": lambda a, b: stats.mannwhitneyu(a, b, axis=1).pvalue,
    "t": lambda a, b: stats.ttest_ind(a, b, axis=1, equal_var=False).pvalue,
}


def p_values(
    test: str, pairs: Sequence[tuple[Sequence[float], Sequence[float]]]
) -> tuple[Floats, Floats]:
    """Return each pair's two-sided p-value, and the smallest that its sample sizes could give.

    Both are NaN if a side has fewer than two samples.
    """
    groups = defaultdict(list)
    for index, (a, b) in enumerate(pairs):
        if min(len(a), len(b)) >= 2:
            has_ties = len({*a, *b}) < len(a) + len(b)  # one tie makes SciPy approximate all rows
            groups[len(a), len(b), has_ties].append(index)
    p, min_p = np.full((2, len(pairs)), np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # for equal samples
        for (n_a, n_b, _), rows in groups.items():
            samples = (np.array([pairs[row][side] for row in rows]) for side in (0, 1))
            p[rows] = np.nan_to_num(SIGNIFICANCE_TESTS[test](*samples), nan=1.0)
            far_apart = np.arange(n_a, dtype=float)[None], np.arange(n_b, dtype=float)[None] + 1e12
            min_p[rows] = SIGNIFICANCE_TESTS[test](*far_apart)[0]
    return p, min_p


def correct_p_values(p: Floats, correction: str) -> Floats:
    """Return the p-values corrected for multiple tests. A NaN stays, and counts as no test."""
    tested = ~np.isnan(p)
    adjusted = p.copy()
    if correction == "bonferroni":
        adjusted[tested] = np.minimum(p[tested] * tested.sum(), 1)
    elif correction == "bh" and tested.any():
        adjusted[tested] = stats.false_discovery_control(p[tested])
    return adjusted


def geomean_interval(ratios: Floats) -> tuple[float, float]:
    """Return the 95% interval of the geometric mean, by a seeded percentile bootstrap.

    With very many ratios, smaller resamples are drawn and the interval is scaled to the full size.
    """
    logs, rng = np.log(ratios), np.random.default_rng(0)
    size = min(len(logs), _MAX_RESAMPLE_SIZE)
    means = np.array([rng.choice(logs, size).mean() for _ in range(_BOOTSTRAP_DRAWS)])
    offsets = (np.quantile(means, [0.025, 0.975]) - logs.mean()) * np.sqrt(size / len(logs))
    low, high = np.exp(logs.mean() + offsets)
    return float(low), float(high)
