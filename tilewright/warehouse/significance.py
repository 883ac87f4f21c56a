"""Runs two-sample tests on many pairs at once, and bootstraps the interval of a geometric mean."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special, stats

Floats = NDArray[np.float64]

_BOOTSTRAP_DRAWS, _MAX_RESAMPLE_SIZE = 2_000, 5_000
# The moderated t-test works on logarithms of times, so a noise of 0.01 is 1%.
_MIN_NOISE = 0.001  # for timers that give the same value each time
_SPIKE_DEVIATIONS = 5
_MIN_POOLED_PAIRS, _MAX_PRIOR_DOF = 5, 20
_MAX_RUN_NOISE = 0.02  # pairs that differ by more than this really changed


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


def moderated_t_p_values(
    pairs: Sequence[tuple[Sequence[float], Sequence[float]]], *, within_runs: bool
) -> Floats:
    """Return each pair's two-sided p-value by a moderated t-test of the logarithms of its times.

    A few repeats say little about one pair's noise, so its variance is shrunk towards that of all
    pairs (Smyth's empirical Bayes method). Spikes are left out. Each pair needs three values.

    Samples `within_runs` hide the noise from one run to the next. That is then estimated from the
    scatter of the pairs' differences, and added.
    """
    groups = defaultdict(list)
    for index, (a, b) in enumerate(pairs):
        groups[len(a), len(b)].append(index)
    logs = [
        (rows, [np.log([pairs[row][side] for row in rows]) for side in (0, 1)])
        for rows in groups.values()
    ]
    scale, difference, squares, dof, weight = np.zeros((5, len(pairs)))
    for rows, sides in logs:
        deviations = np.hstack([abs(x - np.median(x, axis=1, keepdims=True)) for x in sides])
        scale[rows] = np.quantile(deviations, 0.7, axis=1)  # about one standard deviation
    spike = _SPIKE_DEVIATIONS * np.maximum(scale, max(np.median(scale), _MIN_NOISE))
    for rows, sides in logs:
        for sign, x in zip((-1, 1), sides, strict=True):
            middle = np.quantile(x, 0.5, axis=1, keepdims=True, method="lower")
            kept = abs(x - middle) <= spike[rows, None]
            count, mean = kept.sum(axis=1), x.mean(axis=1, where=kept)
            difference[rows] += sign * mean
            squares[rows] += ((x - mean[:, None]) ** 2).sum(axis=1, where=kept)
            dof[rows] += count - 1
            weight[rows] += 1 / count
    dof = np.maximum(dof, 1)
    variance = np.maximum(squares / dof, _MIN_NOISE**2)
    prior, prior_dof = _variance_prior(variance, dof)
    error = weight * (prior * prior_dof + variance * dof) / (prior_dof + dof)
    if within_runs and len(pairs) >= _MIN_POOLED_PAIRS:
        # The margin allows for the error of this estimate, which is large with few pairs.
        scatter = stats.median_abs_deviation(difference, scale="normal") * (1 + len(pairs) ** -0.5)
        error += max(min(scatter, _MAX_RUN_NOISE) ** 2 - np.median(error), 0)
    return np.asarray(2 * stats.t.sf(abs(difference) / np.sqrt(error), prior_dof + dof))


def _variance_prior(variance: Floats, dof: Floats) -> tuple[float, float]:
    """Return the pairs' common variance, and how many degrees of freedom it is worth.

    It is worth less the more their variances differ beyond chance, and nothing with few pairs.
    """
    if len(variance) < _MIN_POOLED_PAIRS:
        return 0.0, 0.0
    logs = np.log(variance) - special.digamma(dof / 2) + np.log(dof / 2)
    excess = logs.var(ddof=1) - special.polygamma(1, dof / 2).mean()
    half_dof = _MAX_PRIOR_DOF / 2
    if excess > special.polygamma(1, half_dof):
        half_dof = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-6, half_dof)
    return float(np.exp(logs.mean() + special.digamma(half_dof) - np.log(half_dof))), 2 * half_dof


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
