"""Defines an input file, on disk or inside an archive, and the limits on its size.

The limits exist because a few kilobytes can unpack to more than any disk or memory holds.
"""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, Self

from tilewright.core.errors import TilewrightError

MAX_LINE_LENGTH = 64 << 20  # characters: Tensile's header names every solution, in some 30 million
MAX_ARCHIVE_MEMBERS = 100_000  # of an archive, with those of the archives inside it
MAX_ARCHIVE_DEPTH = 3  # archives, one inside another

_MAX_UNPACKED_BYTES = 8 << 30  # bytes
_ALWAYS_ALLOWED_BYTES = 64 << 20
_MAX_COMPRESSION_RATIO = 250  # real results compress by a factor of 3 to 80


class InputLimitError(TilewrightError):
    """An input is past a limit. This refuses a whole archive, unlike one damaged member."""


def check_unpacked_size(origin: object, packed: int, unpacked: int) -> None:
    """Raise `InputLimitError` if `packed` bytes have unpacked to a suspicious size."""
    if unpacked > _MAX_UNPACKED_BYTES:
        excess = f"{_MAX_UNPACKED_BYTES >> 30} GiB"
    elif unpacked > max(_ALWAYS_ALLOWED_BYTES, _MAX_COMPRESSION_RATIO * packed):
        excess = f"{_ALWAYS_ALLOWED_BYTES >> 20} MiB and {_MAX_COMPRESSION_RATIO} times its size"
    else:
        return
    raise InputLimitError(
        f"{origin} unpacks to over {excess}, which is the limit. If you trust it, unpack it first."
    )


@dataclass(frozen=True)
class ScratchExtent:
    """Where a member's bytes lie in the scratch file that its archive was unpacked into."""

    scratch: IO[bytes]
    start: int
    size: int
    modified: float  # Unix seconds


class _ExtentReader(io.RawIOBase):
    """Reads one extent of the scratch file as if it were a file of its own."""

    def __init__(self, extent: ScratchExtent) -> None:
        self._extent, self._position = extent, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._extent.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self._extent.size - self._position))
        start = self._extent.start + min(self._position, self._extent.size)
        data = os.pread(self._extent.scratch.fileno(), count, start)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


@dataclass(frozen=True)
class ArchiveMember:
    """A file inside an archive, with the few methods of `Path` that the readers use.

    Its name is only a label, and is never used as a path on disk.
    """

    archive: "InputFile"
    inside: PurePosixPath
    contents: Mapping[PurePosixPath, ScratchExtent] = field(compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.archive}/{self.inside}"

    @property
    def name(self) -> str:
        return self.inside.name

    def with_name(self, name: str) -> Self:
        return replace(self, inside=self.inside.with_name(name))

    def absolute(self) -> Self:
        return replace(self, archive=self.archive.absolute())

    def is_file(self) -> bool:
        return self.inside in self.contents

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        return io.BufferedReader(_ExtentReader(self.contents[self.inside]))


InputFile = Path | ArchiveMember


def modification_time(source: InputFile) -> float:
    """Return when the file was last modified, in Unix seconds."""
    if isinstance(source, ArchiveMember):
        return source.contents[source.inside].modified
    return source.stat().st_mtime


def source_label(source: InputFile) -> str:
    """Return the `source` column's value: an absolute path, which may go on inside an archive."""
    return os.path.normpath(str(source.absolute())).encode(errors="replace").decode()
