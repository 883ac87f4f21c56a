"""Takes back a load whose last line turns out to have been cut short.

A number that is cut short still reads as a number, and many whole files lack a final newline, so
nothing can be told at the first import. A mark in `work/` keeps what the file then was. If that
very line has since gone on, the load is withdrawn, and the grown file takes its place.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl

from tilewright.core.files import atomic_write
from tilewright.formats.text import is_compressed
from tilewright.warehouse import store
from tilewright.warehouse.home import Home
from tilewright.workflows.imports.withdraw import stored_loads

_CHUNK = 1 << 20


@dataclass(frozen=True)
class FileTail:
    """How a file ended when it was read."""

    mark: str  # stands for the file and the flags: with others, its rows would not all come back
    size: int
    checksum: str | None  # if it ended in mid-line
    line: int = 0  # of its last row
    load_ids: list[str] = field(default_factory=list)  # that it was stored as
    outdated: list[str] = field(default_factory=list)  # loads of it that were cut short

    @classmethod
    def of(cls, path: Path, mark: str) -> Self:
        size = path.stat().st_size
        return cls(
            mark, size, None if not size or ends_with_complete_line(path) else _start(path, size)[0]
        )

    def after(self, home: Home, rows: pl.DataFrame) -> Self:
        """Adds what the validated rows of the file tell."""
        lines = rows.filter(pl.col("quarantine_reason").is_null())["line"]
        last = rows["line"].sort()[-1]
        # A last row that is quarantined gives no wrong number.
        ending = replace(self, line=last, checksum=self.checksum if last in lines else None)
        if not (path := _mark(home, self.mark)).exists():
            return ending
        before = FileTail(**json.loads(path.read_text()))
        checksum, following = _start(Path(rows["source"][0]), before.size)
        was_cut = checksum == before.checksum and following not in b"\r\n" and before.line in lines
        return replace(ending, outdated=before.load_ids) if was_cut else ending


def ends_with_complete_line(path: Path) -> bool:
    """A packed file that is cut short is refused, so it counts as whole."""
    with path.open("rb") as file:
        is_packed = file.read(4) in (b"PAR1", b"PK\x03\x04") or is_compressed(path)
        file.seek(-1, 2)
        return is_packed or file.read(1) in b"\r\n\0"


def withdraw_truncated_loads(home: Home, endings: Mapping[str, FileTail]) -> None:
    outdated = {name for ending in endings.values() for name in ending.outdated}
    if outdated and (stored := outdated.intersection(stored_loads(home)["load_id"])):
        store.withdraw(home, stored, "Its last line was cut short. The grown file replaces it.")


def save_tails(home: Home, endings: Mapping[str, FileTail], added: pl.DataFrame) -> None:
    """`endings` is by source, and `added` holds the rows that the `loads` view gained."""
    for source, ending in endings.items():
        if ending.outdated:
            _mark(home, ending.mark).unlink(missing_ok=True)
        if ending.checksum and len(names := added.filter(source=source)["load_id"].unique()):
            with atomic_write(_mark(home, ending.mark)) as path:
                path.write_text(json.dumps(asdict(replace(ending, load_ids=names.to_list()))))


def _mark(home: Home, name: str) -> Path:
    return home.work / "mid-line-1" / name  # the number is the version of the marks' format


def _start(path: Path, size: int) -> tuple[str, bytes]:
    """A checksum of the first `size` bytes, and the byte after them."""
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        for offset in range(0, size, _CHUNK):
            checksum.update(file.read(min(_CHUNK, size - offset)))
        return checksum.hexdigest(), file.read(1)
