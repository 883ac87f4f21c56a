import numpy as np
import polars as pl
import pytest

from tilewright.warehouse.regressions.baselines import SeriesPoints, estimate_baselines


@pytest.mark.parametrize(("times", "is_dip"), [([12, 9, 12], True), ([9, 12, 12], False)])
def test_a_fast_first_point_is_no_dip(times, is_dip):
    rows = [
        {"subject": subject, "tick": tick, "time_us": float(time), "muted": False}
        for subject, series in enumerate([times, *[[10, 10, 10]] * 20])
        for tick, time in enumerate(series)
    ]
    frame = pl.DataFrame(rows).with_columns(
        anchor=pl.lit(None, pl.Float64),
        anchor_start=0,
        repeated=False,
        leader=None,
        family=pl.lit("f"),
        version=None,
        row_id=pl.lit("row"),
    )
    *_, windows = SeriesPoints(frame, None).windows()
    assert bool(estimate_baselines(windows, np.zeros(21), np.full(21, 2)).max_dip) is is_dip
