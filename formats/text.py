"""Opens a file however it was compressed and encoded."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from formats.sources import Source
from workloads.errors import TilewrightError

_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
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
_LONGEST_LINE = 1 << 28  # a JSON array is often one line


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("as_windows_text", _as_windows_text)


@contextmanager
def open_bytes(path: Source) -> Iterator[IO[bytes]]:
    """The file's contents, unpacked. A fault while reading becomes a message."""
    try:
        with path.open("rb") as file:
            if not file.seekable():
                raise TilewrightError(f"{path} is a pipe. Save what it gives to a file first.")
            magic = file.read(8)
            file.seek(0)
            unpack = next((u for mark, u in _UNPACKERS.items() if magic.startswith(mark)), None)
            yield unpack(file) if unpack else file
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TilewrightError(f"Cannot read {path}: {cause}.") from error


def is_parquet(path: Source) -> bool:
    with open_bytes(path) as file:
        return file.read(4) == b"PAR1"


def read_lines(path: Source) -> Iterator[str]:
    """The lines of a text file, with their endings."""
    with open_bytes(path) as file:
        head = file.read(512)
        file.seek(0)
        text = io.TextIOWrapper(file, _encoding(head, path), "as_windows_text", newline="")
        while line := text.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise TilewrightError(f"{path} has a line of over 268 million characters.")
            yield _cleaned(line)


def _cleaned(line: str) -> str:
    """A line less what terminals, chats and other systems add. A fence becomes a blank line."""
    # Files that were joined keep their marks, and a log rotated in place starts with zeros.
    line = line.lstrip("\ufeff\0")
    if "\x1b" in line:
        line = _COLOURS.sub("", line)
    return "\n" if line.startswith("```") else unicodedata.normalize("NFC", line)


def _encoding(head: bytes, path: Source) -> str:
    if head.startswith(_SPREADSHEETS):
        raise TilewrightError(f"{path} is a spreadsheet or a zip archive. Save the table as CSV.")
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
