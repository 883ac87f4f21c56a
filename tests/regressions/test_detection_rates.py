"""Runs the detector day by day on long histories, without the cost of a warehouse."""

import numpy as np
import polars as pl

from tilewright.warehouse.regressions.baselines import SeriesPoints
from tilewright.warehouse.regressions.detect import detect_slowdowns
from tilewright.warehouse.regressions.events import WHOLE_DEVICE, EventLog

DAYS = np.arange(60)


def noise(series, spikes):
    rng, shape = np.random.default_rng(0), (series, len(DAYS))
    logs = rng.uniform(0.003, 0.015, (series, 1)) * rng.normal(size=shape)
    return logs + (rng.random(shape) < spikes) * np.log(rng.uniform(1.1, 1.5, shape))


def ever_open(logs):
    """Return the first state of each finding that a daily check would have raised."""
    series, days = np.indices(logs.shape).reshape(2, -1) + 1
    frame = pl.DataFrame({"subject": series, "tick": days, "time_us": np.exp(logs).ravel()})
    frame = frame.with_columns(
        **dict.fromkeys(("family", "version", "row_id"), pl.lit("same")),
        muted=False,
        repeated=False,
        leader=None,
        anchor_start=0,
        anchor=pl.lit(None, pl.Float64),
    )
    detect_slowdowns(SeriesPoints(frame, None), events := EventLog([]))
    opened = [event for event in events.changes.values() if event.state == "open"]
    return list({(event.subject, event.raised): event for event in reversed(opened)}.values())


def test_drift_and_steps_are_found_among_spikes_with_at_most_one_false_alarm_a_month():
    logs = noise(800, spikes=0.02)
    logs[:20] += 0.0025 * DAYS
    logs[20:40] += np.log(1.035) * (DAYS // 15)
    logs[40:45, 1:] += np.log(1.5)
    logs[45:60, 40:] += np.log(1.1)
    found = [event.subject for event in ever_open(logs)]
    assert set(range(1, 61)) <= set(found)
    assert sum(subject not in range(1, 61) for subject in found) <= 2


def test_a_device_that_drifts_is_one_finding():
    [event] = ever_open(noise(100, spikes=0.005) + 0.0025 * DAYS)
    assert (event.subject, event.gradual, len(event.members)) == (WHOLE_DEVICE, True, 100)
