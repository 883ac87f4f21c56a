"""Replaces a load whose file was imported while its last line was still being written.

A truncated number still reads as a number, and many complete files lack a final newline, so the
first import cannot tell. It saves the file's size and checksum in `work/`. If a later import finds
that the same line has grown, the earlier load is withdrawn and the new one takes its place.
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

    mark: str  # identifies the file and its import options; a load is replaced only if both match
    size: int
    checksum: str | None  # None unless the file ended in mid-line
    line: int = 0  # of its last row
    load_ids: list[str] = field(default_factory=list)  # that it was stored as
    outdated: list[str] = field(
        default_factory=list
    )  # earlier loads of the file that were truncated

    @classmethod
    def of(cls, path: Path, mark: str) -> Self:
        size = path.stat().st_size
        return cls(
            mark,
            size,
            None if not size or ends_with_complete_line(path) else _prefix_checksum(path, size)[0],
        )

    def after(self, home: Home, rows: pl.DataFrame) -> Self:
        """Return this tail with its last line number, and any earlier loads that it outdates."""
        lines = rows.filter(pl.col("quarantine_reason").is_null())["line"]
        last = rows["line"].sort()[-1]
        # A last row that is quarantined gives no wrong number.
        tail = replace(self, line=last, checksum=self.checksum if last in lines else None)
        if not (path := _tail_path(home, self.mark)).exists():
            return tail
        before = FileTail(**json.loads(path.read_text()))
        checksum, following = _prefix_checksum(Path(rows["source"][0]), before.size)
        was_truncated = (
            checksum == before.checksum and following not in b"\r\n" and before.line in lines
        )
        return replace(tail, outdated=before.load_ids) if was_truncated else tail


def ends_with_complete_line(path: Path) -> bool:
    """Return whether a file ends with a newline.

    A compressed or Parquet file counts as complete, since a truncated one is refused.
    """
    with path.open("rb") as file:
        is_binary = file.read(4) in (b"PAR1", b"PK\x03\x04") or is_compressed(path)
        file.seek(-1, 2)
        return is_binary or file.read(1) in b"\r\n\0"


def withdraw_truncated_loads(home: Home, tails: Mapping[str, FileTail]) -> None:
    """Withdraw the loads that the grown files replace."""
    outdated = {name for tail in tails.values() for name in tail.outdated}
    if outdated and (stored := outdated.intersection(stored_loads(home)["load_id"])):
        store.withdraw(home, stored, "Its last line was cut short. The grown file replaces it.")


def save_tails(home: Home, tails: Mapping[str, FileTail], added: pl.DataFrame) -> None:
    """Save the tail of each file that ended in mid-line. `added` lists the new loads."""
    for source, tail in tails.items():
        if tail.outdated:
            _tail_path(home, tail.mark).unlink(missing_ok=True)
        if tail.checksum and len(names := added.filter(source=source)["load_id"].unique()):
            with atomic_write(_tail_path(home, tail.mark)) as path:
                path.write_text(json.dumps(asdict(replace(tail, load_ids=names.to_list()))))


def _tail_path(home: Home, name: str) -> Path:
    return home.work / "mid-line-1" / name  # the number is the version of the format


def _prefix_checksum(path: Path, size: int) -> tuple[str, bytes]:
    """Return a checksum of the first `size` bytes, and the byte after them."""
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        for offset in range(0, size, _CHUNK):
            checksum.update(file.read(min(_CHUNK, size - offset)))
        return checksum.hexdigest(), file.read(1)
