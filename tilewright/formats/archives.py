"""Lists the members of tar and zip archives, and of the archives inside them.

All members go into one scratch file that has no name. So a member's name cannot decide where
anything is written, and a kill leaves nothing behind.
"""

import datetime as dt
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, Self

from tilewright.core.errors import TilewrightError
from tilewright.formats import limits
from tilewright.formats.sources import Extent, Member, Source, modified
from tilewright.formats.text import is_compressed, is_tar, open_bytes

# A member's name, size, time of modification and bytes.
_Entry = tuple[str, int, float, IO[bytes]]

_BLOCK = 1 << 20
_SPREADSHEET_PARTS = {"[Content_Types].xml", "mimetype"}  # .xlsx and .ods are zip archives too
_FAULTS = (tarfile.TarError, zipfile.BadZipFile, NotImplementedError, RuntimeError, ValueError)


def is_hidden(parts: Iterable[str]) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in parts)


@contextmanager
def unpacked(path: Path) -> Iterator[list[Source]]:
    """The files in `path`, or itself if it is no archive. Refuses one that passes a limit."""
    with tempfile.TemporaryFile() as scratch:
        yield _Unpacker(path, scratch).files(path, depth=0)


class _Unpacker:
    def __init__(self, outermost: Path, scratch: IO[bytes]) -> None:
        self._outermost, self._scratch = outermost, scratch
        self._bytes = self._members = 0

    def files(self, source: Source, depth: int) -> list[Source]:
        with open_bytes(source) as file:
            head = file.read(512)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not is_compressed(source):
            entries = _zip_entries(source)
        elif is_tar(head):
            entries = _tar_entries(source)
        else:
            if is_compressed(source):  # measured now, before a reader fills memory with it
                with open_bytes(source) as file:
                    while block := file.read(_BLOCK):
                        self._count(len(block))
            return [source]
        if depth == limits.DEEPEST_NESTING:
            raise limits.PastLimit(
                f"{source}: archives may be nested {depth} deep, and no more. Unpack it first."
            )
        try:
            members = self._copy(source, entries)
        except _FAULTS as error:
            raise TilewrightError(f"Cannot read the archive {source}: {error}.") from error
        return [file for member in members for file in self._files_of(member, depth + 1)]

    def _files_of(self, member: Member, depth: int) -> list[Source]:
        try:
            return self.files(member, depth)
        except limits.PastLimit:
            raise
        except TilewrightError:
            return [member]  # only damaged, as its reader will say

    def _copy(self, archive: Source, entries: Iterator[_Entry]) -> list[Member]:
        contents: dict[PurePosixPath, Extent] = {}
        for name, size, changed, stream in entries:
            self._count(size, members=1)
            start = self._scratch.seek(0, os.SEEK_END)
            shutil.copyfileobj(stream, self._scratch, _BLOCK)
            inside = _as_label(name)
            if inside in contents:  # an archive that was appended to can hold a name twice
                inside = inside.with_name(f"{inside.name}~{len(contents)}")
            contents[inside] = Extent(self._scratch, start, self._scratch.tell() - start, changed)
        self._scratch.flush()
        shown = (inside for inside in sorted(contents) if not is_hidden(inside.parts))
        return [Member(archive, inside, contents) for inside in shown]

    def _count(self, size: int, members: int = 0) -> None:
        self._bytes, self._members = self._bytes + size, self._members + members
        limits.check_unpacked(self._outermost, self._outermost.stat().st_size, self._bytes)
        if self._members > limits.MOST_MEMBERS:
            raise limits.PastLimit(
                f"{self._outermost} holds over {limits.MOST_MEMBERS:,} files, which is the limit. "
                "Unpack it first."
            )


def _as_label(name: str) -> PurePosixPath:
    printable = "".join(c if c.isprintable() else "?" for c in name[-4096:])
    parts = [part for part in re.split(r"[/\\]", printable) if part.strip(".")]
    return PurePosixPath(*parts or ["unnamed"])


class _CheckedHeader(tarfile.TarInfo):
    """Left alone, `tarfile` takes a cut or damaged header for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError("it is cut short or damaged") from error


def _tar_entries(source: Source) -> Iterator[_Entry]:
    """Links and devices hold no results of their own, and are never followed."""
    with open_bytes(source) as file:
        with tarfile.open(fileobj=file, mode="r|", tarinfo=_CheckedHeader) as archive:
            for member in archive:
                if member.isfile() and (stream := archive.extractfile(member)):
                    yield member.name, member.size, member.mtime, stream
        while file.read(_BLOCK):  # a compressed stream's checksum is at its end
            pass


def _zip_entries(source: Source) -> Iterator[_Entry]:
    with open_bytes(source) as file, zipfile.ZipFile(file) as archive:
        if not _SPREADSHEET_PARTS.isdisjoint(archive.namelist()):
            raise ValueError("it is a spreadsheet or a document. Save the table as CSV")
        for member in archive.infolist():
            # `zipfile` unpacks its other methods with no bound on memory.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{member.filename!r} is not deflated. Unpack it first")
            if not member.filename.endswith("/"):
                try:
                    changed = dt.datetime(*member.date_time).timestamp()
                except ValueError:
                    changed = modified(source)
                with archive.open(member) as stream:
                    yield member.filename, member.file_size, changed, stream
