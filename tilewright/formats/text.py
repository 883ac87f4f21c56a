"""Opens a file in any supported compression and encoding, as bytes or as lines of text."""

import bz2
import gzip
import io
import json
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


class NotTextError(TilewrightError):
    """A file is binary, and of no format that is read."""


def _open_zstd(file: IO[bytes]) -> Any:
    # Arrow's reader reports a stream that is cut short. The zstandard package's just ends.
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": _open_zstd,
    b"\x50\x2a\x4d\x18": _open_zstd,  # as pzstd starts a file
}
# With every encoding allowed, the µ of a short Windows-1252 table is read as another letter.
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252",
)  # fmt: skip
_SAMPLE_BYTES = 256 << 20  # the first byte that is not ASCII can come late in a file
_SPREADSHEETS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class _LimitedReader(io.RawIOBase):
    """Reads a compressed stream, and raises as soon as it unpacks to more than the limits."""

    def __init__(self, path: InputFile, packed: IO[bytes], unpack: Callable[..., Any]) -> None:
        # The ratio is that of the whole file: one part of an archive may pack far better.
        self._path, self._packed_size, self._count = path, packed.seek(0, io.SEEK_END), 0
        packed.seek(0)
        self._stream = unpack(packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), 1 << 20))
        buffer[: len(data)] = data
        self._count += len(data)
        sources.check_unpacked_size(self._path, self._packed_size, self._count)
        return len(data)


@contextmanager
def _open_raw(path: InputFile) -> Iterator[tuple[IO[bytes], Callable[..., Any] | None]]:
    """Yield the file as stored and its decompressor, if any. Read errors become messages."""
    if isinstance(path, Path) and path.is_fifo():  # opening one waits for a writer
        raise TilewrightError(f"{path} is a pipe. Save what it gives to a file first.")
    try:
        with path.open("rb") as file:
            magic = file.read(8)
            file.seek(0)
            matching = (opener for mark, opener in _DECOMPRESSORS.items() if magic.startswith(mark))
            yield file, next(matching, None)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TilewrightError(f"Cannot read {path}: {cause}.") from error


@contextmanager
def open_bytes(path: InputFile) -> Iterator[IO[bytes]]:
    """Yield the file's contents, decompressed."""
    with _open_raw(path) as (file, unpack):
        yield io.BufferedReader(_LimitedReader(path, file, unpack)) if unpack else file


def is_compressed(path: InputFile) -> bool:
    with _open_raw(path) as (_, unpack):
        return unpack is not None


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar" and b"\0" in head[:257]


def is_parquet(path: InputFile) -> bool:
    with open_bytes(path) as file:
        return file.read(4) == b"PAR1"


def read_lines(path: InputFile, unicode_only: bool = False) -> Iterator[str]:
    """Yield the lines of a text file, with their endings.

    `unicode_only` gives up Windows-1252 to need only the standard library, for the bare runner.
    """
    with open_bytes(path) as file:
        _check_is_text(head := file.read(512), path, unicode_only)
        encoding = _encoding(head + file.read(_SAMPLE_BYTES), unicode_only)
    limit = sources.MAX_LINE_LENGTH
    with open_bytes(path) as file:
        text = io.TextIOWrapper(file, encoding, "replace", newline="")
        for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), 1):
            if len(line) > limit:
                raise TilewrightError(
                    f"{path}, line {number} has over {limit:,} characters, which is the limit. "
                    "Write one row on each line."
                )
            yield _clean_line(line)


def _encoding(sample: bytes, unicode_only: bool) -> str | None:
    """Return the encoding's name. chardet names none for text rich in terminal colours."""
    if unicode_only:
        return json.detect_encoding(sample)
    import chardet

    return chardet.detect(sample, max_bytes=_SAMPLE_BYTES, include_encodings=_ENCODINGS)["encoding"]


def _check_is_text(head: bytes, path: InputFile, unicode_only: bool) -> None:
    if head.startswith(_SPREADSHEETS):
        raise TilewrightError(f"{path} is a spreadsheet or a zip archive. Save the table as CSV.")
    if is_tar(head):
        raise TilewrightError(f"{path} is a tar archive that cannot be read here. Unpack it first.")
    if b"\0" in head:  # UTF-16 has these too, so judge the characters
        text = io.TextIOWrapper(io.BytesIO(head), _encoding(head, unicode_only), "replace").read()
        if "\0" in text and re.search("[\x01-\x08]", text):
            raise NotTextError(f"{path} is not a text file. Give CSV, JSON Lines or Parquet.")


def _clean_line(line: str) -> str:
    """Remove terminal colours and stray marks, and turn a Markdown fence into a blank line."""
    # Concatenated files keep their byte-order marks, and a log rotated in place starts with zeros.
    line = line.lstrip("\ufeff\0")
    if "\x1b" in line:
        line = _COLOURS.sub("", line)
    return "\n" if line.startswith("```") else unicodedata.normalize("NFC", line)
