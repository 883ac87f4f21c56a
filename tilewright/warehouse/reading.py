"""Opens the warehouse read-only, and runs users' queries.

The loader needs Polars and NumPy, so it is imported only when the snapshot is out of date.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

import duckdb

from tilewright.core.errors import TilewrightError
from tilewright.core.files import file_lock
from tilewright.core.log import log
from tilewright.warehouse import record, schema, snapshots
from tilewright.warehouse.connections import (
    DISK_ERRORS,
    attach,
    connect_empty,
    explain_disk_errors,
    is_corruption,
)
from tilewright.warehouse.home import Home
from tilewright.warehouse.schema import Connection

if TYPE_CHECKING:
    import polars as pl

_OPEN_ATTEMPTS = 5


@contextmanager
def connect_readonly(home: Home) -> Iterator[Connection]:
    """Yield a connection to the warehouse, after publishing whatever the snapshot lacks.

    If nothing is stored, the views exist and are empty, and no folder is created.
    """
    with explain_disk_errors(home), ExitStack() as stack:
        yield _connect(home, stack)


def _connect(home: Home, stack: ExitStack) -> Connection:
    if not snapshots.is_up_to_date(home):
        # This follows an upgrade, a kill, or a restore of the record alone.
        if _is_empty(home):
            return stack.enter_context(connect_empty())
        if not os.access(home.root, os.W_OK):  # such as a backup
            from tilewright.warehouse import loader

            return stack.enter_context(loader.load_in_memory(home))
        _publish_unless_busy(home)
    if connection := _attach_snapshot(home, stack):
        return connection
    with file_lock(home.lock("warehouse")):
        return stack.enter_context(connect_under_lock(home))


@contextmanager
def connect_under_lock(home: Home) -> Iterator[Connection]:
    """Yield a connection that sees the whole record. The caller holds the warehouse's lock."""
    with ExitStack() as stack:
        if not snapshots.is_up_to_date(home):
            if _is_empty(home):
                yield stack.enter_context(connect_empty())
                return
            _publish(home)
        for _ in range(_OPEN_ATTEMPTS):
            if connection := _attach_snapshot(home, stack):
                yield connection
                return
            _publish(home)  # whoever has locked that file can keep it
    raise TilewrightError(
        f"Something keeps opening {home.database} for writing. Open it read-only."
    )


def _is_empty(home: Home) -> bool:
    return not (record.list_files(home) or snapshots.published_info(home))


def _attach_snapshot(home: Home, stack: ExitStack) -> Connection | None:
    """Return None if root has the snapshot open for writing, which no file mode prevents."""
    try:
        return stack.enter_context(attach(home.database.resolve(), read_only=True))
    except duckdb.IOException as error:
        if "Could not set lock" not in str(error):
            raise
        return None


def _publish_unless_busy(home: Home) -> None:
    """Publish a snapshot. If a writer is busy or the disk fails, make do with a usable old one."""

    def stop_waiting_if_readable() -> None:
        if snapshots.published_info(home):
            raise BlockingIOError

    try:
        with suppress(BlockingIOError), file_lock(home.lock("warehouse"), stop_waiting_if_readable):
            if not snapshots.is_up_to_date(home):
                _publish(home)
    except (OSError, *DISK_ERRORS) as error:
        if not snapshots.published_info(home):
            raise
        log.warning(f"the newest rows of the record are left out, until this is mended: {error}")


def _publish(home: Home) -> None:
    from tilewright.warehouse import loader

    loader.publish(home)


def run_query(connection: Connection, query: str) -> tuple[list[str], list[tuple[object, ...]]]:
    """Return the column names and the rows of a user's query, which may only read."""
    with _checked_query(connection, query):
        cursor = connection.execute(query)
        return [column[0] for column in cursor.description], cursor.fetchall()


def run_query_as_frame(connection: Connection, query: str, *parameters: object) -> "pl.DataFrame":
    """Return the result of a user's query, which may only read, as a Polars frame."""
    with _checked_query(connection, query):
        return schema.fetch_frame(connection, query, *parameters)


@contextmanager
def _checked_query(connection: Connection, query: str) -> Iterator[None]:
    """Refuse anything but one read-only statement, and raise DuckDB's errors as the user's."""
    try:
        statements = connection.extract_statements(query)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise TilewrightError("The warehouse is read-only. Give one SELECT, DESCRIBE or SHOW.")
        yield
    except duckdb.Error as error:
        if is_corruption(error):
            raise
        raise TilewrightError(str(error)) from error
