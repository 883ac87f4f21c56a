"""Defines the scope of one tab of the report: a target and a day."""

import datetime as dt
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from tilewright.core.ops import parse_problem
from tilewright.core.targets import Target
from tilewright.learning.evaluation.scoring import widely_timed
from tilewright.warehouse.schema import Connection


@dataclass(frozen=True)
class Scope:
    connection: Connection
    target: Target
    today: dt.date
    asked_date: dt.date | None = None

    def query(self, sql: str, **values: object) -> pl.DataFrame:
        """Run a query in which `$target` is this target's name."""
        values["target"] = self.target.name
        frame: pl.DataFrame = self.connection.sql(sql, params=values).pl()
        return frame

    @cached_property
    def days(self) -> pl.DataFrame:
        """Each day's counts of timings, failures and quarantined rows, oldest first."""
        return self.query(
            """
            SELECT date, sum(timings)::BIGINT AS timings, sum(failures)::BIGINT AS failures,
                sum(quarantined)::BIGINT AS quarantined
            FROM loads WHERE target = $target AND branch IS NULL GROUP BY date
            HAVING sum(timings + failures) > 0 ORDER BY date
            """
        )

    @property
    def date(self) -> dt.date:
        """The day that was asked for, or else the latest with results."""
        return self.asked_date or self.latest

    @property
    def last_shown(self) -> dt.date:
        """The last date of findings and policies to show. They can be newer than any result."""
        return self.asked_date or dt.date.max

    @property
    def latest(self) -> dt.date:
        """The last day with results. A day in the future counts only if there is no other."""
        dates = self.days["date"]
        latest: dt.date = max(dates.filter(dates <= self.today), default=dates[0])
        return latest

    @cached_property
    def disturbed(self) -> tuple[int, int]:
        """The number of the day's timings that were disturbed, and the number of all of them."""
        counts = "SELECT count(*) FILTER (disturbed), count(*) FROM results"
        return self.query(f"{counts} WHERE target = $target AND date = $date", date=self.date).row(
            0
        )

    @property
    def is_mostly_disturbed(self) -> bool:
        disturbed, total = self.disturbed
        return 0 < total <= 2 * disturbed

    @cached_property
    def best(self) -> pl.DataFrame:
        """The rows of `best_configs`, read once for all sections.

        Timings taken by different methods are never pooled. The added column `name` is therefore
        the family, followed by the method if the family has several. `variant` names the tags, and
        `wide` is the number of configs from which one of the family's problems is widely timed.
        """
        best = self.query(
            """
            SELECT op, family, method, dtype, layout, m, n, k, batch, problem, config, tile_m,
                tile_n, split_k, time_us, candidates, flops, bytes_moved,
                CASE WHEN layout IS NULL THEN tags::VARCHAR END AS tags,
                array_to_string(json_keys(dims), ':') AS dims
            FROM best_configs WHERE target = $target ORDER BY family, method, problem
            """
        )
        counts = self.query(
            """
            SELECT family, count(DISTINCT config) FROM instance_summaries
            WHERE target = $target AND time_us IS NOT NULL GROUP BY family
            """
        )
        wide = {family: widely_timed(count) for family, count in counts.iter_rows()}
        examples = best.drop_nulls("tags").unique("tags").select("tags", "problem")
        variants = {tags: parse_problem(key).variant.name for tags, key in examples.iter_rows()}
        method = pl.col("method").fill_null("method unknown")
        qualified = pl.when(method.n_unique().over("family") > 1)
        return best.with_columns(
            name=qualified.then(pl.format("{} ({})", "family", method)).otherwise("family"),
            variant=pl.coalesce(
                pl.format("{} {}", "dtype", "layout"), pl.col("tags").replace(variants)
            ),
            wide=pl.Series([wide[family] for family in best["family"]], dtype=pl.Int64),
        )
