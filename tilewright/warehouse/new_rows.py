"""Gives the rows of validated loads their ids, and leaves out those that are stored already."""

import datetime as dt
from collections.abc import Iterable, Iterator
from typing import Any

import polars as pl

from tilewright.core.instances import parse_config
from tilewright.core.log import log
from tilewright.core.ops import parse_problem
from tilewright.core.ops.named import NamedProblem
from tilewright.core.targets import LATER_MODELS
from tilewright.formats.cells import map_distinct_rows
from tilewright.formats.results import problem_columns
from tilewright.warehouse import queries, record, schema
from tilewright.warehouse.schema import Connection

# The columns that sql/steps/find_new_rows.sql reads.
_IDENTIFYING_COLUMNS = (
    "load_id", "line", "target", "date", "date_assumed", "measured_at", "version", "host",
    "family", "problem", "config", "status", "time_us", "raw", "branch",
)  # fmt: skip


def new_rows(connection: Connection, loads: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the loads in batches for the record, without rows that are stored or came earlier."""
    connection.execute("CREATE OR REPLACE TEMP TABLE earlier_batches (row_id UUID)")
    orders = queries.dim_orders(connection)
    for batch in record.in_batches(_with_load_ids(loads)):
        rows = _without_rows_of_shared_targets(connection, _in_stored_order(batch, orders))
        new = _find_new_rows(connection, rows, only_shared=False)
        connection.register("incoming", new)
        connection.execute("INSERT INTO earlier_batches SELECT row_id FROM incoming")
        connection.unregister("incoming")
        if len(new):
            rows = rows if len(new) == len(rows) else rows[new["position"]]
            yield rows.with_columns(new["row_id"], schema_version=schema.version())


def _with_load_ids(loads: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    moment = dt.datetime.min
    for load in loads:
        moment = max(record.utc_now(), moment + dt.timedelta(microseconds=1))  # for a coarse clock
        yield load.with_columns(load_id=pl.lit(record.timestamp_id(moment)), loaded_at=moment)


def _find_new_rows(connection: Connection, rows: pl.DataFrame, only_shared: bool) -> pl.DataFrame:
    """Return the `position` and `row_id` of each row that is not stored."""
    dates = rows.filter(~pl.col("date_assumed"))["date"].drop_nulls()
    bounds = {"first": dates.min(), "last": dates.max(), "has_undated": len(dates) < len(rows)}
    incoming = rows if "branch" in rows else rows.with_columns(branch=pl.lit(None, pl.String))
    connection.register("incoming", incoming[_IDENTIFYING_COLUMNS].with_row_index("position"))
    parameters = {**bounds, "only_shared": only_shared}
    new: pl.DataFrame = connection.sql(schema.step_sql("find_new_rows"), params=parameters).pl()
    return new


def _in_stored_order(rows: pl.DataFrame, orders: queries.DimOrders) -> pl.DataFrame:
    """Put each named problem's sizes in the order that its op has. A new op joins `orders`."""
    if "dims" not in rows or rows["dims"].is_null().all():
        return rows
    _warn_of_sizes_read_as_axes(rows, orders)

    def reorder(row: dict[str, Any]) -> dict[str, object]:
        problem = row["problem"] and parse_problem(row["problem"])
        if not isinstance(problem, NamedProblem):
            return row
        order = orders.setdefault((problem.op, frozenset(problem.dims)), problem.variant.dims)
        return problem_columns(problem.in_order(order))

    columns = dict.fromkeys(("problem", "dims"), pl.String)
    return rows.with_columns(map_distinct_rows(rows[["problem"]], reorder, columns).drop("fault"))


def _warn_of_sizes_read_as_axes(rows: pl.DataFrame, orders: queries.DimOrders) -> None:
    """Warn if `--dims` seems to have left out a size that the op's stored problems have."""
    named = rows.drop_nulls(["dims", "config"]).unique(["source", "op"], maintain_order=True)
    for source, op, config in named["source", "op", "config"].iter_rows():
        sizes = {name for stored_op, dims in orders if stored_op == op for name in dims}
        if names := sorted(sizes.intersection(parse_config(config).axes)):
            log.warning(
                f"{source}: {names[0]} is tuned here, but is a size of the other problems of {op}. "
                "If it belongs in --dims, withdraw this file and import it again."
            )


def _without_rows_of_shared_targets(connection: Connection, rows: pl.DataFrame) -> pl.DataFrame:
    """Leave out the rows of a model such as the H200 that an older release stored under h100.

    That release did not always keep the model's name, so only their ids can show them.
    """
    is_later_model = pl.col("target").is_in(list(LATER_MODELS))
    if rows.filter(is_later_model).is_empty():
        return rows
    for shared in queries.shared_targets(connection):
        is_alike = (pl.col("arch") == shared.arch) & (pl.col("cu_count") == shared.cu_count)
        if not rows.filter(was_shared := (is_later_model & is_alike).fill_null(False)).is_empty():
            target = pl.when(was_shared).then(pl.lit(shared.name)).otherwise("target")
            new = _find_new_rows(connection, rows.with_columns(target=target), only_shared=True)
            rows = rows.filter(
                ~was_shared | pl.int_range(pl.len()).is_in(new["position"].implode())
            )
    return rows
