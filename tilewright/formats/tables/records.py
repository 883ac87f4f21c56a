"""Reads JSON objects, one a line or in one array, as rows."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.formats.sources import Source

# An object's line number, why it is unreadable (or None), and its cells by name.
Record = tuple[int, str | None, dict[str, object]]

_ENCODER = json.JSONEncoder(default=str)
_BETWEEN_OBJECTS = re.compile(r"[\s,]*")
_HALF_A_CHARACTER = re.compile(r"\\u[dD][89a-fA-F]")


def as_text(name: str, values: Sequence[object]) -> pl.Series:
    """A column of JSON's values. All but text is spelled as JSON has it."""
    # A column of one plain type is converted whole, which is ten times quicker.
    if set(map(type, values)) - {type(None)} in ({str}, {bool}, {int}):
        with contextlib.suppress(OverflowError, TypeError):  # an integer past 64 bits
            return pl.Series(name, values).cast(pl.String)
    cells = [v if v is None or isinstance(v, str) else _ENCODER.encode(v) for v in values]
    return pl.Series(name, cells, pl.String)


def json_lines(lines: Iterable[str]) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        text = line.strip().rstrip(",\x1a")
        if text and not text.startswith(("#", "//")):
            try:
                yield _record(number, json.loads(text), text)
            except (ValueError, RecursionError):
                yield _record(number, None, text)


def json_array(text: str, path: Source) -> Iterator[Record]:
    """Decodes one element at a time, so that each keeps the number of its line."""
    decoder = json.JSONDecoder()
    number, counted, end = 1, 0, text.index("[") + 1
    while not text.startswith("]", start := _next_element(text, end)):
        number += text.count("\n", counted, start)
        counted = start
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise TilewrightError(
                f"{path}, line {getattr(error, 'lineno', number)} is not valid JSON. "
                "Check the commas, quotes and brackets there."
            ) from error
        yield _record(number, value, text[start:end])
    if text[start + 1 :].strip("\x1a \t\r\n"):
        raise TilewrightError(f"{path} goes on after its array ends. Put all the rows in one.")


def _next_element(text: str, position: int) -> int:
    gap = _BETWEEN_OBJECTS.match(text, position)
    return gap.end() if gap else position


def _record(number: int, value: object, source: str) -> Record:
    if not isinstance(value, dict):
        return number, f"not a JSON object: {source[:200]}", {}
    if _HALF_A_CHARACTER.search(source):  # JSON can spell a lone surrogate; a frame cannot hold it
        value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return number, None, value
