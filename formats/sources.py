"""What a reader reads: a file on disk, or a member of an archive."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import IO, Literal, Self


@dataclass(frozen=True)
class Unpacked:
    copy: Path  # a scratch file, named by a number
    modified: float  # Unix seconds


@dataclass(frozen=True)
class Member:
    """Has the few methods of a path that readers use. Its name is only ever a label."""

    archive: "Source"
    inside: PurePosixPath
    contents: Mapping[PurePosixPath, Unpacked] = field(compare=False, repr=False)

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
        return self.contents[self.inside].copy.open(mode)


Source = Path | Member


def modified(source: Source) -> float:
    if isinstance(source, Member):
        return source.contents[source.inside].modified
    return source.stat().st_mtime
