"""Tests between two sets of samples, many at a time, and the interval of a geometric mean."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]

_DRAWS, _MOST_DRAWN = 2_000, 5_000


def _mood(a: Floats, b: Floats) -> Floats:
    """`scipy.stats.median_test`, which takes no axis, for each row."""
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
    """Each pair's two-sided p, and the least that so many samples can give. NaN with under two."""
    groups = defaultdict(list)
    for index, (a, b) in enumerate(pairs):
        if min(len(a), len(b)) >= 2:
            has_ties = len({*a, *b}) < len(a) + len(b)  # SciPy then approximates, for all rows
            groups[len(a), len(b), has_ties].append(index)
    found, least = np.full((2, len(pairs)), np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # equal samples
        for (n_a, n_b, _), rows in groups.items():
            samples = (np.array([pairs[row][side] for row in rows]) for side in (0, 1))
            found[rows] = np.nan_to_num(SIGNIFICANCE_TESTS[test](*samples), nan=1.0)
            apart = np.arange(n_a, dtype=float)[None], np.arange(n_b, dtype=float)[None] + 1e12
            least[rows] = SIGNIFICANCE_TESTS[test](*apart)[0]
    return found, least


def correct_p_values(p: Floats, correction: str) -> Floats:
    """To be held against the significance level. NaN stays NaN, and counts as no test."""
    tested = ~np.isnan(p)
    adjusted = p.copy()
    if correction == "bonferroni":
        adjusted[tested] = np.minimum(p[tested] * tested.sum(), 1)
    elif correction == "bh" and tested.any():
        adjusted[tested] = stats.false_discovery_control(p[tested])
    return adjusted


def geomean_interval(ratios: Floats) -> tuple[float, float]:
    """The 95% percentile bootstrap, seeded. Many ratios are drawn in part, and that scaled back."""
    logs, rng = np.log(ratios), np.random.default_rng(0)
    size = min(len(logs), _MOST_DRAWN)
    means = np.array([rng.choice(logs, size).mean() for _ in range(_DRAWS)])
    offsets = (np.quantile(means, [0.025, 0.975]) - logs.mean()) * np.sqrt(size / len(logs))
    low, high = np.exp(logs.mean() + offsets)
    return float(low), float(high)
