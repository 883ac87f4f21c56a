"""Finds the loads that a user names for `withdraw`."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError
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
            named |= (loads["source"] + "/").str.starts_with(f"{path.rstrip('/')}/")
        if not named.any():
            raise TilewrightError(
                f"Nothing that is stored came from {name}, so nothing was withdrawn. "
                'To list what did: tilewright sql "SELECT DISTINCT load_id, source FROM loads"'
            )
        wanted |= named
    return loads.filter(wanted)
