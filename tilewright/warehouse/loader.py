"""Loads the record into a DuckDB database, and publishes that as the next snapshot.

Only the files that the database lacks are loaded, so the cost does not grow with the history. The
result depends on the record alone, not on the order or the batches in which it was loaded.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import remove_abandoned_parts
from tilewright.core.log import log
from tilewright.warehouse import record, schema, snapshots
from tilewright.warehouse.connections import attach, is_corruption
from tilewright.warehouse.home import Home
from tilewright.warehouse.regressions.update import update_findings
from tilewright.warehouse.schema import Connection

_THREADS = min(4, os.cpu_count() or 1)  # few, since each needs its share of the memory limit


def publish(home: Home, *, from_scratch: bool = False) -> None:
    """Publish a snapshot of the whole record. The caller holds the warehouse's lock."""
    remove_abandoned_parts(home.partial_files())
    try:
        _publish(home, from_scratch)
    except duckdb.Error as error:
        if from_scratch or not is_corruption(error):
            raise
        log.info("The database is damaged. Building it again from the record.")
        _publish(home, from_scratch=True)
    record.add_missing_checksums(home)


def _publish(home: Home, from_scratch: bool) -> None:
    fingerprints = schema.tables_fingerprint(), schema.views_fingerprint()
    with _draft_path(home) as draft:
        base = None if from_scratch else snapshots.start_draft(home, draft)
        if not base:
            if not from_scratch and home.database.is_symlink():
                log.info("Building the warehouse again from its record.")
            draft.write_bytes(_empty_database(*fingerprints))
        with attach(draft) as connection:
            spill_folder = schema.sql_literal(f"{draft}.tmp")
            connection.execute(f"SET threads = {_THREADS}; SET temp_directory = {spill_folder}")
            if base and base.views != schema.views_fingerprint():
                schema.create_views(connection)
                schema.comment_on_columns(connection)
            _load_missing_files(home, connection, can_spill=True)
            [(rows,)] = connection.execute("SELECT count(*) FROM measurements").fetchall()
            connection.execute("CHECKPOINT")
        file_count, checksum = len(record.list_files(home)), snapshots.checksum(draft)
        info = snapshots.SnapshotInfo(schema.version(), *fingerprints, file_count, rows, checksum)
        snapshots.publish_draft(home, draft, info, keep_spares=base is not None)


@contextmanager
def load_in_memory(home: Home) -> Iterator[Connection]:
    """Yield a database in memory that holds the whole record, for a home that is read-only."""
    with attach(":memory:") as connection:
        _create_schema(connection)
        _load_missing_files(home, connection, can_spill=False)
        yield connection


def _create_schema(connection: Connection) -> None:
    schema.create_tables(connection)
    schema.create_views(connection)
    schema.comment_on_columns(connection)


@cache
def _empty_database(*fingerprints: str) -> bytes:
    """Return a database file with no rows. Creating it costs more than a small load does."""
    with tempfile.TemporaryDirectory() as folder:
        with attach(path := Path(folder, "empty.duckdb")) as connection:
            _create_schema(connection)
            connection.execute("CHECKPOINT")
        return path.read_bytes()


@contextmanager
def _draft_path(home: Home) -> Iterator[Path]:
    """Yield the path for an unpublished database, in a folder that is removed afterwards."""
    folder = home.work / "draft"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    try:
        yield folder / "draft.duckdb"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _load_missing_files(home: Home, connection: Connection, *, can_spill: bool) -> None:
    """Load the record's files that the database lacks, and update the derived tables.

    Memory is limited only if the database can spill to the disk.
    """
    loaded = {name for (name,) in connection.execute("FROM record_files").fetchall()}
    recorded = set(record.list_files(home))
    if lost := loaded - recorded:
        log.warning(
            f"{home.record} lacks {len(lost):,} of the files that the database holds, "
            f"such as {min(lost)}. Restore them, or drop their rows with `tilewright rebuild`."
        )
    missing = sorted(recorded - loaded)

    def read_missing(table: str) -> Iterator[pl.DataFrame]:
        return (record.read(home, name) for name in missing if name.startswith(f"{table}/"))

    start = _next_rowid(connection, "measurements")
    if can_spill:
        _limit_memory(connection, start)
    decisions = list(read_missing("decisions"))
    _insert(connection, "decisions", decisions)
    for table in ("policies", "suite_weights"):
        _insert(connection, table, read_missing(table))

    # A withdrawal comes after its load, so that load is either stored or among the missing files.
    withdrawn = [
        json.loads(subject)["load_id"]
        for rows in decisions
        for subject in rows.filter(kind="withdrawn")["subject"]
    ]
    changed_tables, loads = [], read_missing("measurements")
    if withdrawn:
        _remove_loads(connection, withdrawn)
        changed_tables.append("removed")
        loads = (rows.remove(pl.col("load_id").is_in(withdrawn)) for rows in loads)
    if added := _insert(connection, "measurements", loads):
        if can_spill:
            _limit_memory(connection, start + added)
        connection.execute(f"CREATE TEMP VIEW added AS FROM measurements WHERE rowid >= {start}")
        connection.execute(schema.step_sql("summarise_loads"))
        _summarise_instances(connection, "measurements", start)
        changed_tables.append("added")
    if changed_tables:
        update_findings(connection, changed_tables)
    _insert(connection, "record_files", [pl.DataFrame({"name": missing})])


def _insert(connection: Connection, table: str, frames: Iterable[pl.DataFrame]) -> int:
    """Insert the frames by column name, and return how many rows they have."""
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


def _remove_loads(connection: Connection, load_ids: Sequence[str]) -> None:
    """Move the loads' rows to the table `removed`, and summarise their instances without them."""
    is_withdrawn = f"load_id IN ({', '.join(map(schema.sql_literal, load_ids))})"
    key = "target, family, problem, config"
    connection.execute(
        f"""
        CREATE TEMP TABLE removed AS FROM measurements WHERE {is_withdrawn};
        DELETE FROM measurements WHERE {is_withdrawn};
        DELETE FROM load_summaries WHERE {is_withdrawn};
        CREATE TEMP TABLE affected AS SELECT DISTINCT {key} FROM removed;
        DELETE FROM instance_summaries
        WHERE instance_key IN (SELECT instance_key({key}) FROM affected);
        CREATE TEMP TABLE remaining AS FROM measurements SEMI JOIN affected USING ({key})
        """
    )
    _summarise_instances(connection, "remaining", 0)


def _summarise_instances(connection: Connection, table: str, start: int) -> None:
    """Merge a table's rows, from the rowid `start` on, into `instance_summaries`.

    This goes in batches, since DuckDB cannot spill the lists of times.
    """
    for first in range(start, _next_rowid(connection, table), record.BATCH_ROWS):
        rows = f"FROM {table} WHERE rowid >= {first} AND rowid < {first + record.BATCH_ROWS}"
        connection.execute(f"CREATE OR REPLACE TEMP VIEW batch AS {rows}")
        connection.execute(schema.step_sql("summarise_instances"))


def _limit_memory(connection: Connection, rows: int) -> None:
    """Allow 1 GB and a little per row: DuckDB cannot spill its deletion marks, of 8 bytes a row."""
    connection.execute(f"SET memory_limit = '{10**9 + 16 * rows}B'")


def _next_rowid(connection: Connection, table: str) -> int:
    [(last,)] = connection.execute(f"SELECT max(rowid) FROM {table}").fetchall()
    return 0 if last is None else int(last) + 1
