"""Hands validated loads from the asset that checks them to the asset that stores them."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from warehouse import store
from warehouse.home import Home
from workloads.files import replacing


def _folder(home: Home, key: str) -> Path:
    return home.work / "staged" / key


def stage(home: Home, key: str, loads: Iterable[pl.DataFrame]) -> int:
    """Replaces whatever an unfinished run left under `key`. Returns how many loads there were."""
    shutil.rmtree(_folder(home, key), ignore_errors=True)
    count = 0
    for count, rows in enumerate(loads, 1):
        with replacing(_folder(home, key) / f"{count:08}.parquet") as path, path.open("wb") as file:
            rows.write_parquet(file)
    return count


def store_staged(home: Home, key: str) -> pl.DataFrame:
    """Store and publish. Returns the `loads` view's counts of the rows that were new."""

    def staged() -> Iterator[pl.DataFrame]:
        for path in sorted(_folder(home, key).glob("*.parquet")):
            with path.open("rb") as file:
                yield pl.read_parquet(file)

    added = store.add_loads(home, staged())
    shutil.rmtree(_folder(home, key), ignore_errors=True)
    return added
