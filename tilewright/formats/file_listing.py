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
from tilewright.formats import sources
from tilewright.formats.custom_tables.derived_columns import read_solution_list
from tilewright.formats.sources import ArchiveMember, InputFile, ScratchExtent, modification_time
from tilewright.formats.text import is_compressed, is_tar, open_bytes

# A member's name, size, time of modification and bytes.
_ArchiveEntry = tuple[str, int, float, IO[bytes]]

_BLOCK_BYTES = 1 << 20
_SPREADSHEET_PARTS = {"[Content_Types].xml", "mimetype"}  # .xlsx and .ods are zip archives too
_ARCHIVE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    NotImplementedError,
    RuntimeError,
    ValueError,
)


def _is_hidden(parts: Iterable[str]) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in parts)


@contextmanager
def unpack_archive(path: Path) -> Iterator[list[InputFile]]:
    """The files in `path`, or itself if it is no archive. Refuses one that passes a limit."""
    with tempfile.TemporaryFile() as scratch:
        yield _Unpacker(path, scratch).files(path, depth=0)


class _Unpacker:
    def __init__(self, outermost: Path, scratch: IO[bytes]) -> None:
        self._outermost, self._scratch = outermost, scratch
        self._bytes = self._members = 0

    def files(self, source: InputFile, depth: int) -> list[InputFile]:
        with open_bytes(source) as file:
            head = file.read(512)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")) and not is_compressed(source):
            entries = _zip_entries(source)
        elif is_tar(head):
            entries = _tar_entries(source)
        else:
            if is_compressed(source):  # measured now, before a reader fills memory with it
                with open_bytes(source) as file:
                    while block := file.read(_BLOCK_BYTES):
                        self._count(len(block))
            return [source]
        if depth == sources.MAX_ARCHIVE_DEPTH:
            raise sources.InputLimitError(
                f"{source}: archives may be nested {depth} deep, and no more. Unpack it first."
            )
        try:
            members = self._copy(source, entries)
        except _ARCHIVE_ERRORS as error:
            raise TilewrightError(f"Cannot read the archive {source}: {error}.") from error
        return [file for member in members for file in self._files_of(member, depth + 1)]

    def _files_of(self, member: ArchiveMember, depth: int) -> list[InputFile]:
        try:
            return self.files(member, depth)
        except sources.InputLimitError:
            raise
        except TilewrightError:
            return [member]  # only damaged, as its reader will say

    def _copy(self, archive: InputFile, entries: Iterator[_ArchiveEntry]) -> list[ArchiveMember]:
        contents: dict[PurePosixPath, ScratchExtent] = {}
        for name, size, changed, stream in entries:
            self._count(size, members=1)
            start = self._scratch.seek(0, os.SEEK_END)
            shutil.copyfileobj(stream, self._scratch, _BLOCK_BYTES)
            inside = _safe_member_path(name)
            if inside in contents:  # an archive that was appended to can hold a name twice
                inside = inside.with_name(f"{inside.name}~{len(contents)}")
            contents[inside] = ScratchExtent(
                self._scratch, start, self._scratch.tell() - start, changed
            )
        self._scratch.flush()
        shown = (inside for inside in sorted(contents) if not _is_hidden(inside.parts))
        return [ArchiveMember(archive, inside, contents) for inside in shown]

    def _count(self, size: int, members: int = 0) -> None:
        self._bytes, self._members = self._bytes + size, self._members + members
        sources.check_unpacked_size(self._outermost, self._outermost.stat().st_size, self._bytes)
        if self._members > sources.MAX_ARCHIVE_MEMBERS:
            raise sources.InputLimitError(
                f"{self._outermost} holds over {sources.MAX_ARCHIVE_MEMBERS:,} files, which is the limit. "
                "Unpack it first."
            )


def _safe_member_path(name: str) -> PurePosixPath:
    printable = "".join(c if c.isprintable() else "?" for c in name[-4096:])
    parts = [part for part in re.split(r"[/\\]", printable) if part.strip(".")]
    return PurePosixPath(*parts or ["unnamed"])


class _CheckedTarInfo(tarfile.TarInfo):
    """Left alone, `tarfile` takes a cut or damaged header for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError("it is cut short or damaged") from error


def _tar_entries(source: InputFile) -> Iterator[_ArchiveEntry]:
    """Links and devices hold no results of their own, and are never followed."""
    with open_bytes(source) as file:
        with tarfile.open(fileobj=file, mode="r|", tarinfo=_CheckedTarInfo) as archive:
            for member in archive:
                if member.isfile() and (stream := archive.extractfile(member)):
                    yield member.name, member.size, member.mtime, stream
        while file.read(_BLOCK_BYTES):  # a compressed stream's checksum is at its end
            pass


def _zip_entries(source: InputFile) -> Iterator[_ArchiveEntry]:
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
                    changed = modification_time(source)
                with archive.open(member) as stream:
                    yield member.filename, member.file_size, changed, stream


# MERGED: Lists the files of a folder, and tells those that were never meant to hold results.

_AUXILIARY_NAME = re.compile(
    r"(?i)^(readme|licen[cs]e|makefile|specs)(\.txt)?$|_solution_map\.dat$"
    r"|\.(md|rst|html?|pdf|png|jpe?g|svg|py|ipynb|sh|ya?ml|toml|[ch](pp)?|s|o|so|co|hsaco|cubin)$"
    r"|\.[ms]dat$"  # rocfft-perf's summaries of its .dat files
)


def list_files(path: Path, but: Path) -> Iterator[Path]:
    """`path`, or the files below it that are not hidden and not in the folder `but`.

    A folder that cannot be listed is given as if it were a file, so that reading it says why.
    """
    if not path.is_dir():
        yield path
        return
    seen, unlisted = {but.resolve()} - {path.resolve()}, list[OSError]()
    for folder, folders, names in os.walk(path, onerror=unlisted.append, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not _is_hidden([name]))
        yield from (Path(folder, name) for name in sorted(names) if not _is_hidden([name]))
    yield from (Path(error.filename) for error in unlisted)


def is_auxiliary_file(source: InputFile) -> bool:
    """Whether a file that no reader took is a script, a picture, a list of names or the like."""
    if _AUXILIARY_NAME.search(source.name):
        return True
    return "solutions" in source.name and read_solution_list(source) is not None
