"""Reads and appends to the record: immutable Parquet files, in one folder for each table.

Every database is built from the record. Beside each file is its checksum, in the format of
`sha256sum`. Readers only list the files, so Polars is imported late.
"""

import datetime as dt
import hashlib
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write, atomic_write_text, check_format_header
from tilewright.warehouse.home import Home

if TYPE_CHECKING:
    import polars as pl

RECORD_VERSION = 1
TABLES = ("measurements", "policies", "suite_weights", "decisions")
# Two of DuckDB's row groups: enough rows to hide a statement's fixed cost, in little memory.
BATCH_ROWS = 245_760

_CHECKSUM_SUFFIX = ".sha256"


def utc_now() -> dt.datetime:
    """Return the time in UTC, without a time zone, as all times are stored."""
    return dt.datetime.now(dt.UTC).replace(tzinfo=None)


def timestamp_id(moment: dt.datetime) -> str:
    """Return the id of a file or a load. It is unique because writers hold the warehouse's lock."""
    return f"{moment:%Y%m%dT%H%M%S%f}"


def list_files(home: Home, suffix: str = ".parquet") -> list[str]:
    """Return names such as `policies/ID.parquet`. Every command calls this, so it opens no file."""
    names = []
    for table in TABLES:
        with suppress(FileNotFoundError), os.scandir(home.record / table) as entries:
            names += [
                f"{table}/{entry.name}"
                for entry in entries
                if entry.name.endswith(suffix) and not entry.name.startswith(".")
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
    with suppress(OSError):  # the rows are stored, and the next publish adds what is missing
        _write_checksum(path, data.getvalue())


def _checksum_path(path: Path) -> Path:
    return path.with_name(path.name + _CHECKSUM_SUFFIX)


def _checksum_line(path: Path, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {path.name}\n"


def _write_checksum(path: Path, data: bytes) -> None:
    atomic_write_text(_checksum_path(path), _checksum_line(path, data))


def _checksummed_files(home: Home) -> set[str]:
    return {name.removesuffix(_CHECKSUM_SUFFIX) for name in list_files(home, _CHECKSUM_SUFFIX)}


def add_missing_checksums(home: Home) -> None:
    """Give a checksum to each readable file that an older release or a killed writer left bare."""
    for name in set(list_files(home)) - _checksummed_files(home):
        with suppress(TilewrightError):  # `find_damage` reports it
            read(home, name)
            _write_checksum(home.record / name, (home.record / name).read_bytes())


def lost_files(home: Home) -> list[str]:
    """Return the files that have gone, though their checksums are still there."""
    return sorted(_checksummed_files(home) - set(list_files(home)))


def forget_lost_files(home: Home) -> None:
    for name in lost_files(home):
        _checksum_path(home.record / name).unlink()


def find_damage(home: Home) -> list[str]:
    """Check every file, and return a message with the cure for each one that is damaged."""
    messages, checksummed = [], _checksummed_files(home)
    for name in sorted(list_files(home)):
        try:
            if name in checksummed:
                _read_checked(home.record / name)
            else:
                read(home, name)
        except TilewrightError as error:
            messages.append(str(error))
    return messages


def _read_checked(path: Path) -> bytes:
    """Return a file's bytes, unless it has a checksum that they do not match."""
    try:
        data, checksum = path.read_bytes(), _checksum_path(path)
        if checksum.exists() and checksum.read_bytes() != _checksum_line(path, data).encode():
            raise _damage_error(path, f"it does not match {checksum.name}")
    except OSError as error:
        raise TilewrightError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    return data


def _damage_error(path: Path, cause: object) -> TilewrightError:
    return TilewrightError(
        f"{path} is damaged: {cause}. Restore it and its checksum from a backup. If there is none, "
        f"move it out of {path.parent}, run `tilewright rebuild`, and import its sources again."
    )


def read(home: Home, name: str) -> "pl.DataFrame":
    """Return the rows of a file that `list_files` names, after checking its checksum."""
    import polars as pl

    data = _read_checked(path := home.record / name)
    try:
        metadata = pl.read_parquet_metadata(io.BytesIO(data))
        header = {**metadata, "format_version": int(metadata.get("format_version", 0))}
        check_format_header(header, "record", RECORD_VERSION, path)
        return pl.read_parquet(data)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        raise _damage_error(path, error) from error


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
