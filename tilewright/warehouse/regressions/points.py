"""Turns measurements into points. DuckDB would spill a large day's groups to the disk."""

import polars as pl

_RELEASE = ("family", "day", "version")


def points_of(rows: pl.DataFrame) -> pl.DataFrame:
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
