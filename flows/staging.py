"""Hands validated loads from the asset that checks them to the asset that stores them."""

import contextlib
import math
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from warehouse import store
from warehouse.home import Home
from workloads.files import replacing

_ABANDONED_AFTER_S = 7 * 86_400
_MOST_ROWS = 1_000_000  # of a load, roughly


def _folder(home: Home, key: str) -> Path:
    return home.work / "staged" / key


def stage(home: Home, key: str, loads: Iterable[pl.DataFrame]) -> None:
    """Replaces whatever an unfinished run left under `key`."""
    folder = _folder(home, key)
    for other in folder.parent.glob("*"):
        with contextlib.suppress(FileNotFoundError):  # another run has just finished with it
            if other == folder or time.time() - other.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(other)
    for number, rows in enumerate(part for load in loads for part in _parts(load)):
        with replacing(folder / f"{number:08}.parquet") as path, path.open("wb") as file:
            rows.write_parquet(file)


def _parts(load: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """A load is stored in one piece, so a huge file becomes several.

    They are cut by problem: a timing that the file truly holds twice must stay in one of them.
    """
    count = math.ceil(len(load) / _MOST_ROWS)
    if count <= 1:
        yield load
        return
    part = load["problem"].hash() % count
    yield from (load.filter(part == number) for number in part.unique().sort())


def store_staged(home: Home, key: str) -> pl.DataFrame:
    """Store and publish. Returns the `loads` view's counts of the rows that were new."""

    def staged() -> Iterator[pl.DataFrame]:
        for path in sorted(_folder(home, key).glob("*.parquet")):
            with path.open("rb") as file:
                yield pl.read_parquet(file)

    added = store.add_loads(home, staged())
    shutil.rmtree(_folder(home, key), ignore_errors=True)
    return added
