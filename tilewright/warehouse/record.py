"""Reads and appends to the record: immutable Parquet files, in one folder for each table.

Every database is built from the record. Readers only list its files, so Polars is imported late.
"""

import datetime as dt
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write, check_format_header
from tilewright.warehouse.home import Home

if TYPE_CHECKING:
    import polars as pl

RECORD_VERSION = 1
TABLES = ("measurements", "policies", "suite_weights", "decisions")
# Two of DuckDB's row groups: enough rows to hide a statement's fixed cost, in little memory.
BATCH_ROWS = 245_760


def utc_now() -> dt.datetime:
    """Return the time in UTC, without a time zone, as all times are stored."""
    return dt.datetime.now(dt.UTC).replace(tzinfo=None)


def timestamp_id(moment: dt.datetime) -> str:
    """Return the id of a file or a load. It is unique because writers hold the warehouse's lock."""
    return f"{moment:%Y%m%dT%H%M%S%f}"


def list_files(home: Home) -> list[str]:
    """Return names such as `policies/ID.parquet`. Every command calls this, so it opens no file."""
    names = []
    for table in TABLES:
        with suppress(FileNotFoundError), os.scandir(home.record / table) as entries:
            names += [
                f"{table}/{entry.name}"
                for entry in entries
                if entry.name.endswith(".parquet") and not entry.name.startswith(".")
            ]
    return names


def append(home: Home, table: str, rows: "pl.DataFrame") -> None:
    """Add the rows to a table as one new file."""
    metadata = {"format": "tilewright-record", "format_version": str(RECORD_VERSION)}
    path = home.record / table / f"{timestamp_id(utc_now())}.parquet"
    # Write to memory first, because Polars garbles a disk's errors.
    rows.write_parquet(data := io.BytesIO(), metadata=metadata)
    with atomic_write(path) as scratch:
        scratch.write_bytes(data.getbuffer())


def read(home: Home, name: str) -> "pl.DataFrame":
    """Return the rows of a file that `list_files` names."""
    import polars as pl

    path = home.record / name
    # Given a path, Polars would take a folder named like `runs[1]` for a pattern.
    try:
        with path.open("rb") as file:
            metadata = pl.read_parquet_metadata(file)
            header = {**metadata, "format_version": int(metadata.get("format_version", 0))}
            check_format_header(header, "record", RECORD_VERSION, path)
            file.seek(0)
            return pl.read_parquet(file)
    except pl.exceptions.PolarsError as error:
        raise TilewrightError(
            f"{path} is damaged ({error}). Restore it from a backup, or move it out of "
            f"{path.parent} to go on without its rows."
        ) from error


def in_batches(frames: "Iterable[pl.DataFrame]") -> "Iterator[pl.DataFrame]":
    """Concatenate small frames until each batch has `BATCH_ROWS` rows. No frame is split."""
    import polars as pl

    batch, count = [], 0
    for frame in frames:
        batch.append(frame)
        if (count := count + len(frame)) >= BATCH_ROWS:
            yield pl.concat(batch, how="diagonal_relaxed")
            batch, count = [], 0
    if count:
        yield pl.concat(batch, how="diagonal_relaxed")
