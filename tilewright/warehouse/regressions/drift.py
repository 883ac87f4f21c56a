"""Measures slow drift, which a baseline of the last `WINDOW` points follows and so never shows.

Each series also has an *anchor*: its baseline soon after its level last changed, lowered whenever
a full window is faster. Each point stores it, so that no more history need be read.
"""

import math
from dataclasses import dataclass

import numpy as np

from tilewright.warehouse.regressions.baselines import (
    WINDOW,
    Baselines,
    Floats,
    Ints,
    TickWindows,
    row_quantile,
)

RECENT_POINTS = 7

_ANCHOR_POINTS = 12
# Drift inflates the scatter about the baseline, so the noise is capped at this many step noises.
_MAX_STEP_NOISES = 2.5
# The standard error of the recent points' median less an anchor, over the noise.
ERROR_PER_NOISE = math.sqrt(math.pi / 2 / RECENT_POINTS + math.pi / 2 / _ANCHOR_POINTS)


@dataclass(frozen=True)
class Drift:
    """Holds how far the series of one tick are from their anchors. All is NaN without an anchor."""

    anchor: Floats
    recent: Floats  # the last few points less the anchor, newest last
    size: Floats  # their median
    floor: Floats  # their second lowest, which spikes cannot raise and one dip cannot lower
    standard_error: Floats


def measure_drift(windows: TickWindows, baselines: Baselines, starts: Ints) -> Drift:
    """Give the tick's points their anchors, and compare the recent points with those."""
    points, rows = windows.points, windows.rows
    inherited = np.where(points.anchor_start[rows - 1] == starts, points.anchor[rows - 1], np.nan)
    is_due = baselines.count >= np.where(np.isnan(inherited), _ANCHOR_POINTS, WINDOW)
    anchor = np.fmin(inherited, np.where(is_due, baselines.level, np.nan))
    points.anchor[rows], points.anchor_start[rows] = anchor, starts

    recent = np.c_[windows.earlier[:, 1 - RECENT_POINTS :], windows.now] - anchor[:, None]
    noise = np.fmin(baselines.noise, _MAX_STEP_NOISES * baselines.step_noise)
    size, floor = row_quantile(recent, 0.5), np.sort(recent, axis=1)[:, 1]
    return Drift(anchor, recent, size, floor, ERROR_PER_NOISE * noise)
