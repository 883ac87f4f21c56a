"""Turns measurements into the points of instances' series, and of problems' best times.

A problem needs a series of its own when each build replaces its configs, as a library's solution
ids do. If configs are stable across versions, it is tracked through its fastest config instead.
"""

import math
from typing import NamedTuple

import polars as pl

from tilewright.warehouse.regressions.baselines import MIN_EFFECT

_RELEASE_KEY = ("family", "day", "version")
_NO_VERSION = (None, "unknown")
_MIN_SOLUTION_POINTS = 3  # with so many earlier points, a solution's own series reports on it
_MAX_ALTERNATION_POINTS = 3  # a config that returns within so many points may be timed in turns


class _BestTime(NamedTuple):
    tick: int
    version: str | None
    time_us: float
    leader: int  # the subject of the fastest instance


def points_from_measurements(rows: pl.DataFrame) -> pl.DataFrame:
    """Return one point per instance, day and version, for each method and for its failures.

    This is done in Polars because DuckDB would spill a large day's groups to the disk.
    """
    is_retimed, time_us = pl.col("is_retimed"), pl.col("time_us")
    points = (
        rows.with_columns(
            first_us=pl.when(~is_retimed).then(time_us),
            retimed_us=pl.when(is_retimed).then(time_us),
        )
        .group_by("subject", "day", "version", "failed", "method")
        .agg(
            pl.col("has_solution_id", "problem_subject", "problem_hash", "family").first(),
            pl.col("retimed_us", "row_id").min(),
            pl.col("is_retimed", "is_wrong", "is_sampled").any(),
            pl.col("first_us").quantile(0.5, "lower"),
            only_retimed=is_retimed.all(),
        )
        .join(_release_order(rows), _RELEASE_KEY, nulls_equal=True)
    )
    earlier_versions = pl.col("position").rank("dense").over("problem_hash", "day") - 1
    return points.select(
        "subject",
        "has_solution_id",
        pl.when(~pl.col("is_sampled")).then("problem_subject").alias("problem"),
        (pl.col("day") + earlier_versions).alias("tick"),
        "family",
        "version",
        "method",
        # A spike only ever adds time, so of two timings the faster one counts.
        pl.min_horizontal("first_us", "retimed_us").alias("time_us"),
        (is_retimed & ~pl.col("only_retimed")).alias("repeated"),
        "failed",
        "is_wrong",
        "row_id",
    )


def _release_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Number the versions by when they were timed, or else stored. Their names have no order."""
    loads = rows.group_by(*_RELEASE_KEY, "loaded_at").agg(pl.col("measured_at", "line").min())
    return (
        loads.sort("loaded_at")
        .group_by(_RELEASE_KEY)
        .agg(pl.col("measured_at").min(), pl.col("loaded_at", "line").first())
        .sort("measured_at", "loaded_at", "line", "version", nulls_last=True)
        .select(_RELEASE_KEY)
        .with_row_index("position")
    )


def with_best_times(points: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Add the problems' points to the instances' new points.

    A point is `muted` if the other kind of series reports it, so that a slowdown is one finding.
    """
    points = points.with_columns(muted=False, leader=pl.lit(None, pl.UInt64))
    imported = points.filter(pl.col("problem").is_not_null())
    if imported.is_empty():
        return points
    fastest = _fastest_per_tick(imported, history)
    last = history.filter(pl.col("leader").is_not_null()).sort("tick")
    last = last.unique("subject", keep="last").select("subject", "muted", *_BestTime._fields)
    parts = (
        _points_with_solution_ids(fastest.filter("has_solution_id"), last),
        _points_of_winner_tables(fastest.remove("has_solution_id"), last),
    )
    best = pl.concat(part.select(*points.columns, "mutes_leader") for part in parts)
    covered = best.filter("mutes_leader").select("tick", subject="leader", is_covered=True)
    points = points.join(covered, ["subject", "tick"], "left")
    points = points.with_columns(muted=pl.col("is_covered").is_not_null()).drop("is_covered")
    return pl.concat([points, best.drop("mutes_leader")])


def _fastest_per_tick(points: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """Return one row per problem and tick, oldest first, with its fastest instance as `leader`.

    `timed` lists all its instances. `previous_tick` is when any of them was last timed, and
    `earlier_points` is the length of the longest history among them.
    """
    seen = pl.concat([part.select("subject", "tick") for part in (history, points)])
    # Compare sorted neighbours, since a window over a million series of one point is slow.
    is_same_series, row = pl.col("subject") == pl.col("subject").shift(), pl.int_range(pl.len())
    seen = seen.sort("subject", "tick").with_columns(
        previous_tick=pl.when(is_same_series).then(pl.col("tick").shift()).otherwise(0),
        earlier_points=row - pl.when(is_same_series).then(None).otherwise(row).forward_fill(),
    )
    return (
        points.join(seen, ["subject", "tick"])
        .sort("time_us", "subject")
        .group_by("problem", "tick")
        .agg(
            pl.col("version", "time_us", "repeated", "family", "row_id", "has_solution_id").first(),
            pl.col("previous_tick", "earlier_points").max(),
            leader=pl.col("subject").first(),
            timed=pl.col("subject"),
        )
        .with_columns(subject="problem")
        .sort("tick")
    )


def _points_with_solution_ids(fastest: pl.DataFrame, last: pl.DataFrame) -> pl.DataFrame:
    """Return the best times that count as points, for configs that hold a solution's id."""
    latest = {row[0]: _BestTime(*row[1:]) for row in last["subject", *_BestTime._fields].rows()}
    is_point, muted = [], []
    for problem, timed, previous_tick, earlier_points, *best_time in fastest[
        "problem", "timed", "previous_tick", "earlier_points", *_BestTime._fields
    ].iter_rows():
        now, before = _BestTime(*best_time), latest.get(problem)
        has_leader = before is not None and before.leader in timed
        is_point.append(not before or has_leader or _is_comparable(now, before, previous_tick))
        muted.append(has_leader and len(timed) > 1 and earlier_points >= _MIN_SOLUTION_POINTS)
        if is_point[-1]:
            latest[problem] = now
    return (
        fastest.with_columns(muted=pl.Series(muted, dtype=pl.Boolean))
        .filter(pl.Series(is_point, dtype=pl.Boolean))
        .with_columns(mutes_leader=~pl.col("muted"))
    )


def _is_comparable(now: _BestTime, before: _BestTime, previous_tick: int) -> bool:
    """Return whether a best time counts although the last winner was not timed again.

    A slower one counts only if a new build replaced every solution.
    """
    is_new_build = now.version != before.version or now.version in _NO_VERSION
    return now.time_us <= before.time_us or (is_new_build and previous_tick < before.tick)


def _points_of_winner_tables(fastest: pl.DataFrame, last: pl.DataFrame) -> pl.DataFrame:
    """Return the best times that count as points, for configs with no solution's id.

    Only the history shows whether such rows are tuned winners or a sample of configs. So a series
    is muted, and not checked, until a new build first replaces its config. At the first sign of a
    sample it ends for good, with a point that has no time.
    """
    is_new, tick, time = pl.col("row_id").is_not_null(), pl.col("tick"), pl.col("time_us")
    is_replaced, is_rebuilt = pl.col("is_replaced"), pl.col("is_rebuilt")
    rows = pl.concat([last, fastest], how="diagonal")
    rows = rows.with_columns(is_replaced=_changed("leader"), is_rebuilt=_changed("version"))
    rows = rows.with_columns(
        has_begun=_ever(is_replaced | (~is_new & ~pl.col("muted"))),
        has_several_configs=(pl.col("timed").list.len() > 1).any().over("family", "tick"),
        keeps_most_configs=is_replaced.filter(is_rebuilt).mean().over("family", "tick") < 0.5,
        # If configs are timed in turns after all, the faster one's own series reports its slowdown.
        may_alternate=is_replaced
        & (tick - pl.col("previous_tick") <= _MAX_ALTERNATION_POINTS * (tick - _previous("tick")))
        & (time < _previous("time_us") * math.exp(-MIN_EFFECT)),
    )
    is_sample = (
        pl.col("has_several_configs")
        | (is_replaced & ~is_rebuilt)
        | (pl.col("keeps_most_configs") & is_rebuilt & ~_previous("has_begun"))
    )
    rows = rows.with_columns(has_ended=_ever(is_sample | time.is_null()))
    is_checked = pl.col("has_begun") & ~pl.col("has_ended")
    return rows.filter(is_new, _previous("has_ended").ne_missing(True)).with_columns(
        muted=~is_checked,
        mutes_leader=is_checked & ~pl.col("may_alternate"),
        row_id=pl.when(is_checked).then("row_id"),
        time_us=pl.when(~pl.col("has_ended")).then(time),
    )


def _previous(column: str) -> pl.Expr:
    return pl.col(column).shift().over("subject")


def _changed(column: str) -> pl.Expr:
    return (pl.col(column) != _previous(column)).fill_null(False)


def _ever(condition: pl.Expr) -> pl.Expr:
    """Return whether the condition has held at this point of the series or at an earlier one."""
    return condition.fill_null(False).cum_max().over("subject")
