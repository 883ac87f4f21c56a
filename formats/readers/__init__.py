"""Files of results, told apart by content. Each tool's format has one module here."""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

from formats.native import read_native
from formats.problems import Defaults
from formats.readers import aiter, tensile
from formats.results import Results
from formats.tables import HEADER_WITHIN
from formats.text import is_parquet, read_lines


class Reader(Protocol):
    def recognises(self, head: Sequence[str]) -> bool:
        """Whether a file that starts with these lines is in this format."""

    def read(self, path: Path, defaults: Defaults, ignore: Collection[str]) -> Results: ...


READERS: tuple[Reader, ...] = (tensile, aiter)


def read_results(path: Path, defaults: Defaults, ignore: Collection[str] = ()) -> Results:
    """A file that no tool's reader recognises is read as the native table."""
    head = [] if is_parquet(path) else list(itertools.islice(read_lines(path), HEADER_WITHIN))
    read = next((reader.read for reader in READERS if reader.recognises(head)), read_native)
    return read(path, defaults, ignore)
