"""Brings a database up to the record, at a cost that depends on what it lacks."""

from collections.abc import Iterable, Sequence

import duckdb
import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.warehouse import record, regressions, schema
from tilewright.warehouse.home import Home
from tilewright.warehouse.schema import Connection

_WITHDRAWN = "SELECT subject ->> 'load_id' FROM decided WHERE kind = 'withdrawn'"


def catch_up(home: Home, connection: Connection, *, spills: bool = False) -> None:
    """Load the files that the database lacks. The outcome depends on the record alone.

    A database in a file `spills` to the disk, and so is held to a limit of memory.
    """
    loaded = {name for (name,) in connection.execute("FROM record_files").fetchall()}
    recorded = set(record.list_files(home))
    if lost := loaded - recorded:
        log.warning(
            f"{home.record} lacks {len(lost):,} of the files that the database holds, "
            f"such as {min(lost)}. Restore them, or drop their rows with `tilewright rebuild`."
        )
    missing = sorted(recorded - loaded)
    start = _next_rowid(connection, "measurements")
    if spills:
        _limit_memory(connection)
    connection.execute("CREATE TEMP TABLE decided AS FROM decisions LIMIT 0")
    for table in ("policies", "suite_weights"):
        insert(connection, table, _read(home, table, missing))
    decisions = insert(connection, "decided", _read(home, "decisions", missing))
    connection.execute("INSERT INTO decisions FROM decided")

    # A withdrawal comes after its load, so that load is either stored or among the missing.
    withdrawn = [name for (name,) in connection.execute(_WITHDRAWN).fetchall()]
    _remove(connection, withdrawn)
    loads = _read(home, "measurements", missing)
    rows = insert(
        connection,
        "measurements",
        (one.remove(pl.col("load_id").is_in(withdrawn)) for one in loads),
    )
    connection.execute(f"CREATE TEMP VIEW added AS FROM measurements WHERE rowid >= {start}")
    if spills:
        _limit_memory(connection)
    if rows:
        summary = schema.step_sql("summarise_loads")
        connection.execute("CREATE OR REPLACE TEMP VIEW fresh AS FROM added")
        connection.execute(f"INSERT INTO load_summaries BY NAME {summary}")
        _summarise_instances(connection, "measurements", start)
    if rows or decisions:
        regressions.update_findings(connection)
    insert(connection, "record_files", [pl.DataFrame({"name": missing})])


def _read(home: Home, table: str, names: Sequence[str]) -> Iterable[pl.DataFrame]:
    return (record.read(home, name) for name in names if name.startswith(f"{table}/"))


def insert(connection: Connection, table: str, frames: Iterable[pl.DataFrame]) -> int:
    count = 0
    for batch in record.in_batches(frames):
        count += len(batch)
        for rows in batch.iter_slices(2 * record.BATCH_ROWS):
            connection.register("recorded", rows.rechunk())
            try:
                connection.execute(f"INSERT INTO {table} BY NAME FROM recorded")
            except duckdb.BinderException as error:
                cause = str(error).splitlines()[0]
                raise TilewrightError(
                    f"The record has columns that this release lacks ({cause}). Upgrade Tilewright."
                ) from error
            connection.unregister("recorded")
    return count


def _remove(connection: Connection, load_ids: Sequence[str]) -> None:
    """Take out those loads, and summarise their instances again from the rows that remain."""
    connection.execute("CREATE TEMP TABLE removed AS FROM measurements LIMIT 0")
    if not load_ids:
        return
    withdrawn = f"WHERE load_id IN ({_WITHDRAWN})"
    connection.execute(f"INSERT INTO removed FROM measurements {withdrawn}")
    connection.execute(f"DELETE FROM measurements {withdrawn}")
    connection.execute(f"DELETE FROM load_summaries {withdrawn}")
    key = "target, family, problem, config"
    connection.execute(f"CREATE TEMP TABLE affected AS SELECT DISTINCT {key} FROM removed")
    connection.execute(
        f"""
        DELETE FROM instance_summaries
        WHERE instance_key IN (SELECT instance_key({key}) FROM affected);
        CREATE TEMP TABLE remaining AS FROM measurements SEMI JOIN affected USING ({key})
        """
    )
    _summarise_instances(connection, "remaining", 0)


def _limit_memory(connection: Connection) -> None:
    """DuckDB marks deleted rows in memory that it cannot spill, at up to 8 bytes a row."""
    limit = 10**9 + 16 * _next_rowid(connection, "measurements")
    connection.execute(f"SET memory_limit = '{limit}B'")


def _next_rowid(connection: Connection, table: str) -> int:
    [(last,)] = connection.execute(f"SELECT max(rowid) FROM {table}").fetchall()
    return 0 if last is None else int(last) + 1


def _summarise_instances(connection: Connection, table: str, start: int) -> None:
    """In batches, since DuckDB cannot spill the lists of times."""
    for first in range(start, _next_rowid(connection, table), record.BATCH_ROWS):
        rows = f"FROM {table} WHERE rowid >= {first} AND rowid < {first + record.BATCH_ROWS}"
        connection.execute(f"CREATE OR REPLACE TEMP VIEW fresh AS {rows}")
        connection.execute(schema.step_sql("summarise_instances"))
        connection.execute(
            """
            DELETE FROM instance_summaries WHERE rowid IN (SELECT position FROM outdated);
            INSERT INTO instance_summaries BY NAME FROM merged
            """
        )
