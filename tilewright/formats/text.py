"""Opens a file however it was compressed and encoded."""

import bz2
import codecs
import gzip
import io
import itertools
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tilewright.core.errors import TilewrightError
from tilewright.formats import sources
from tilewright.formats.sources import InputFile


def _zstd(file: IO[bytes]) -> Any:
    # Arrow's reader reports a stream that is cut short. The zstandard package's just ends.
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _zstd,
    b"\x50\x2a\x4d\x18": _zstd,  # as pzstd starts a file
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("as_windows_text", _as_windows_text)


class _Unpacking(io.RawIOBase):
    """Stops a compressed stream as soon as it passes the limits."""

    def __init__(self, path: InputFile, packed: IO[bytes], stream: IO[bytes]) -> None:
        self._path, self._packed, self._stream, self._count = path, packed, stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), 1 << 20))
        buffer[: len(data)] = data
        self._count += len(data)
        sources.check_unpacked_size(self._path, self._packed.tell(), self._count)
        return len(data)


@contextmanager
def _opened(path: InputFile) -> Iterator[tuple[IO[bytes], Callable[..., Any] | None]]:
    """The file as it is stored, and what unpacks it. A fault while reading becomes a message."""
    if isinstance(path, Path) and path.is_fifo():  # opening one waits for a writer
        raise TilewrightError(f"{path} is a pipe. Save what it gives to a file first.")
    try:
        with path.open("rb") as file:
            magic = file.read(8)
            file.seek(0)
            yield file, next((u for mark, u in _UNPACKERS.items() if magic.startswith(mark)), None)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TilewrightError(f"Cannot read {path}: {cause}.") from error


@contextmanager
def open_bytes(path: InputFile) -> Iterator[IO[bytes]]:
    """The file's contents, unpacked."""
    with _opened(path) as (file, unpack):
        yield io.BufferedReader(_Unpacking(path, file, unpack(file))) if unpack else file


def is_compressed(path: InputFile) -> bool:
    with _opened(path) as (_, unpack):
        return unpack is not None


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar" and b"\0" in head[:257]


def is_parquet(path: InputFile) -> bool:
    with open_bytes(path) as file:
        return file.read(4) == b"PAR1"


def read_lines(path: InputFile, unicode_only: bool = False) -> Iterator[str]:
    """The lines of a text file, with their endings."""
    with open_bytes(path) as file:
        encoding = _encoding(file.read(512), path)
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding, "as_windows_text", newline="")
        for number in itertools.count(1):
            if not (line := text.readline(sources.MAX_LINE_LENGTH + 1)):
                return
            if len(line) > sources.MAX_LINE_LENGTH:
                raise TilewrightError(
                    f"{path}, line {number} has over {sources.MAX_LINE_LENGTH:,} characters, "
                    "which is the limit. Write one row on each line."
                )
            yield _cleaned(line)


def _cleaned(line: str) -> str:
    """A line less what terminals, chats and other systems add. A fence becomes a blank line."""
    # Files that were joined keep their marks, and a log rotated in place starts with zeros.
    line = line.lstrip("\ufeff\0")
    if "\x1b" in line:
        line = _COLOURS.sub("", line)
    return "\n" if line.startswith("```") else unicodedata.normalize("NFC", line)


def _encoding(head: bytes, path: InputFile) -> str:
    if head.startswith(_SPREADSHEETS):
        raise TilewrightError(f"{path} is a spreadsheet or a zip archive. Save the table as CSV.")
    if is_tar(head):
        raise TilewrightError(f"{path} is a tar archive that cannot be read here. Unpack it first.")
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    for encoding, high, low in (
        ("utf-16-le", head[1::2], head[::2]),
        ("utf-16-be", head[::2], head[1::2]),
    ):
        if high.count(0) > 0.9 * len(high) and low.count(0) < 0.1 * len(low):
            return encoding
    if b"\0" in head and re.search(rb"[\x01-\x08]", head):
        raise TilewrightError(f"{path} is not a text file. Give CSV, JSON Lines or Parquet.")
    return "utf-8"
