"""Estimates each series' usual time and its noise, from a window of its earlier points.

All times here are logarithms of microseconds. Arrays have one row for each series of a tick.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

WINDOW = 30  # points
MIN_EFFECT = math.log(1.05)
MIN_GROUP_SERIES = 10  # for a conclusion about a whole family or device
MAD_TO_STD = 1.4826  # a normal's standard deviation over its median absolute deviation

_Q80 = 1.2816  # the 80th percentile of a standard normal's absolute value
_MIN_NOISE, _PRIOR_NOISE = 0.001, 0.02
_MIN_HISTORY_POINTS = 8  # with fewer, a series' own scatter says little
# The family's noise weighs as much as so many points, and has so many degrees of freedom.
_FAMILY_POINTS, _FAMILY_DOF = 4, 30
_FAMILY_MARGIN = 1.5  # a series may be noisier than its family
_FALSE_ALARMS_PER_DAY = 0.01  # for one device and method
_MIN_TESTS = 100  # for Bonferroni's correction, since even a lone series is tested every day

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class SeriesPoints:
    """Holds the points of one device and method as arrays. Only new points have a `row_id`."""

    def __init__(self, frame: pl.DataFrame, method: str | None) -> None:
        self.method = method
        frame = frame.filter(pl.col("subject").is_duplicated()).sort("subject", "tick")
        self.subject = frame["subject"].to_numpy()
        self.tick = frame["tick"].to_numpy()
        self.time = np.log(frame["time_us"].to_numpy())
        self.muted = frame["muted"].to_numpy()
        self.repeated = frame["repeated"].fill_null(False).to_numpy()
        self.is_problem = frame["leader"].is_not_null().to_numpy()
        self.family_index = frame["family"].rank("dense").fill_null(0).to_numpy()
        self.families, self.versions = frame["family"], frame["version"]
        self.row_ids = frame["row_id"]
        # Each point's long-term baseline, and the tick from which that counts. See `drift`.
        self.anchor = frame["anchor"].to_numpy(writable=True)
        self.anchor_start = frame["anchor_start"].fill_null(0).to_numpy(writable=True)

    def anchors(self) -> pl.DataFrame:
        columns = "subject", "tick", "anchor", "anchor_start"
        return pl.DataFrame({name: getattr(self, name) for name in columns}, nan_to_null=True)

    def windows(self) -> Iterator["TickWindows"]:
        """Yield the new points tick by tick, oldest first, without each series' first point."""
        position = np.arange(len(self.subject))
        earlier_count = position - np.searchsorted(self.subject, self.subject)
        new = position[(earlier_count > 0) & self.row_ids.is_not_null().to_numpy()]
        new = new[np.argsort(self.tick[new], kind="stable")]
        ticks, starts = np.unique(self.tick[new], return_index=True)
        lags = np.arange(WINDOW, 0, -1)
        for tick, rows in zip(ticks.tolist(), np.split(new, starts[1:]), strict=False):
            exists = lags <= earlier_count[rows, None]
            earlier = np.where(exists, rows[:, None] - lags, 0)
            yield TickWindows(
                self,
                tick,
                rows,
                dict(zip(self.subject[rows].tolist(), range(len(rows)), strict=True)),
                self.time[rows],
                np.where(exists, self.time[earlier], np.nan),
                np.where(exists, self.tick[earlier], -1),
            )


@dataclass(frozen=True)
class TickWindows:
    """Holds the points of one tick, each with the `WINDOW` points before it in its series."""

    points: SeriesPoints
    tick: int
    rows: Ints  # each series' position in `points`
    index: dict[int, int]  # subject -> position in these arrays
    now: Floats
    earlier: Floats  # newest last, and NaN before the series began
    earlier_ticks: Ints


@dataclass(frozen=True)
class Baselines:
    """Holds the estimates for the series of one tick."""

    level: Floats  # the median since the level last changed; NaN if there is no such point
    count: Ints  # of those points
    noise: Floats  # a standard deviation
    dof: Floats  # the degrees of freedom of `noise`
    residuals: Floats  # those points, less the level
    step_noise: Floats  # from the steps between neighbouring points, so without slow drift
    spike_pairs: float  # how many series a day are expected to have a second spike in a row
    max_spike: float  # the largest in the window
    max_dip: float  # the largest fast outlier. A single point as a baseline may be one too

    def standard_error(self, series: int, points: int) -> float:
        """Return the standard error of the mean of so many points, less the level."""
        return float(self.noise[series]) * math.sqrt(1 / points + math.pi / 2 / self.count[series])

    def critical_value(self, series: int) -> float:
        """Return how many standard errors are significant, by Bonferroni over the tick's series."""
        tail = _FALSE_ALARMS_PER_DAY / max(len(self.level), _MIN_TESTS)
        return t_quantile(tail, self.dof[series])


def t_quantile(tail: float, dof: float) -> float:
    """Return the upper quantile of Student's t, within a few percent for `dof` of 4 or more.

    Importing SciPy for the exact value would slow down every load.
    """
    z = NormalDist().inv_cdf(tail)
    return math.sqrt(dof * math.expm1(z * z * (dof - 1.5) / (dof - 1) ** 2))


def row_quantile(values: Floats, share: float) -> Floats:
    """Return each row's quantile, rounded down to one of its values. NaNs are ignored."""
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)
    chosen: Floats = np.sort(values, axis=1)[np.arange(len(values)), (share * last).astype(int)]
    return chosen


def estimate_baselines(windows: TickWindows, starts: Ints, ends: Ints) -> Baselines:
    """Estimate each series' baseline from its points with `start <= tick < end`."""
    ticks = windows.earlier_ticks
    before_end = np.where(ticks < ends[:, None], windows.earlier, np.nan)
    at_level = ticks >= starts[:, None]
    times = np.where(at_level, before_end, np.nan)
    count = np.count_nonzero(~np.isnan(times), axis=1)
    level = -row_quantile(-times, 0.5)  # the slower of two middle points, for fewer false alarms
    residuals = times - level[:, None]
    steps = np.abs(np.diff(before_end, axis=1)) / math.sqrt(2)
    steps[at_level[:, 1:] != at_level[:, :-1]] = np.nan

    # The scatter about the level is preferred, since it includes slow drift. Just after a change
    # of level it has few points, and the steps between older points are used instead.
    step_count = np.count_nonzero(~np.isnan(steps), axis=1)
    uses_steps = (count < _MIN_HISTORY_POINTS) & (step_count >= _MIN_HISTORY_POINTS)
    padded_steps = np.c_[steps, steps[:, 0] * np.nan]
    series_noise = _rms_without_spikes(np.where(uses_steps[:, None], padded_steps, abs(residuals)))
    series_dof = np.where(uses_steps, 0.6 * step_count, 0.8 * np.maximum(count - 1, 0))

    # Shrink each series' variance towards its family's. The degrees of freedom are Satterthwaite's.
    excess = windows.now - level
    family_noise = _FAMILY_MARGIN * _family_noise(windows, steps[:, -_MIN_HISTORY_POINTS:], excess)
    is_long = series_dof >= _MIN_HISTORY_POINTS
    family_noise = np.where(is_long, np.minimum(family_noise, 3 * series_noise), family_noise)
    weight = series_dof / (series_dof + _FAMILY_POINTS)
    series_part = weight * series_noise**2
    family_part = (1 - weight) * family_noise**2 + _MIN_NOISE**2
    variance = series_part + family_part
    dof = variance**2 / (series_part**2 / np.maximum(series_dof, 1) + family_part**2 / _FAMILY_DOF)
    noise = np.sqrt(variance)

    outlier = np.maximum(MIN_EFFECT, 3 * noise)
    spikes, points = abs(residuals) > outlier[:, None], max(count.sum(), 1)
    # Spikes may cluster, so pairs are also counted. A single one may be chance.
    pairs = np.count_nonzero(spikes[:, 1:] & spikes[:, :-1]) - 1
    pair_rate = max((np.count_nonzero(spikes) / points) ** 2, pairs / points)
    # A fast first point is no dip: it may be the level before a slowdown.
    is_after_first = np.cumsum(~np.isnan(times), axis=1) > 1
    dips = (residuals < -outlier[:, None]) & is_after_first & (abs(excess) < outlier)[:, None]
    return Baselines(
        level,
        count,
        noise,
        np.maximum(dof, 4),
        residuals,
        step_noise=np.maximum(_rms_without_spikes(steps), _MIN_NOISE),
        spike_pairs=float(len(level) * pair_rate),
        max_spike=float(abs(residuals[spikes]).max(initial=0)),
        max_dip=float(-residuals[dips].min(initial=0)),
    )


def _rms_without_spikes(sizes: Floats) -> Floats:
    """Return each row's root mean square, leaving out values over 4 standard deviations."""
    kept: Flags = sizes <= 4 * row_quantile(sizes, 0.8)[:, None] / _Q80
    squares = np.where(kept, sizes**2, 0).sum(axis=1)
    rms: Floats = np.sqrt(squares / np.maximum(kept.sum(axis=1) - 1, 1))
    return rms


def _family_noise(windows: TickWindows, steps: Floats, excess: Floats) -> Floats:
    """Return, for each series, the noise pooled over its family's series of the same kind."""
    points, rows = windows.points, windows.rows
    groups = 2 * points.family_index[rows] + points.is_problem[rows]
    noise = np.empty(len(rows))
    for group in np.unique(groups):
        in_group = groups == group
        pool, now = steps[in_group].ravel(), excess[in_group]
        pool, now = pool[~np.isnan(pool)], now[~np.isnan(now)]
        if len(pool) >= len(now) or len(now) < MIN_GROUP_SERIES:
            count, observed = len(pool), np.quantile(pool, 0.8) / _Q80 if len(pool) else 0.0
        else:  # on a family's second day, that day's changes are the only evidence
            count = len(now)
            observed = MAD_TO_STD * np.median(abs(now - np.median(now))) / math.sqrt(2)
        noise[in_group] = math.sqrt((count * observed**2 + _PRIOR_NOISE**2) / (count + 1))
    return noise
