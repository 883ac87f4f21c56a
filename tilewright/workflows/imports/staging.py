"""Hands validated loads from the asset that checks them to the asset that stores them."""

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
_MOST_ROWS = 1_000_000  # of a load, roughly
_ENDINGS = "endings.json"


def _folder(home: Home, key: str) -> Path:
    return home.work / "staged" / key


def stage(
    home: Home,
    key: str,
    loads: Iterable[pl.DataFrame],
    endings: Mapping[str, FileTail] | None = None,
) -> None:
    """Replaces whatever an unfinished run left under `key`. `endings` fills as `loads` is read."""
    folder = _folder(home, key)
    for other in folder.parent.glob("*"):
        with contextlib.suppress(FileNotFoundError):  # another run has just finished with it
            if other == folder or time.time() - other.stat().st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(other)
    numbers, noted = itertools.count(), {}
    for load in loads:
        for rows in _parts(load):
            with (
                atomic_write(folder / f"{next(numbers):08}.parquet") as path,
                path.open("wb") as file,
            ):
                rows.write_parquet(file)
        if endings and (source := load["source"][0]) in endings:
            with contextlib.suppress(OSError):  # the file has been moved since it was read
                noted[source] = asdict(endings[source].after(home, load))
    with atomic_write(folder / _ENDINGS) as path:
        path.write_text(json.dumps(noted))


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

    path = _folder(home, key) / _ENDINGS
    noted = json.loads(path.read_text()) if path.exists() else {}
    endings = {source: FileTail(**fields) for source, fields in noted.items()}
    truncated_files.withdraw_truncated_loads(home, endings)
    added = store.add_loads(home, staged())
    truncated_files.save_tails(home, endings, added)
    shutil.rmtree(_folder(home, key), ignore_errors=True)
    return added
