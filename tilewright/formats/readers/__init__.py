"""Files of results, told apart by content. Each tool's format has one module here."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Protocol

from tilewright.core.errors import TilewrightError
from tilewright.formats.native import read_native
from tilewright.formats.problems import Defaults
from tilewright.formats.readers import aiter, ck_tile_csv, logs, other_files, tensile
from tilewright.formats.results import Results
from tilewright.formats.sources import Source
from tilewright.formats.tables import HEADER_WITHIN
from tilewright.formats.text import is_parquet, read_lines

_TELLING = 10_000  # characters of a line


class TableReader(Protocol):
    NAME: str

    def recognises(self, head: Sequence[str]) -> bool:
        """Whether a file that starts with these lines is in this format."""

    def read(self, path: Source, defaults: Defaults, ignore: Collection[str]) -> Results: ...


_TABLES: tuple[TableReader, ...] = (tensile, aiter, ck_tile_csv)


def read_results(path: Source, defaults: Defaults, ignore: Collection[str] = ()) -> Results:
    """A file that no tool's reader recognises is read as a table of the user's own."""
    if is_parquet(path):
        return read_native(path, defaults, ignore)
    head = [line[:_TELLING] for line in itertools.islice(read_lines(path), HEADER_WITHIN)]
    for reader in _TABLES:
        if reader.recognises(head):
            return replace(reader.read(path, defaults, ignore), format=reader.NAME)
    if logs.found_in(head):
        return logs.read(path, logs.found_in(read_lines(path)), defaults, ignore)
    try:
        return read_native(path, defaults, ignore)
    except TilewrightError:
        # A log's first result can follow any amount of build output. Only now is it worth a search.
        if not (found := logs.found_in(read_lines(path))):
            other_files.refuse(path, head, defaults)
            raise
    return logs.read(path, found, defaults, ignore)
