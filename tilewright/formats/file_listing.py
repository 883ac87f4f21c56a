"""Lists the files in a folder, and the members of tar and zip archives, nested ones included.

All of an archive's members are copied into one unnamed scratch file. So a member's name cannot
decide where anything is written, and a killed process leaves nothing behind.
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

_RESULTS_NAME = re.compile(r"(?i)\.([ct]sv|txt|log|out|jsonl?|ndjson|parquet)$")
_COMPRESSION_SUFFIX = re.compile(r"(?i)\.(gz|bz2|xz|zst)$")
_AUXILIARY_NAME = re.compile(
    r"(?i)^(readme|licen[cs]e|makefile|specs|cmake\w+|\w*manifest|requirements)(\.txt)?$"
    r"|(_solution_map|\.solcache|^tensilelibrary[\w.-]*)\.dat$"
    r"|\.(md|rst|html?|pdf|png|jpe?g|svg|pyc?|ipynb|sh|ya?ml|toml|ini|cfg|conf|cmake|ninja|lock)$"
    r"|\.([ch](pp)?|hip|cu|cl|inc|[sado]|so|co|bc|ll|ptx|hsaco|cubin|pkl|pickle|msgpack)$"
    r"|\.[ms]dat$"  # rocfft-perf's summaries of its .dat files
    r"|\.calls\.csv$"  # the suite that lies beside a journal of `tilewright.autotune`
)


def _is_hidden(parts: Iterable[str]) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in parts)


@contextmanager
def unpack_archive(path: Path) -> Iterator[list[InputFile]]:
    """Yield the files in the archive `path`, or `path` itself if it is not an archive.

    Raises `InputLimitError` for one that is too large or too deeply nested.
    """
    with tempfile.TemporaryFile() as scratch:
        yield _Unpacker(path, scratch).files(path, depth=0)


class _Unpacker:
    """Unpacks one archive and those inside it, and holds their total to the limits."""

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
            if is_compressed(source):  # check its size before a reader loads it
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
            return [member]  # it is damaged, which its reader will report

    def _copy(self, archive: InputFile, entries: Iterator[_ArchiveEntry]) -> list[ArchiveMember]:
        contents: dict[PurePosixPath, ScratchExtent] = {}
        for name, size, modified, stream in entries:
            self._count(size, members=1)
            start = self._scratch.seek(0, os.SEEK_END)
            shutil.copyfileobj(stream, self._scratch, _BLOCK_BYTES)
            inside = _safe_member_path(name)
            if inside in contents:  # an archive that was appended to can hold a name twice
                inside = inside.with_name(f"{inside.name}~{len(contents)}")
            contents[inside] = ScratchExtent(
                self._scratch, start, self._scratch.tell() - start, modified
            )
        self._scratch.flush()
        visible = (inside for inside in sorted(contents) if not _is_hidden(inside.parts))
        return [ArchiveMember(archive, inside, contents) for inside in visible]

    def _count(self, size: int, members: int = 0) -> None:
        self._bytes, self._members = self._bytes + size, self._members + members
        sources.check_unpacked_size(self._outermost, self._outermost.stat().st_size, self._bytes)
        if self._members > sources.MAX_ARCHIVE_MEMBERS:
            raise sources.InputLimitError(
                f"{self._outermost} holds over {sources.MAX_ARCHIVE_MEMBERS:,} files, "
                "which is the limit. Unpack it first."
            )


def _safe_member_path(name: str) -> PurePosixPath:
    """Return a member's name as a relative path, with no `..` or unprintable characters."""
    printable = "".join(c if c.isprintable() else "?" for c in name[-4096:])
    parts = [part for part in re.split(r"[/\\]", printable) if part.strip(".")]
    return PurePosixPath(*parts or ["unnamed"])


class _CheckedTarInfo(tarfile.TarInfo):
    """Raises for a truncated or damaged header, which `tarfile` takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError("it is cut short or damaged") from error


def _tar_entries(source: InputFile) -> Iterator[_ArchiveEntry]:
    """Yield the regular files. Links and devices hold no results, and are never followed."""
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
                    modified = dt.datetime(*member.date_time).timestamp()
                except ValueError:
                    modified = modification_time(source)
                with archive.open(member) as stream:
                    yield member.filename, member.file_size, modified, stream


def list_files(path: Path, but: Path) -> Iterator[Path]:
    """Yield `path`, or the files below it that are not hidden and not in the folder `but`.

    A folder that cannot be listed is yielded as if it were a file, so that reading it reports why.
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


def is_auxiliary_file(source: InputFile, is_binary: bool = False) -> bool:
    """Return whether a file with no results is a script, a cache, a solution list or the like.

    Any binary file is, unless its name promises results.
    """
    name = _COMPRESSION_SUFFIX.sub("", source.name)
    if _AUXILIARY_NAME.search(name) or (is_binary and not _RESULTS_NAME.search(name)):
        return True
    return "solutions" in source.name and read_solution_list(source) is not None
