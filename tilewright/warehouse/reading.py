"""Read-only connections to the warehouse."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import duckdb
import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import file_lock
from tilewright.core.log import log
from tilewright.warehouse import deduplicate, publishing, record, schema, updating
from tilewright.warehouse.home import Home
from tilewright.warehouse.schema import Connection

_ATTEMPTS = 5
_OVERLAYS = {
    "measurements": "FROM stored.measurements UNION ALL FROM fresh",
    "load_summaries": "FROM stored.load_summaries UNION ALL BY NAME FROM counted",
    "instance_summaries": """
        SELECT rowid, * FROM stored.instance_summaries
        WHERE rowid NOT IN (SELECT position FROM outdated)
        UNION ALL BY NAME SELECT -1 - rowid AS rowid, * FROM merged
    """,
}


@contextmanager
def connect_readonly(home: Home, unstored: Sequence[pl.DataFrame] = ()) -> Iterator[Connection]:
    """The warehouse as it is, or as it will be once the validated loads `unstored` are in it.

    With nothing stored the views are there, and empty. No folder is made.
    """
    with publishing.explaining_damage(home), _open(home) as connection:
        if unstored:
            _overlay(connection, unstored)
        yield connection


def _open(home: Home) -> Connection:
    if not publishing.is_published(home):
        # After an upgrade, a kill, or a restore of the record alone.
        if _is_empty(home) or not os.access(home.root, os.W_OK):
            return _in_memory(home)  # a read-only home, such as a backup, answers from its record
        _catch_up(home)
    if connection := _snapshot(home):
        return connection
    with file_lock(home.lock("warehouse")):
        return connect_under_lock(home)


def _is_empty(home: Home) -> bool:
    return not (record.list_files(home) or publishing.is_readable(home))


def _catch_up(home: Home) -> None:
    def leave_it_to_the_writer() -> None:
        if publishing.is_readable(home):
            raise BlockingIOError

    try:
        with suppress(BlockingIOError), file_lock(home.lock("warehouse"), leave_it_to_the_writer):
            if not publishing.is_published(home):
                publishing.publish(home)
    except (OSError, *publishing.DISK_ERRORS) as error:
        if not publishing.is_readable(home):
            raise
        log.warning(f"the newest rows of the record are left out, until this is mended: {error}")


def connect_under_lock(home: Home) -> Connection:
    """All that the record holds. The caller holds the warehouse's lock."""
    if not publishing.is_published(home):
        if _is_empty(home):
            return _in_memory(home)
        publishing.publish(home)
    for _ in range(_ATTEMPTS):
        if connection := _snapshot(home):
            return connection
        publishing.publish(home)  # whoever has locked that file can keep it
    raise TilewrightError(
        f"Something keeps opening {home.database} for writing. Open it read-only."
    )


def _attached(database: object, options: str = "") -> Connection:
    """With the warehouse as `stored`, beside an empty database of the connection's own."""
    # Nothing is ever fetched, or spilled beside a reader's working folder.
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": ""}
    )
    connection.execute("SET enable_progress_bar = false")
    connection.execute(f"ATTACH {schema.sql_literal(database)} AS stored {options}; USE stored")
    return connection


def _snapshot(home: Home) -> Connection | None:
    """None if root has opened it for writing, which no file mode prevents."""
    try:
        return _attached(home.database.resolve(), "(READ_ONLY)")
    except duckdb.IOException as error:
        if "Could not set lock" not in str(error):
            raise
        return None


def _in_memory(home: Home) -> Connection:
    connection = _attached(":memory:")
    schema.create_tables(connection)
    schema.create_views(connection)
    if record.list_files(home):
        schema.comment_on_columns(connection)
        updating.catch_up(home, connection)
    return connection


def _overlay(connection: Connection, unstored: Sequence[pl.DataFrame]) -> None:
    """Put a view before each stored table, which adds what the loads would."""
    connection.execute("DROP VIEW IF EXISTS temp.fresh")  # left by catching up in memory
    connection.execute("CREATE TEMP TABLE fresh AS FROM measurements LIMIT 0")
    updating.insert(connection, "fresh", deduplicate.new_rows(connection, unstored))
    connection.execute(f"CREATE TEMP TABLE counted AS {schema.step_sql('summarise_loads')}")
    connection.execute(schema.step_sql("summarise_instances"))
    tables = "SELECT table_name FROM duckdb_tables() WHERE database_name = 'stored'"
    connection.execute("USE memory")
    for (table,) in connection.execute(tables).fetchall():
        connection.execute(f"CREATE VIEW {table} AS {_OVERLAYS.get(table, f'FROM stored.{table}')}")
    schema.create_views(connection)


def run_query(connection: Connection, query: str) -> tuple[list[str], list[tuple[object, ...]]]:
    """The column names and rows of a user's query, which may only read."""
    try:
        statements = connection.extract_statements(query)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise TilewrightError("The warehouse is read-only. Give one SELECT, DESCRIBE or SHOW.")
        cursor = connection.execute(query)
        return [column[0] for column in cursor.description], cursor.fetchall()
    except duckdb.Error as error:
        raise TilewrightError(str(error)) from error
