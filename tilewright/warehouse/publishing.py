"""Makes the next snapshot from the record."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.warehouse import record, schema, snapshots, updating
from tilewright.warehouse.home import Home

# How a damaged file or a full disk shows.
DISK_ERRORS = (
    duckdb.IOException,
    duckdb.SerializationException,
    duckdb.TransactionException,
    duckdb.FatalException,
)
_LOADER: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "storage_compatibility_version": "v1.4.0",  # so that older clients open it
    "checkpoint_threshold": "1TB",  # a checkpoint may number the rows anew: one, at the end
    "threads": min(4, os.cpu_count() or 1),  # each needs its share of the memory limit
}


def is_readable(home: Home) -> bool:
    """Whether the snapshot is intact, with this release's tables and views."""
    return _holds(home) is not None


def is_published(home: Home) -> bool:
    """Whether it also has every file of the record."""
    holds = _holds(home)
    return holds is not None and holds.record_files == len(record.list_files(home))


def _holds(home: Home) -> snapshots.SnapshotInfo | None:
    found = snapshots.read_info(home.database.resolve())
    return found if found and found.views == schema.views_fingerprint() else None


def publish(home: Home, *, from_scratch: bool = False) -> None:
    """The caller holds the warehouse's lock."""
    with _draft(home) as draft:
        start = None if from_scratch else snapshots.start_draft(home, draft)
        if not (start or from_scratch) and home.database.is_symlink():
            log.info("Building the warehouse again from its record.")
        with duckdb.connect(draft, config=_LOADER) as connection:
            connection.execute("SET enable_progress_bar = false")
            if not start:
                schema.create_tables(connection)
            if not start or start.views != schema.views_fingerprint():
                schema.create_views(connection)
                schema.comment_on_columns(connection)
            updating.catch_up(home, connection, spills=True)
            [(rows,)] = connection.execute("SELECT count(*) FROM measurements").fetchall()
            connection.execute("CHECKPOINT")
        holds = snapshots.SnapshotInfo(
            schema.version(),
            schema.tables_fingerprint(),
            schema.views_fingerprint(),
            len(record.list_files(home)),
            rows,
            snapshots.checksum(draft),
        )
        snapshots.publish_draft(home, draft, holds, keep_spares=start is not None)


@contextmanager
def _draft(home: Home) -> Iterator[Path]:
    """A place for a database that is of no use unless it is finished."""
    folder = home.work / "draft"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    # What killed writers left, and the database that the first schema's loader kept.
    for unused in (*home.record.glob("*/.*.part"), *home.work.glob("loader.duckdb*")):
        unused.unlink()
    try:
        yield folder / "draft.duckdb"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def explaining_damage(home: Home) -> Iterator[None]:
    """Databases are only copies of the record, so whatever harmed one, the cure is alike."""
    try:
        yield
    except DISK_ERRORS as error:
        raise TilewrightError(
            f"Cannot use the warehouse in {home.root}: {error}\n"
            "If the disk is full, make room. If a file is damaged, `tilewright rebuild` builds the "
            "database again from the record."
        ) from error
