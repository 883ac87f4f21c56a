"""What a reader reads: a file on disk, or a member of an archive."""

import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal, Self


@dataclass(frozen=True)
class Extent:
    """Where a member's bytes are, in the one nameless file that its archive was unpacked into."""

    scratch: IO[bytes]
    start: int
    size: int
    modified: float  # Unix seconds


class _Window(io.RawIOBase):
    def __init__(self, extent: Extent) -> None:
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
class Member:
    """Has the few methods of a path that readers use. Its name is only ever a label."""

    archive: "Source"
    inside: PurePosixPath
    contents: Mapping[PurePosixPath, Extent] = field(compare=False, repr=False)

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
        return io.BufferedReader(_Window(self.contents[self.inside]))


Source = Path | Member


def modified(source: Source) -> float:
    if isinstance(source, Member):
        return source.contents[source.inside].modified
    return source.stat().st_mtime


def label(source: Source) -> str:
    """What the `source` column holds: a whole path, which goes on into an archive."""
    return os.path.normpath(str(source.absolute())).encode(errors="replace").decode()
