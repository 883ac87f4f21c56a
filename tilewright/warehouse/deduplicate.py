"""Finds the rows of loads that are not stored yet, so that nothing is stored twice."""

import datetime as dt
from collections.abc import Iterable, Iterator

import polars as pl

from tilewright.warehouse import record, schema
from tilewright.warehouse.schema import Connection

_IDENTIFYING = (
    "load_id", "line", "target", "date", "date_assumed", "measured_at", "version", "host",
    "family", "problem", "config", "status", "time_us", "raw",
)  # fmt: skip


def new_rows(connection: Connection, loads: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Batches of whole loads, as the record has them, less what is stored or came before."""
    connection.execute("CREATE OR REPLACE TEMP TABLE taken (row_id UUID)")
    for batch in record.in_batches(_named(loads)):
        dates = batch.filter(~pl.col("date_assumed"))["date"].drop_nulls()
        bounds = {"first": dates.min(), "last": dates.max(), "has_undated": len(dates) < len(batch)}
        connection.register("incoming", batch.select(_IDENTIFYING).with_row_index("position"))
        found = connection.sql(schema.step_sql("find_new_rows"), params=bounds).pl()
        connection.register("incoming", found)
        connection.execute("INSERT INTO taken SELECT row_id FROM incoming")
        connection.unregister("incoming")
        if len(found):
            rows = batch if len(found) == len(batch) else batch[found["position"]]
            yield rows.with_columns(found["row_id"])


def _named(loads: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    moment = dt.datetime.min
    for load in loads:
        moment = max(
            record.utc_now(), moment + dt.timedelta(microseconds=1)
        )  # a clock may be coarse
        yield load.with_columns(load_id=pl.lit(record.timestamp_id(moment)), loaded_at=moment)


def count_rows(batches: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """What the `loads` view says of these rows, once they are stored."""
    keys = {"load_id": pl.String, "loaded_at": pl.Datetime, "source": pl.String}
    keys |= {"target": pl.String, "date": pl.Date}
    is_valid, is_timed = pl.col("quarantine_reason").is_null(), pl.col("status") == "ok"
    kinds = {
        "timings": is_valid & is_timed,
        "failures": is_valid & ~is_timed,
        "quarantined": ~is_valid,
    }
    counts = [pl.DataFrame(schema=keys | dict.fromkeys(kinds, pl.Int64))]
    counts += [
        rows.group_by(*keys).agg(**{name: kind.sum() for name, kind in kinds.items()})
        for rows in batches
    ]
    return pl.concat(counts, how="vertical_relaxed").sort("load_id", "target", "date")
