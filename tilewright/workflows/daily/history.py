"""Reads from the warehouse what the sampler needs to know of earlier timings."""

from collections.abc import Iterator, Mapping

import polars as pl

from tilewright.sampling.daily.history import TimingHistory, Trial
from tilewright.warehouse import queries
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly


def stored_history(home: Home, target: str, versions: Mapping[str, str]) -> TimingHistory:
    """Return the trials at these versions. Only those that are asked for become Python objects."""
    with connect_readonly(home) as connection:
        rows = queries.last_timed(connection, target, versions)
    rows = rows.with_columns(day=pl.col("date").to_physical()).select(Trial._fields).sort("problem")
    runs = rows.group_by("problem", maintain_order=True).len()
    counts = dict(runs.iter_rows())
    starts = dict(zip(runs["problem"], runs["len"].cum_sum() - runs["len"], strict=True))

    def trials(part: pl.DataFrame) -> Iterator[Trial]:
        return map(Trial._make, part.iter_rows())

    failing = rows.filter("failed", pl.col("config") != "{}").select("family", "config")
    return TimingHistory(
        counts,
        lambda problem: trials(rows.slice(starts[problem], counts[problem])),
        trials(rows.join(failing, ["family", "config"], "semi")),
    )
