"""The record: immutable Parquet files, a folder for each table. Databases are built from it."""

import datetime as dt
from pathlib import Path

import polars as pl

from warehouse.home import Home
from warehouse.schema import Connection
from workloads.errors import TilewrightError
from workloads.files import check_stamp, replacing

RECORD_VERSION = 1
TABLES = ("measurements", "policies", "suite_weights")


def now() -> dt.datetime:
    """UTC, as every stored time is."""
    return dt.datetime.now(dt.UTC).replace(tzinfo=None)


def new_id() -> str:
    """Names a file of the record. Writers hold the warehouse's lock, so no two are alike."""
    return f"{now():%Y%m%dT%H%M%S%f}"


def files(home: Home) -> list[Path]:
    return [path for table in TABLES for path in sorted((home.record / table).glob("*.parquet"))]


def append(home: Home, table: str, name: str, rows: pl.DataFrame) -> None:
    metadata = {"format": "tilewright-record", "format_version": str(RECORD_VERSION)}
    with replacing(home.record / table / f"{name}.parquet") as scratch, scratch.open("wb") as file:
        rows.write_parquet(file, metadata=metadata)


def catch_up(home: Home, connection: Connection) -> None:
    """Load the files that the database lacks, all or none."""
    connection.begin()
    connection.execute("CREATE TABLE IF NOT EXISTS record_files (name VARCHAR NOT NULL)")
    loaded = {name for (name,) in connection.execute("FROM record_files").fetchall()}
    for path in files(home):
        if (name := f"{path.parent.name}/{path.name}") not in loaded:
            connection.register("recorded", _read(path))
            connection.execute(f"INSERT INTO {path.parent.name} BY NAME FROM recorded")
            connection.execute("INSERT INTO record_files VALUES (?)", [name])
            connection.unregister("recorded")
    connection.commit()


def _read(path: Path) -> pl.DataFrame:
    # Through a file object, or a folder named like `runs[1]` would be taken for a pattern.
    try:
        with path.open("rb") as file:
            metadata = pl.read_parquet_metadata(file)
            version = int(metadata.get("format_version", 0))
            check_stamp({**metadata, "format_version": version}, "record", RECORD_VERSION, path)
            file.seek(0)
            return pl.read_parquet(file)
    except pl.exceptions.PolarsError as error:
        raise TilewrightError(
            f"{path} is damaged ({error}). Restore it from a backup, or move it out of "
            f"{path.parent} to go on without its rows."
        ) from error
