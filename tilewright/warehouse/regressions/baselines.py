"""What each series should take, and how far it strays by chance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl
from numpy.typing import NDArray

# MERGED: The points of one tick, each with the points of its series that came before it.

WINDOW = 30

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class SeriesPoints:
    """The points of one device and method. Those that are only history have no `row_id`."""

    def __init__(self, frame: pl.DataFrame, method: str | None) -> None:
        self.method = method
        frame = frame.filter(pl.col("subject").is_duplicated()).sort("subject", "tick")
        self.frame = frame
        self.subject = frame["subject"].to_numpy()
        self.tick = frame["tick"].to_numpy()
        self.time = np.log(frame["time_us"].to_numpy())
        self.muted = frame["muted"].to_numpy()
        self.repeated = frame["repeated"].fill_null(False).to_numpy()
        self.is_problem = frame["leader"].is_not_null().to_numpy()
        self.family = frame["family"].rank("dense").fill_null(0).to_numpy()
        self.versions, self.row_ids = frame["version"], frame["row_id"]

    def windows(self) -> Iterator["TickWindows"]:
        """Oldest first. A series' first point is not judged, so it is left out."""
        position = np.arange(len(self.subject))
        depth = position - np.searchsorted(self.subject, self.subject)
        judged = position[(depth > 0) & self.row_ids.is_not_null().to_numpy()]
        judged = judged[np.argsort(self.tick[judged], kind="stable")]
        ticks, starts = np.unique(self.tick[judged], return_index=True)
        back = np.arange(WINDOW, 0, -1)
        for tick, rows in zip(ticks.tolist(), np.split(judged, starts[1:]), strict=False):
            exists = back <= depth[rows, None]
            earlier = np.where(exists, rows[:, None] - back, 0)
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
    points: SeriesPoints
    tick: int
    rows: Ints  # in `points`
    index: dict[int, int]  # a series' place in these arrays
    now: Floats
    earlier: Floats  # a row for each series, newest last, NaN where it had not begun
    earlier_ticks: Ints


def row_quantile(values: Floats, share: float) -> Floats:
    """Of each row's numbers, rounding down to one of them. NaN for a row that has none."""
    last = np.maximum(np.count_nonzero(~np.isnan(values), axis=1) - 1, 0)
    chosen: Floats = np.sort(values, axis=1)[np.arange(len(values)), (share * last).astype(int)]
    return chosen


MIN_EFFECT = math.log(1.05)
MIN_GROUP_SERIES = 10  # series that can speak for a family or a device
MAD_TO_STD = 1.4826  # a normal's standard deviation over its median absolute value

_Q80 = 1.2816  # the 80th percentile of a standard normal's absolute value
_LEAST_NOISE, _ASSUMED_NOISE = 0.001, 0.02
_MIN_HISTORY_POINTS = 8  # points
_FAMILY_POINTS, _FAMILY_DOF = 4, 30  # what a family's noise weighs, and how sure it is taken to be
_FAMILY_MARGIN = 1.5  # a series may be noisier than its family
_FALSE_ALARMS = 0.01  # a day, for one device and method
_LEAST_TESTS = 100  # a lone series is still tested every day
_SPIKE_PAIRS = 0.003  # a day


@dataclass(frozen=True)
class Baselines:
    level: Floats  # NaN if the series has no point at its present level
    count: Ints
    noise: Floats
    dof: Floats  # of that estimate
    residuals: Floats  # of the points that `level` is the median of
    is_spiky: bool  # enough for two spikes in a row to be expected somewhere
    has_dips: bool  # so that a lone fast point is no baseline

    def error(self, series: int, points: int) -> float:
        """The standard error of the excess of so many points over the level."""
        return float(self.noise[series]) * math.sqrt(1 / points + math.pi / 2 / self.count[series])

    def critical(self, series: int) -> float:
        """How many standard errors are significant, by Bonferroni over the tick's series."""
        return t_quantile(_FALSE_ALARMS / max(len(self.level), _LEAST_TESTS), self.dof[series])


def t_quantile(tail: float, dof: float) -> float:
    """Student's, within a few percent from 4 degrees up. SciPy would slow every load down."""
    z = NormalDist().inv_cdf(tail)
    return math.sqrt(dof * math.expm1(z * z * (dof - 1.5) / (dof - 1) ** 2))


def estimate_baselines(windows: TickWindows, starts: Ints, ends: Ints) -> Baselines:
    """From each series' points between its start (a tick) and its end (which is left out)."""
    ticks = windows.earlier_ticks
    settled = np.where(ticks < ends[:, None], windows.earlier, np.nan)
    at_level = ticks >= starts[:, None]
    present = np.where(at_level, settled, np.nan)
    count = np.count_nonzero(~np.isnan(present), axis=1)
    level = -row_quantile(-present, 0.5)  # of two points the slower, which errs towards silence
    residuals = present - level[:, None]
    steps = np.abs(np.diff(settled, axis=1)) / math.sqrt(2)
    steps[at_level[:, 1:] != at_level[:, :-1]] = np.nan

    # Scatter about the level also sees slow wander. After a change, older steps stand in for it.
    step_count = np.count_nonzero(~np.isnan(steps), axis=1)
    by_steps = (count < _MIN_HISTORY_POINTS) & (step_count >= _MIN_HISTORY_POINTS)
    own = _scale(np.where(by_steps[:, None], np.c_[steps, steps[:, 0] * np.nan], abs(residuals)))
    own_dof = np.where(by_steps, 0.6 * step_count, 0.8 * np.maximum(count - 1, 0))

    excess = windows.now - level
    family = _FAMILY_MARGIN * _family_noise(windows, steps[:, -_MIN_HISTORY_POINTS:], excess)
    family = np.where(own_dof >= _MIN_HISTORY_POINTS, np.minimum(family, 3 * own), family)
    weight = own_dof / (own_dof + _FAMILY_POINTS)
    own_part, family_part = weight * own**2, (1 - weight) * family**2 + _LEAST_NOISE**2
    variance = own_part + family_part
    dof = variance**2 / (own_part**2 / np.maximum(own_dof, 1) + family_part**2 / _FAMILY_DOF)
    noise = np.sqrt(variance)

    far = np.maximum(MIN_EFFECT, 3 * noise)
    spike_rate = np.count_nonzero(abs(residuals) > far[:, None]) / max(count.sum(), 1)
    is_later = np.cumsum(~np.isnan(present), axis=1) > 1  # a fast first point may precede a step
    dipped = ((residuals < -far[:, None]) & is_later).any(axis=1) & (abs(excess) < far)
    is_spiky = len(level) * spike_rate**2 > _SPIKE_PAIRS
    return Baselines(
        level, count, noise, np.maximum(dof, 4), residuals, bool(is_spiky), bool(dipped.any())
    )


def _scale(sizes: Floats) -> Floats:
    """Each row's root mean square, less its spikes."""
    kept: Flags = sizes <= 4 * row_quantile(sizes, 0.8)[:, None] / _Q80
    squares = np.where(kept, sizes**2, 0).sum(axis=1)
    scale: Floats = np.sqrt(squares / np.maximum(kept.sum(axis=1) - 1, 1))
    return scale


def _family_noise(windows: TickWindows, steps: Floats, excess: Floats) -> Floats:
    points, rows = windows.points, windows.rows
    groups = 2 * points.family[rows] + points.is_problem[rows]
    noise = np.empty(len(rows))
    for group in np.unique(groups):
        ours = groups == group
        pool, now = steps[ours].ravel(), excess[ours]
        pool, now = pool[~np.isnan(pool)], now[~np.isnan(now)]
        if len(pool) >= len(now) or len(now) < MIN_GROUP_SERIES:
            count, seen = len(pool), np.quantile(pool, 0.8) / _Q80 if len(pool) else 0.0
        else:  # on a family's second day, that day is all there is to go by
            count, seen = len(now), MAD_TO_STD * np.median(abs(now - np.median(now))) / math.sqrt(2)
        noise[ours] = math.sqrt((count * seen**2 + _ASSUMED_NOISE**2) / (count + 1))
    return noise
