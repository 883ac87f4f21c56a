"""Finds the loads that a user names for `withdraw`."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.log import log
from tilewright.formats.sources import source_label
from tilewright.warehouse.home import Home
from tilewright.warehouse.reading import connect_readonly
from tilewright.warehouse.schema import fetch_frame


def stored_loads(home: Home) -> pl.DataFrame:
    with connect_readonly(home) as connection:
        return fetch_frame(connection, "FROM loads ORDER BY load_id, target, date")


def find_loads(home: Home, names: Sequence[str]) -> pl.DataFrame:
    """Return the named loads. A name is a load's id, or the path of a file, folder or archive."""
    loads = stored_loads(home)
    wanted = pl.repeat(False, len(loads), eager=True)
    for name in names:
        named = loads["load_id"] == name
        for path in {source_label(Path(name)), source_label(Path(name).resolve())}:
            named |= _is_under(loads["source"], path)
        if not named.any() and (earlier := _path_before_move(home, Path(name), loads["source"])):
            log.info(f"{name} was imported as {earlier}, before the home was moved.")
            named = _is_under(loads["source"], earlier)
        if not named.any():
            raise TilewrightError(
                f"Nothing that is stored came from {name}, so nothing was withdrawn. "
                'To list what did: tilewright sql "SELECT DISTINCT load_id, source FROM loads"'
            )
        wanted |= named
    return loads.filter(wanted)


def _is_under(sources: pl.Series, path: str) -> pl.Series:
    return (sources + "/").str.starts_with(f"{path.rstrip('/')}/")


def _path_before_move(home: Home, path: Path, sources: pl.Series) -> str | None:
    """Return the stored path of a file that was moved or copied along with the home, or None.

    Below the folder that holds them both, such a file's path is as it was. That folder's earlier
    place is either gone, or has a home in the same position.
    """
    root, path = home.root.resolve(), path.resolve()
    shared = Path(os.path.commonpath([root, path]))
    tail = f"/{path.relative_to(shared)}/"
    folders = {
        Path(source[: match.start()])
        for source in sources.unique()
        for match in re.finditer(f"(?={re.escape(tail)})", f"{source}/")
    }
    folders = {
        folder
        for folder in folders
        if folder.is_absolute()
        and not folder.is_relative_to(shared)
        and (not folder.exists() or Home(folder / root.relative_to(shared)).record.exists())
    }
    # If old/a.csv and old/logs/a.csv are both stored, old/ is the folder that moved.
    outermost = (folder for folder in folders if folders.isdisjoint(folder.parents))
    found = sorted(str(folder / path.relative_to(shared)) for folder in outermost)
    if len(found) > 1:
        raise TilewrightError(f"{path} could have been {' or '.join(found)}. Name one of those.")
    return found[0] if found else None
