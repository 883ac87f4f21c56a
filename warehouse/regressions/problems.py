"""A problem's best time, where configs are solution ids that the next build replaces.

Where a config lasts, the best one's own series already is the problem's.
"""

from typing import NamedTuple

import polars as pl

_NO_VERSION = (None, "unknown")


class _Best(NamedTuple):
    tick: int
    version: str | None
    time_us: float
    leader: int  # the instance that gave it


def with_best_times(points: pl.DataFrame, history: pl.DataFrame) -> pl.DataFrame:
    """The instances' new points and the problems', each `muted` if the other kind covers it."""
    points = points.with_columns(muted=False, leader=pl.lit(None, pl.UInt64))
    solutions = points.filter(pl.col("problem").is_not_null())
    if solutions.is_empty():
        return points
    seen = pl.concat([part.select("subject", "tick") for part in (history, solutions)]).sort("tick")
    seen = seen.with_columns(seen_at=pl.col("tick").shift(fill_value=0).over("subject"))
    sittings = (
        solutions.join(seen, ["subject", "tick"])
        .sort("time_us", "subject")
        .group_by("problem", "tick")
        .agg(
            pl.col("version", "time_us", "repeated", "family", "row_id").first(),
            pl.col("seen_at").max(),
            leader=pl.col("subject").first(),
            timed=pl.col("subject"),
        )
        .sort("tick")
    )
    last = history.filter(pl.col("leader").is_not_null()).sort("tick")
    bests = {subject: _Best(*rest) for subject, *rest in last["subject", *_Best._fields].rows()}
    counts, muted = [], []
    for problem, timed, seen_at, *facts in sittings[
        "problem", "timed", "seen_at", *_Best._fields
    ].iter_rows():
        now, before = _Best(*facts), bests.get(problem)
        has_leader = before is not None and before.leader in timed
        counts.append(not before or has_leader or _is_comparable(now, before, seen_at))
        muted.append(has_leader and len(timed) > 1)
        if counts[-1]:
            bests[problem] = now

    best = sittings.with_columns(subject="problem", muted=pl.Series(muted)).filter(counts)
    alone = best.filter(pl.col("timed").list.len() == 1).select(
        "tick", subject="leader", is_covered=True
    )
    points = points.join(alone, ["subject", "tick"], "left")
    points = points.with_columns(muted=pl.col("is_covered").is_not_null()).drop("is_covered")
    return pl.concat([points, best.select(points.columns)])


def _is_comparable(now: _Best, before: _Best, seen_at: int) -> bool:
    """Without the last winner, a slower best counts only if a new build replaced every solution."""
    is_new_build = now.version != before.version or now.version in _NO_VERSION
    return now.time_us <= before.time_us or (is_new_build and seen_at < before.tick)
