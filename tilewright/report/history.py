"""Draws the series behind a regression."""

import datetime as dt
from typing import Any

import polars as pl

from tilewright.report import charts
from tilewright.report.cells import change, micros


def history_figure(
    points: pl.DataFrame, began: dt.date, recovered: dt.date | None
) -> dict[str, Any]:
    """`points` are rows of `finding_history`, oldest first. The slow ones are red."""
    dates = points["date"].to_list()
    facts = points.select("date", "version", "time_us", "slowdown").iter_rows()
    hovers = [
        (f"{date}: {change(slowdown)}", time_us and micros(time_us), version)
        for date, version, time_us, slowdown in facts
    ]
    end = recovered or dt.date.max
    line = charts.trace(
        "scatter",
        "Time",
        hovers,
        x=dates,
        y=(points["slowdown"] - 1).round(4).to_list(),
        mode="lines+markers",
        line={"color": charts.GREY, "width": 1},
        marker={"color": [charts.RED if began <= day < end else charts.BLUE for day in dates]},
    )
    onset = {"type": "line", "x0": began, "x1": began, "yref": "paper", "y0": 0, "y1": 1}
    y = charts.axis("Against the baseline", tickformat="+.1~%", zerolinecolor=charts.GREY)
    return charts.figure(
        [line],
        charts.date_axis([*dates, began]),
        y | {"zeroline": True},
        shapes=[onset | {"line": {"color": charts.RED, "width": 1, "dash": "dot"}}],
        height=240,
    )
