"""Finds the header and the separator of a CSV-like file, and splits its rows."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.formats.sources import Source

if TYPE_CHECKING:
    from _csv import Reader

# Given a row's cells as column names, says whether that row is the header.
HeaderTest = Callable[[Sequence[str]], bool]
# A row's line number, why it is unreadable (or None), then one cell for each header.
Row = list[int | str | None]

HEADER_WITHIN = 100  # lines

_SEPARATORS = ",;\t| "
_NO_SEPARATOR = "\x1f"
_NUMBER = re.compile(r"[-+]?\d[\d.,' ]*([eE][-+]?\d+)?")
_LONGEST_HEADER = 100_000  # the csv module refuses a cell much longer
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #N/A or #REF! is a cell
_FILLER = f'{_SEPARATORS}"-=+:\x1a\r\n'  # all there is in an empty row, a ruled line or DOS's end


@dataclass(frozen=True)
class Header:
    cells: list[str]
    separator: str
    rows_from: int  # how many lines come before the first row
    titles: tuple[int, ...]  # the lines above it that are neither blank nor comments


def column_name(header: str) -> str:
    """`Time (µs)` and `time_us` are the same column."""
    return re.sub(r"[\W_]+", "_", re.sub("[µμ]", "u", header.lower())).strip("_")


def find_header(head: Sequence[str], is_header: HeaderTest) -> Header | None:
    """The first line that passes for a header, unless a later one fits its rows better."""
    best: Header | None = None
    best_doubts = (True, True, True, True)
    for index, line in enumerate(head):
        for separator in _SEPARATORS:
            cells = _cells(line.lstrip("# "), separator)
            if not is_header([column_name(cell) for cell in cells]):
                continue
            below = next((_cells(row, separator) for row in head[index + 1 :] if _is_row(row)), [])
            fits = len(below) == len(cells)
            # A title or a comment can hold the words of a header, so it must match exactly.
            if separator != " " and _is_row(line):
                fits |= 1 < len(below) <= len(cells) or _width(below) == _width(cells)
            elif not fits:
                continue
            doubts = (_width(cells) == 1, not fits, separator == " ", not _is_row(line))
            is_repeat = best is not None and cells == best.cells and index >= best.rows_from
            if best is None or (doubts < best_doubts and not is_repeat):
                between = separator if len(cells) > 1 else _NO_SEPARATOR
                best, best_doubts = Header(cells, between, index + 1, _titles(head[:index])), doubts
            if not any(best_doubts):
                return best
    return best


def imply_header(head: Sequence[str], names: Sequence[str]) -> Header | None:
    """The first three or more of `names`, for a file whose rows are numbers under no header."""
    for (index, line), separator in itertools.product(enumerate(head), _SEPARATORS):
        cells = _cells(line, separator)
        if _width(cells) < 3 or not all(map(_NUMBER.fullmatch, filter(None, cells))):
            continue
        for number in reversed(_titles(head[:index])):
            above = _cells(head[number - 1], separator)
            if sum(bool(_NUMBER.fullmatch(cell)) for cell in above) >= 2:
                index = number - 1  # a damaged row, which must not pass for a title
            elif _width(above) == _width(cells) and number == index:
                return None  # a header with other names, so the order of its columns is unknown
        if _width(cells) > len(names):
            return None
        unused = iter(names)
        implied = [next(unused) if cell else "" for cell in cells]
        return Header(implied, separator, index, _titles(head[:index]))
    return None


def split_rows(lines: Iterable[str], header: Header, path: Source) -> Iterator[Row]:
    reader = _reader(itertools.islice(lines, header.rows_from, None), header.separator)
    width, number = len(header.cells), header.rows_from + 1
    try:
        for cells in reader:
            last = header.rows_from + reader.line_num
            if last > number and _swallows_rows(cells, header):
                raise csv.Error("a quote opens and takes in the rows after it")
            if cells != header.cells and _is_row(" ".join(cells)):
                if len(cells) == width:
                    yield [number, None, *cells]
                else:
                    yield [number, _misfit(cells, header), *(cells + [""] * width)[:width]]
            number = last + 1
    except csv.Error as error:
        raise TilewrightError(f"{path}, line {number}: {error}. Check its quotes.") from error


def split_plain(lines: Sequence[str], header: Header) -> pl.DataFrame | None:
    """Numbered columns, five times quicker than `split_rows`. None if any line needs its care."""
    if header.separator in (" ", _NO_SEPARATOR):
        return None
    width, line = len(header.cells), pl.col("line")
    frame = pl.DataFrame({"line": lines})
    is_plain = (
        (line.str.count_matches(header.separator, literal=True) == width - 1)
        & line.str.contains("[0-9]")
        & ~line.str.contains(r"[\"']|^\s*#")
        & ~line.str.contains(max(header.cells, key=len), literal=True)  # the header again
    )
    if not frame.select(is_plain.all()).item():
        return None
    cells = line.str.split_exact(header.separator, width - 1)
    return frame.select(cells.struct.rename_fields(list(map(str, range(width))))).unnest("line")


def _swallows_rows(cells: Sequence[str], header: Header) -> bool:
    cut_short = len(cells) < len(header.cells)
    least = max(len(header.cells) - 1, 1)
    return cut_short or any("\n" in c and c.count(header.separator) >= least for c in cells)


def _misfit(cells: Sequence[str], header: Header) -> str | None:
    """Editors add and drop empty cells at the end. Between spaces, any cell could be missing."""
    width = len(header.cells)
    if any(cell.strip() for cell in cells[width:]) or header.separator == " ":
        return f"{len(cells)} cells in a table of {width} columns"
    return None


def _reader(lines: Iterable[str], separator: str) -> "Reader":
    if separator == " ":
        lines = (line.replace("\t", " ").replace("\u00a0", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(_reader([line[:_LONGEST_HEADER]], separator), [])]


def _width(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_row(line: str) -> bool:
    return bool(line.strip(_FILLER)) and not _COMMENT.match(line)


def _titles(lines: Sequence[str]) -> tuple[int, ...]:
    return tuple(number for number, line in enumerate(lines, 1) if _is_row(line))
