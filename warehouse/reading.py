"""Read-only connections to the warehouse."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import polars as pl

from warehouse import record, schema, store
from warehouse.home import Home
from warehouse.schema import Connection
from workloads.errors import TilewrightError


@contextmanager
def reading(home: Home, unstored: Sequence[pl.DataFrame] = ()) -> Iterator[Connection]:
    """The warehouse as it is, or as it will be once the validated loads `unstored` are in it.

    With nothing stored the views are there, and empty. No folder is made.
    """
    # After an upgrade, a kill, or a restore of the record alone.
    is_behind = bool(record.files(home)) and not store.is_published(home)
    if is_behind and os.access(home.root, os.W_OK):
        store.refresh(home)
        is_behind = False
    # Nothing is ever fetched or spilled beside a reader's working folder.
    settings: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": ""}
    with store.explaining_damage(home):
        if is_behind:  # a read-only home, such as a backup, is answered from its record
            connection = duckdb.connect(config=settings)
            schema.migrate(connection)
            schema.create_views(connection)
            record.catch_up(home, connection)
        elif home.database.exists() and not unstored:
            connection = duckdb.connect(home.database.resolve(), read_only=True, config=settings)
        else:
            connection = duckdb.connect(config=settings)
            _overlay(connection, home, unstored)
        with connection:
            connection.execute("SET enable_progress_bar = false")
            yield connection


def _overlay(connection: Connection, home: Home, unstored: Sequence[pl.DataFrame]) -> None:
    schema.migrate(connection)
    connection.execute("ALTER TABLE measurements RENAME TO unstored")
    parts = "FROM unstored"
    if home.database.exists():
        quoted = str(home.database.resolve()).replace("'", "''")
        connection.execute(f"ATTACH '{quoted}' AS stored (READ_ONLY)")
        for table in set(record.TABLES) - {"measurements"}:
            connection.execute(f"INSERT INTO {table} FROM stored.{table}")
        parts += " UNION ALL FROM stored.measurements"
    connection.execute(f"CREATE VIEW measurements AS {parts}")
    for load in unstored:
        connection.register("fresh", store.new_rows(connection, load, record.new_id()))
        connection.execute("INSERT INTO unstored BY NAME FROM fresh")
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
