"""Turns measurements into points. DuckDB would spill a large day's groups to the disk."""

import math
from typing import NamedTuple

import polars as pl

from tilewright.warehouse.regressions.baselines import MIN_EFFECT

# MERGED: A problem's best time, where the next build replaces its configs.
# MERGED:
# MERGED: Where a config lasts, the best one's own series already is the problem's.

_NO_VERSION = (None, "unknown")
_OWN_HISTORY = 3  # earlier points with which a solution can speak for itself
_TURNS = 3  # a config that is back within so many points may be taking turns


class _Best(NamedTuple):
    tick: int
    version: str | None
    time_us: float
    leader: int  # the instance that gave it


def with_best_times(points: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """The instances' new points and the problems', each `muted` if the other kind covers it."""
    points = points.with_columns(muted=False, leader=pl.lit(None, pl.UInt64))
    imported = points.filter(pl.col("problem").is_not_null())
    if imported.is_empty():
        return points
    sittings = _sittings(imported, history)
    last = history.filter(pl.col("leader").is_not_null()).sort("tick")
    last = last.unique("subject", keep="last").select("subject", "muted", *_Best._fields)
    parts = (
        _of_solutions(sittings.filter("has_id"), last),
        _of_winners(sittings.remove("has_id"), last),
    )
    best = pl.concat(part.select(*points.columns, "covers") for part in parts)
    covered = best.filter("covers").select("tick", subject="leader", is_covered=True)
    points = points.join(covered, ["subject", "tick"], "left")
    points = points.with_columns(muted=pl.col("is_covered").is_not_null()).drop("is_covered")
    return pl.concat([points, best.drop("covers")])


def _sittings(points: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """One row per problem and tick, oldest first: its fastest instance, and all that were timed."""
    seen = pl.concat([part.select("subject", "tick") for part in (history, points)])
    # Sorted neighbours, since a window over a million series of one point is slow.
    goes_on, row = pl.col("subject") == pl.col("subject").shift(), pl.int_range(pl.len())
    seen = seen.sort("subject", "tick").with_columns(
        seen_at=pl.when(goes_on).then(pl.col("tick").shift()).otherwise(0),
        depth=row - pl.when(goes_on).then(None).otherwise(row).forward_fill(),
    )
    return (
        points.join(seen, ["subject", "tick"])
        .sort("time_us", "subject")
        .group_by("problem", "tick")
        .agg(
            pl.col("version", "time_us", "repeated", "family", "row_id", "has_id").first(),
            pl.col("seen_at", "depth").max(),
            leader=pl.col("subject").first(),
            timed=pl.col("subject"),
        )
        .with_columns(subject="problem")
        .sort("tick")
    )


def _of_solutions(sittings: pl.DataFrame, last: pl.DataFrame) -> pl.DataFrame:
    """The sittings that are points, where a config holds a solution's id."""
    bests = {subject: _Best(*rest) for subject, *rest in last["subject", *_Best._fields].rows()}
    counts, muted = [], []
    for problem, timed, seen_at, depth, *facts in sittings[
        "problem", "timed", "seen_at", "depth", *_Best._fields
    ].iter_rows():
        now, before = _Best(*facts), bests.get(problem)
        has_leader = before is not None and before.leader in timed
        counts.append(not before or has_leader or _is_comparable(now, before, seen_at))
        muted.append(has_leader and len(timed) > 1 and depth >= _OWN_HISTORY)
        if counts[-1]:
            bests[problem] = now
    sittings = sittings.with_columns(muted=pl.Series(muted, dtype=pl.Boolean))
    return sittings.filter(pl.Series(counts, dtype=pl.Boolean)).with_columns(
        covers=~pl.col("muted")
    )


def _is_comparable(now: _Best, before: _Best, seen_at: int) -> bool:
    """Without the last winner, a slower best counts only if a new build replaced every solution."""
    is_new_build = now.version != before.version or now.version in _NO_VERSION
    return now.time_us <= before.time_us or (is_new_build and seen_at < before.tick)


def _of_winners(sittings: pl.DataFrame, last: pl.DataFrame) -> pl.DataFrame:
    """The sittings that are points, where only the history tells winners from a sample of configs.

    A series is muted, and not judged, until a new build first replaces its config. At the first
    sign of a sample it ends for good, with a point that has no time.
    """
    is_new, tick, time = pl.col("row_id").is_not_null(), pl.col("tick"), pl.col("time_us")
    is_replaced, is_rebuilt = pl.col("is_replaced"), pl.col("is_rebuilt")
    rows = pl.concat([last, sittings], how="diagonal")
    rows = rows.with_columns(is_replaced=_differs("leader"), is_rebuilt=_differs("version"))
    rows = rows.with_columns(
        has_begun=_ever(is_replaced | (~is_new & ~pl.col("muted"))),
        has_rivals=(pl.col("timed").list.len() > 1).any().over("family", "tick"),
        most_last=is_replaced.filter(is_rebuilt).mean().over("family", "tick") < 0.5,
        # Should configs take turns after all, a slowdown of the faster one is its own to tell.
        has_own_say=is_replaced
        & (tick - pl.col("seen_at") <= _TURNS * (tick - _before("tick")))
        & (time < _before("time_us") * math.exp(-MIN_EFFECT)),
    )
    is_sample = (
        pl.col("has_rivals")
        | (is_replaced & ~is_rebuilt)
        | (pl.col("most_last") & is_rebuilt & ~_before("has_begun"))
    )
    rows = rows.with_columns(has_ended=_ever(is_sample | time.is_null()))
    is_judged = pl.col("has_begun") & ~pl.col("has_ended")
    return rows.filter(is_new, _before("has_ended").ne_missing(True)).with_columns(
        muted=~is_judged,
        covers=is_judged & ~pl.col("has_own_say"),
        row_id=pl.when(is_judged).then("row_id"),
        time_us=pl.when(~pl.col("has_ended")).then(time),
    )


def _before(column: str) -> pl.Expr:
    return pl.col(column).shift().over("subject")


def _differs(column: str) -> pl.Expr:
    return (pl.col(column) != _before(column)).fill_null(False)


def _ever(condition: pl.Expr) -> pl.Expr:
    return condition.fill_null(False).cum_max().over("subject")


_RELEASE = ("family", "day", "version")


def points_from_measurements(rows: pl.DataFrame) -> pl.DataFrame:
    """One row per instance, day and version, for each method and for its failures."""
    is_again, time_us = pl.col("is_again"), pl.col("time_us")
    points = (
        rows.with_columns(
            first_us=pl.when(~is_again).then(time_us), again_us=pl.when(is_again).then(time_us)
        )
        .group_by("subject", "day", "version", "failed", "method")
        .agg(
            pl.col("has_id", "problem_id", "of_problem", "family").first(),
            pl.col("again_us", "row_id").min(),
            pl.col("is_again", "is_wrong", "is_sampled").any(),
            pl.col("first_us").quantile(0.5, "lower"),
            only_again=is_again.all(),
        )
        .join(_positions(rows), _RELEASE, nulls_equal=True)
    )
    earlier_versions = pl.col("position").rank("dense").over("of_problem", "day") - 1
    return points.select(
        "subject",
        "has_id",
        pl.when(~pl.col("is_sampled")).then("problem_id").alias("problem"),
        (pl.col("day") + earlier_versions).alias("tick"),
        "family",
        "version",
        "method",
        # A spike only ever adds time, so of two timings the faster one counts.
        pl.min_horizontal("first_us", "again_us").alias("time_us"),
        (is_again & ~pl.col("only_again")).alias("repeated"),
        "failed",
        "is_wrong",
        "row_id",
    )


def _positions(rows: pl.DataFrame) -> pl.DataFrame:
    """Version names have no order, so those of one day go by when they were timed, or stored."""
    loads = rows.group_by(*_RELEASE, "loaded_at").agg(pl.col("measured_at", "line").min())
    return (
        loads.sort("loaded_at")
        .group_by(_RELEASE)
        .agg(pl.col("measured_at").min(), pl.col("loaded_at", "line").first())
        .sort("measured_at", "loaded_at", "line", "version", nulls_last=True)
        .select(_RELEASE)
        .with_row_index("position")
    )
