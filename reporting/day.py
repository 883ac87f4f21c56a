"""The rows of one day, set against those before it."""

import datetime as dt
from typing import NamedTuple

import polars as pl

from reporting.scope import Scope

# More than a day apart, since a date is local and `measured_at` is UTC.
_LATE = "abs(measured_at::DATE - date) > 1"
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
        count(*) FILTER ({_LATE}) AS late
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
    WHERE {_TRUSTED} AND ({_LATE}) IS NOT TRUE AND date BETWEEN $since AND $date AND (
        date = $date OR (family, date) IN (SELECT (unnest($families), unnest($dates)))
    )
    GROUP BY family, problem, config, device, method
)
SELECT *, time_us / earlier_us AS ratio FROM medians WHERE ratio IS NOT NULL ORDER BY ALL
"""

_PROBLEMS = f"""
WITH fastest AS (
    SELECT family, problem,
        bool_and(bool_and(date = $date)) OVER (PARTITION BY problem) AS is_new,
        bool_or(date = $date) AS is_today,
        min((time_us, config)) FILTER ({_TRUSTED} AND date = $date) AS now,
        min((time_us, config)) FILTER ({_TRUSTED} AND date < $date) AS before
    FROM results
    WHERE target = $target AND date <= $date
        AND problem IN (SELECT problem FROM results WHERE target = $target AND date = $date)
    GROUP BY family, problem, device, method
)
SELECT family, problem, is_new, now[2] AS config, now[1] AS time_us, before[1] AS earlier_us,
    time_us / earlier_us AS ratio, now[2] <> before[2] AS is_other_config
FROM fastest WHERE is_today ORDER BY ALL
"""


class Day(NamedTuple):
    families: pl.DataFrame  # each with its counts, its versions, and its day before
    repeats: pl.DataFrame  # instances that were also timed on their family's day before
    problems: pl.DataFrame  # each one's fastest timing in a family, and its fastest before


def read_day(scope: Scope) -> Day:
    families = scope.ask(_FAMILIES, date=scope.date)
    earlier = families.drop_nulls("earlier_date")
    dates: list[dt.date] = earlier["earlier_date"].to_list()
    repeats = scope.ask(
        _REPEATS,
        date=scope.date,
        since=min(dates, default=scope.date),
        families=earlier["family"].to_list(),
        dates=dates,
    )
    return Day(families, repeats, scope.ask(_PROBLEMS, date=scope.date))
