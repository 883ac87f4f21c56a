"""Detects the format of a file of results from its content. Each tool's has a module here."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Protocol

from tilewright.core.errors import TilewrightError
from tilewright.formats.journal import is_journal, read_journal
from tilewright.formats.native import read_native
from tilewright.formats.problems import ReadOptions
from tilewright.formats.readers import aiter, ck_tile_csv, logs, non_results, tensile
from tilewright.formats.results import ParsedResults
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import HEADER_SEARCH_LINES, column_name, find_header
from tilewright.formats.text import is_parquet, read_lines

_HEAD_WIDTH = 10_000  # how many characters of each line are searched for a header


class TableReader(Protocol):
    """A module that reads one tool's tables."""

    NAME: str

    def recognises(self, head: Sequence[str]) -> bool:
        """Return whether a file that starts with these lines is in this format."""

    def read(
        self, path: InputFile, options: ReadOptions, ignore: Collection[str]
    ) -> ParsedResults: ...


_TABLE_READERS: tuple[TableReader, ...] = (tensile, aiter, ck_tile_csv)


def read_results(
    path: InputFile, options: ReadOptions, ignore: Collection[str] = ()
) -> ParsedResults:
    """Read a file of results in any format. One that no tool wrote is read as a user's table."""
    if is_parquet(path):
        return read_native(path, options, ignore)
    head = [line[:_HEAD_WIDTH] for line in itertools.islice(read_lines(path), HEADER_SEARCH_LINES)]
    if is_journal(head) and not (options.columns or ignore):
        return read_journal(path, keep_unfinished=True)
    sizes = set(map(column_name, options.dims))
    if not options.allows_gemm and find_header(head, sizes.issubset):
        try:
            return read_native(path, options, ignore)
        except TilewrightError:
            non_results.raise_if_list_of_shapes(path, head, options)
            raise
    for reader in _TABLE_READERS:
        if reader.recognises(head):
            return replace(reader.read(path, options, ignore), format=reader.NAME)
    if logs.detect_formats(head):
        return logs.read(path, logs.detect_formats(read_lines(path)), options, ignore)
    try:
        return read_native(path, options, ignore)
    except TilewrightError:
        # A log's first result can follow any amount of build output, so search the whole file.
        if not (found := logs.detect_formats(read_lines(path))):
            non_results.raise_if_recognised(path, head, options)
            raise
    return logs.read(path, found, options, ignore)
