"""What one tab of the report is about: a target, and a day."""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from tilewright.core.targets import Target
from tilewright.warehouse.schema import Connection


@dataclass(frozen=True)
class Scope:
    connection: Connection
    target: Target
    asked_date: dt.date | None = None

    def ask(self, query: str, **values: object) -> pl.DataFrame:
        """The rows of a query, in which `$target` is this target."""
        values["target"] = self.target.name
        frame: pl.DataFrame = self.connection.sql(query, params=values).pl()
        return frame

    @cached_property
    def days(self) -> pl.DataFrame:
        """What each day brought, oldest first."""
        return self.ask(
            """
            SELECT date, sum(timings)::BIGINT AS timings, sum(failures)::BIGINT AS failures,
                sum(quarantined)::BIGINT AS quarantined
            FROM loads WHERE target = $target GROUP BY date
            HAVING sum(timings + failures) > 0 ORDER BY date
            """
        )

    @property
    def date(self) -> dt.date:
        """The day that was asked for, or else the latest with results."""
        return self.asked_date or self.latest

    @property
    def last_shown(self) -> dt.date:
        """Findings and policies bear the day of their making, which can be after the latest day."""
        return self.asked_date or dt.date.max

    @property
    def latest(self) -> dt.date:
        latest: dt.date = self.days["date"][-1]
        return latest

    @cached_property
    def best(self) -> pl.DataFrame:
        """`best_configs`, read once for the sections that share it.

        Timings of two methods are never pooled, so `name` is the family, with the method where it
        has several.
        """
        best = self.ask(
            """
            SELECT op, family, method, dtype, layout, m, n, k, batch, problem, config, tile_m,
                tile_n, split_k, time_us, candidates, flops, bytes_moved
            FROM best_configs WHERE target = $target ORDER BY family, method, problem
            """
        )
        method = pl.col("method").fill_null("method unknown")
        qualified = pl.when(method.n_unique().over("family") > 1)
        return best.with_columns(
            name=qualified.then(pl.format("{} ({})", "family", method)).otherwise("family")
        )
