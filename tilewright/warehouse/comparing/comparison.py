"""Speed-ups and verdicts for the pairs of two sides."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from tilewright.warehouse.comparing import significance
from tilewright.warehouse.comparing.sides import Sides, caveats, gather, natural_match, pairs
from tilewright.warehouse.schema import Connection

VERDICTS = (
    "slower", "faster", "same", "too_few_samples", "untested",
    "failed_in_a", "failed_in_b", "only_in_a", "only_in_b",
)  # fmt: skip


@dataclass(frozen=True)
class Criteria:
    test: str = "mood"
    correction: str = "bonferroni"
    alpha: float = 0.05
    min_effect: float = 2.0  # percent


@dataclass(frozen=True)
class Comparison:
    sides: Sides
    match: str
    rows: pl.DataFrame  # slowest first. A `speedup` above 1 means that B is faster
    caveats: list[str]

    def summary(self) -> dict[str, Any]:
        ratios = self.rows["speedup"].drop_nulls()
        changed = self.rows.filter(pl.col("verdict").is_in(["slower", "faster"]))["speedup"]
        interval = significance.geomean_interval(ratios.to_numpy()) if len(ratios) > 1 else None
        low, high = interval or (None, None)
        counts = dict(self.rows["verdict"].value_counts().rows())
        return {
            "by": self.sides.by,
            "a": self.sides.a,
            "b": self.sides.b,
            "match": self.match,
            "matched": len(ratios),
            "geomean_speedup": _geomean(ratios),
            "interval_low": low,
            "interval_high": high,
            "geomean_of_significant": _geomean(changed),
            **{verdict: counts.get(verdict, 0) for verdict in VERDICTS},
        }


def _geomean(ratios: pl.Series) -> float | None:
    return float(np.exp(np.log(ratios.to_numpy()).mean())) if len(ratios) else None


def compare(
    connection: Connection, sides: Sides, match: str | None, criteria: Criteria
) -> Comparison:
    gather(connection, sides)
    match = match or natural_match(connection, sides)
    rows = _with_tests(pairs(connection, match), criteria)
    speedup, effect = pl.col("speedup"), 1 + criteria.min_effect / 100
    is_significant = pl.col("p_corrected") <= criteria.alpha
    verdict = (
        pl.when(pl.col("time_a_us").is_null())
        .then(pl.when("failed_a").then(pl.lit("failed_in_a")).otherwise(pl.lit("only_in_b")))
        .when(pl.col("time_b_us").is_null())
        .then(pl.when("failed_b").then(pl.lit("failed_in_b")).otherwise(pl.lit("only_in_a")))
        .when(pl.col("p_value").is_null())
        .then(pl.lit("untested"))
        .when(is_significant & (speedup > effect))
        .then(pl.lit("faster"))
        .when(is_significant & (speedup < 1 / effect))
        .then(pl.lit("slower"))
        .when(~is_significant & (pl.col("least_p") > criteria.alpha))
        .then(pl.lit("too_few_samples"))
        .otherwise(pl.lit("same"))
    )
    rows = rows.with_columns(speedup=pl.col("time_a_us") / pl.col("time_b_us")).select(
        *("target", "family", "problem", "method", "config_a", "config_b"),
        *("time_a_us", "time_b_us", "speedup"),
        pl.col("samples_a", "samples_b").list.len(),
        *("p_value", "p_corrected"),
        verdict=verdict,
    )
    order = ("speedup", "verdict", "target", "family", "problem", "config_a", "config_b", "method")
    return Comparison(sides, match, rows.sort(order, nulls_last=True), caveats(connection, sides))


def _with_tests(rows: pl.DataFrame, criteria: Criteria) -> pl.DataFrame:
    samples = pl.col("samples_a", "samples_b")
    has_samples = rows.select(pl.all_horizontal(samples.list.len() >= 2).fill_null(False))
    tested = has_samples.to_series().arg_true().to_numpy()
    p, least = np.full((2, len(rows)), np.nan)
    p[tested], least[tested] = significance.p_values(
        criteria.test, rows[tested].select(samples).rows()
    )
    if criteria.correction == "bonferroni":
        least = significance.corrected(least, criteria.correction)
    columns = {
        "p_value": p,
        "p_corrected": significance.corrected(p, criteria.correction),
        "least_p": least,
    }
    return rows.with_columns(pl.Series(*column, nan_to_null=True) for column in columns.items())
