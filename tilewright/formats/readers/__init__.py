"""Files of results, told apart by content. Each tool's format has one module here."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Protocol

from tilewright.core.errors import TilewrightError
from tilewright.formats.native import read_native
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import aiter, ck_tile_csv, logs, non_results, tensile
from tilewright.formats.results import ParsedResults
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import HEADER_SEARCH_LINES
from tilewright.formats.text import is_parquet, read_lines

_DETECTION_LINE_LENGTH = 10_000  # characters of a line


class TableReader(Protocol):
    NAME: str

    def recognises(self, head: Sequence[str]) -> bool:
        """Whether a file that starts with these lines is in this format."""

    def read(
        self, path: InputFile, defaults: ReadOptions, ignore: Collection[str]
    ) -> ParsedResults: ...


_TABLE_READERS: tuple[TableReader, ...] = (tensile, aiter, ck_tile_csv)


def read_results(
    path: InputFile, defaults: ReadOptions, ignore: Collection[str] = ()
) -> ParsedResults:
    """A file that no tool's reader recognises is read as a table of the user's own."""
    if is_parquet(path):
        return read_native(path, defaults, ignore)
    head = [
        line[:_DETECTION_LINE_LENGTH]
        for line in itertools.islice(read_lines(path), HEADER_SEARCH_LINES)
    ]
    for reader in _TABLE_READERS:
        if reader.recognises(head):
            return replace(reader.read(path, defaults, ignore), format=reader.NAME)
    if logs.detect_formats(head):
        return logs.read(path, logs.detect_formats(read_lines(path)), defaults, ignore)
    try:
        return read_native(path, defaults, ignore)
    except TilewrightError:
        # A log's first result can follow any amount of build output. Only now is it worth a search.
        if not (found := logs.detect_formats(read_lines(path))):
            non_results.raise_if_recognised(path, head, defaults)
            raise
    return logs.read(path, found, defaults, ignore)
