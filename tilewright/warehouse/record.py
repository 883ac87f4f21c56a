"""The record: immutable Parquet files, a folder for each table. Databases are built from it."""

import datetime as dt
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write, check_format_header
from tilewright.warehouse.home import Home

RECORD_VERSION = 1
TABLES = ("measurements", "policies", "suite_weights", "decisions")
BATCH_ROWS = (
    245_760  # two of DuckDB's row groups: enough to hide a statement's cost, in little memory
)


def utc_now() -> dt.datetime:
    """UTC, as every stored time is."""
    return dt.datetime.now(dt.UTC).replace(tzinfo=None)


def timestamp_id(moment: dt.datetime) -> str:
    """Names a file or a load. Writers hold the warehouse's lock, so no two are alike."""
    return f"{moment:%Y%m%dT%H%M%S%f}"


def list_files(home: Home) -> list[str]:
    """Names like `policies/ID.parquet`. Every command asks, so no file is looked at."""
    names = []
    for table in TABLES:
        with suppress(FileNotFoundError), os.scandir(home.record / table) as entries:
            names += [
                f"{table}/{entry.name}"
                for entry in entries
                if entry.name.endswith(".parquet") and not entry.name.startswith(".")
            ]
    return names


def append(home: Home, table: str, rows: pl.DataFrame) -> None:
    metadata = {"format": "tilewright-record", "format_version": str(RECORD_VERSION)}
    path = home.record / table / f"{timestamp_id(utc_now())}.parquet"
    rows.write_parquet(data := io.BytesIO(), metadata=metadata)  # Polars garbles a disk's errors
    with atomic_write(path) as scratch:
        scratch.write_bytes(data.getbuffer())


def read(home: Home, name: str) -> pl.DataFrame:
    path = home.record / name
    # Through a file object, or a folder named like `runs[1]` would be taken for a pattern.
    try:
        with path.open("rb") as file:
            metadata = pl.read_parquet_metadata(file)
            version = int(metadata.get("format_version", 0))
            check_format_header(
                {**metadata, "format_version": version}, "record", RECORD_VERSION, path
            )
            file.seek(0)
            return pl.read_parquet(file)
    except pl.exceptions.PolarsError as error:
        raise TilewrightError(
            f"{path} is damaged ({error}). Restore it from a backup, or move it out of "
            f"{path.parent} to go on without its rows."
        ) from error


def in_batches(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The same rows, with small frames joined until they have `BATCH_ROWS`. None is split."""
    batch, count = [], 0
    for frame in frames:
        batch.append(frame)
        if (count := count + len(frame)) >= BATCH_ROWS:
            yield pl.concat(batch, how="diagonal_relaxed")
            batch, count = [], 0
    if count:
        yield pl.concat(batch, how="diagonal_relaxed")
