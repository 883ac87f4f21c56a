"""Passes an import's loads from the asset that validates them to the one that stores them."""

import contextlib
import itertools
import json
import math
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path

import polars as pl

from tilewright.core.files import atomic_write
from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.workflows.imports import truncated_files
from tilewright.workflows.imports.truncated_files import FileTail

_ABANDONED_AFTER_S = 7 * 86_400
_MAX_LOAD_ROWS = 1_000_000  # roughly
_TAILS = "tails.json"


def _folder(home: Home, key: str) -> Path:
    return home.work / "staged" / key


def stage(
    home: Home,
    key: str,
    loads: Iterable[pl.DataFrame],
    tails: Mapping[str, FileTail] | None = None,
) -> None:
    """Write the loads under `key`, replacing whatever an unfinished run left there.

    The reader adds to `tails` as `loads` is consumed.
    """
    folder = _folder(home, key)
    for other in folder.parent.glob("*"):
        with contextlib.suppress(FileNotFoundError):  # another run has just finished with it
            if other == folder or time.time() - other.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(other)
    numbers, saved = itertools.count(), {}
    for load in loads:
        for rows in _split_load(load):
            with (
                atomic_write(folder / f"{next(numbers):08}.parquet") as path,
                path.open("wb") as file,
            ):
                rows.write_parquet(file)
        if tails and (source := load["source"][0]) in tails:
            with contextlib.suppress(OSError):  # the file has been moved since it was read
                saved[source] = asdict(tails[source].after(home, load))
    with atomic_write(folder / _TAILS) as path:
        path.write_text(json.dumps(saved))


def _split_load(load: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Split a huge load, since each load is held in memory while it is stored.

    It is split by problem, so that a timing that the file really holds twice stays in one part and
    is not taken for a repeat.
    """
    count = math.ceil(len(load) / _MAX_LOAD_ROWS)
    if count <= 1:
        yield load
        return
    part = load["problem"].hash() % count
    yield from (load.filter(part == number) for number in part.unique().sort())


def store_staged(home: Home, key: str) -> pl.DataFrame:
    """Store and publish the staged loads. Return the `loads` view's counts of the new rows."""

    def staged() -> Iterator[pl.DataFrame]:
        for path in sorted(_folder(home, key).glob("*.parquet")):
            with path.open("rb") as file:
                yield pl.read_parquet(file)

    path = _folder(home, key) / _TAILS
    saved = json.loads(path.read_text()) if path.exists() else {}
    tails = {source: FileTail(**fields) for source, fields in saved.items()}
    truncated_files.withdraw_truncated_loads(home, tails)
    added = store.add_loads(home, staged())
    truncated_files.save_tails(home, tails, added)
    shutil.rmtree(_folder(home, key), ignore_errors=True)
    return added
