"""Opens DuckDB connections, and explains the errors of a damaged file or a full disk.

Starting a DuckDB instance costs several times as much as attaching a file to a running one, and a
run opens the warehouse dozens of times. So idle instances are kept, with no file attached.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import duckdb

from tilewright.core.errors import DamagedSnapshotError, TilewrightError
from tilewright.core.files import disk_full_error
from tilewright.warehouse import schema, snapshots
from tilewright.warehouse.home import Home
from tilewright.warehouse.schema import Connection

# What DuckDB raises for a damaged file or a full disk.
DISK_ERRORS = (
    duckdb.IOException,
    duckdb.SerializationException,
    duckdb.TransactionException,
    duckdb.FatalException,
)
_USE_STORED = "SET enable_progress_bar = false; USE stored"
# This fails once an instance has spilled to the disk, and that instance is then not reused.
_RESET = "DETACH stored; RESET memory_limit; RESET threads; SET temp_directory = ''"

_idle_instances: list[Connection] = []


@contextmanager
def attach(database: object, *, read_only: bool = False) -> Iterator[Connection]:
    """Yield a connection to a database file, or to a new database if it is ":memory:"."""
    try:
        instance = _idle_instances.pop()
    except IndexError:
        instance = _start_instance()
    is_reusable = False
    try:
        with instance.cursor() as connection:
            options = "(READ_ONLY)" if read_only else ""
            path = schema.sql_literal(database)
            connection.execute(f"ATTACH {path} AS stored {options}; {_USE_STORED}")
            yield connection
        with suppress(duckdb.Error):
            instance.execute(_RESET)
            is_reusable = True
    finally:
        if is_reusable:
            _idle_instances.append(instance)
        else:
            instance.close()


def connect_empty() -> Connection:
    """Return a connection to an empty warehouse. It is shared, so write only temporary tables."""
    connection = _empty_instance().cursor()
    connection.execute(_USE_STORED)
    return connection


@cache
def _empty_instance() -> Connection:
    instance = _start_instance()
    instance.execute(f"ATTACH ':memory:' AS stored; {_USE_STORED}")
    schema.create_tables(instance)
    schema.create_views(instance)
    return instance


# An instance loses its threads in a fork, and the child would then hang as it exits.
os.register_at_fork(before=_idle_instances.clear)
os.register_at_fork(before=_empty_instance.cache_clear)


def _start_instance() -> Connection:
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "temp_directory": "",  # a reader must not spill into its working folder
            "storage_compatibility_version": "v1.4.0",  # so that older clients can open the files
            "checkpoint_threshold": "1TB",  # a checkpoint may renumber the rows during a load
        }
    )


def is_corruption(error: BaseException) -> bool:
    """Return whether DuckDB found a block of a database that does not match its checksum."""
    return isinstance(error, duckdb.Error) and "Corrupt database file" in str(error)


@contextmanager
def explain_disk_errors(home: Home) -> Iterator[None]:
    """Turn `DISK_ERRORS` into errors that say how to recover, and discard a damaged database."""
    try:
        yield
    except duckdb.Error as error:
        if full := disk_full_error(error, home.database):
            raise full from error
        if is_corruption(error) and os.access(home.root, os.W_OK):
            snapshots.discard_all(home)
            raise DamagedSnapshotError(
                f"{home.database} was damaged. Try again: it will be built from the record."
            ) from error
        if not isinstance(error, DISK_ERRORS):
            raise
        raise TilewrightError(
            f"Cannot use the warehouse in {home.root}: {error}\n"
            "`tilewright rebuild` builds the database again from the record."
        ) from error
