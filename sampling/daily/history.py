"""What earlier days timed."""

import polars as pl

from tilewright.core.ops.base import Problem

_COLUMNS = {"problem": pl.String, "family": pl.String, "config": pl.String, "date": pl.Date}


class History:
    """Built on a frame of `problem, family, config, date`: when each instance was last timed.

    A year has millions of rows, so they become Python objects only for the problems asked about.
    """

    def __init__(self, rows: pl.DataFrame | None = None) -> None:
        rows = pl.DataFrame(schema=_COLUMNS) if rows is None else rows
        self._rows = rows.sort("problem").with_columns(pl.col("date").to_physical())
        runs = self._rows.group_by("problem", maintain_order=True).len()
        starts = runs["len"].cum_sum() - runs["len"]
        self._spans = dict(zip(runs["problem"], zip(starts, runs["len"], strict=True), strict=True))

    def count(self, problem: Problem) -> int:
        return self._spans.get(problem.key, (0, 0))[1] if self._spans else 0

    def days(self, problem: Problem) -> dict[tuple[str, str], int]:
        """The day number on which each of a problem's (family, config) pairs was last timed."""
        if not self.count(problem):
            return {}
        rows = self._rows.slice(*self._spans[problem.key])
        return dict(
            zip(zip(rows["family"], rows["config"], strict=True), rows["date"], strict=True)
        )
