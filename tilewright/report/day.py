"""Queries one day's results and compares them with earlier days'."""

import datetime as dt
from typing import NamedTuple

import polars as pl

from tilewright.report.scope import Scope

# One day's difference is allowed, since `date` is local and `measured_at` is UTC.
_MISDATED = "abs(measured_at::DATE - date) > 1"
_WELL_DATED = f"({_MISDATED}) IS NOT TRUE"
_TRUSTED = "target = $target AND NOT date_assumed AND NOT disturbed"

_FAMILIES = f"""
WITH attempts AS NOT MATERIALIZED (
    SELECT family, date, version, true AS is_timed, disturbed, date_assumed, measured_at
    FROM results WHERE target = $target
    UNION ALL BY NAME
    SELECT family, date, version, false AS is_timed FROM failures WHERE target = $target
),
today AS (
    SELECT family, list(DISTINCT version ORDER BY version) AS versions,
        count(*) FILTER (is_timed) AS timings, count(*) FILTER (NOT is_timed) AS failures,
        count(*) FILTER (disturbed) AS disturbed, count(*) FILTER (date_assumed) AS assumed,
        count(*) FILTER ({_MISDATED}) AS late
    FROM attempts WHERE date = $date GROUP BY family
),
earlier AS (
    SELECT family, date AS earlier_date, list(version ORDER BY version) AS earlier_versions
    FROM (SELECT DISTINCT family, date, version FROM results WHERE {_TRUSTED} AND date < $date)
    GROUP BY family, date
    QUALIFY date = max(date) OVER (PARTITION BY family)
)
FROM today LEFT JOIN earlier USING (family) ORDER BY timings DESC, family
"""

# Timings are compared only if one kind of device took them by one method.
_REPEATS = f"""
WITH medians AS (
    SELECT family, problem, config,
        median(time_us) FILTER (date = $date) AS time_us,
        median(time_us) FILTER (date < $date) AS earlier_us
    FROM results
    WHERE {_TRUSTED} AND {_WELL_DATED} AND date BETWEEN $since AND $date AND (
        date = $date OR (family, date) IN (SELECT (unnest($families), unnest($dates)))
    )
    GROUP BY family, problem, config, device, method
)
SELECT *, time_us / earlier_us AS ratio FROM medians WHERE ratio IS NOT NULL ORDER BY ALL
"""

_PROBLEMS = f"""
WITH today AS (
    SELECT family, problem, device, method,
        min((time_us, config)) FILTER ({_TRUSTED} AND {_WELL_DATED}) AS fastest
    FROM results WHERE target = $target AND date = $date GROUP BY ALL
),
earlier AS MATERIALIZED (
    SELECT family, problem, device, method, min(time_us) FILTER ({_TRUSTED}) AS earlier_us
    FROM results WHERE target = $target AND date < $date GROUP BY ALL
)
SELECT family, problem, problem NOT IN (SELECT problem FROM earlier) AS is_new,
    fastest[2] AS config, fastest[1] AS time_us, earlier_us, time_us / earlier_us AS ratio
FROM (
    SELECT today.*, earlier_us FROM today LEFT JOIN earlier
    ON today.family = earlier.family AND today.problem = earlier.problem
        AND today.device IS NOT DISTINCT FROM earlier.device
        AND today.method IS NOT DISTINCT FROM earlier.method
)
ORDER BY ALL
"""


class DayRows(NamedTuple):
    families: pl.DataFrame  # each family's counts, versions, and previous day with results
    repeats: pl.DataFrame  # instances that were also timed on their family's previous day
    problems: pl.DataFrame  # each problem's fastest timing in a family, on this day and before


def read_day(scope: Scope) -> DayRows:
    families = scope.query(_FAMILIES, date=scope.date)
    earlier = families.drop_nulls("earlier_date")
    dates: list[dt.date] = earlier["earlier_date"].to_list()
    repeats = scope.query(
        _REPEATS,
        date=scope.date,
        since=min(dates, default=scope.date),
        families=earlier["family"].to_list(),
        dates=dates,
    )
    return DayRows(families, repeats, scope.query(_PROBLEMS, date=scope.date))
