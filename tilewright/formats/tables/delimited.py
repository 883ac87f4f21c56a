"""Finds the header and the separator of a CSV-like file, and splits its rows."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.formats.sources import InputFile

if TYPE_CHECKING:
    from _csv import Reader

# Given a row's cells as column names, says whether that row is the header.
HeaderTest = Callable[[Sequence[str]], bool]
# A row's line number, why it is unreadable (or None), then one cell for each header.
SplitRow = list[int | str | None]

HEADER_SEARCH_LINES = 100  # lines

_SEPARATORS = ",;\t| "
_NO_SEPARATOR = "\x1f"
_NUMBER = re.compile(r"[-+]?\d[\d.,' ]*([eE][-+]?\d+)?")
_MAX_HEADER_LENGTH = 100_000  # the csv module refuses a cell much longer
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's #N/A or #REF! is a cell
_FILLER = f'{_SEPARATORS}"-=+:\x1a\r\n'  # makes up an empty row, a rule or DOS's end-of-file mark


@dataclass(frozen=True)
class TableHeader:
    cells: list[str]
    separator: str
    rows_from: int  # how many lines come before the first row
    titles: tuple[int, ...]  # the lines above it that are neither blank nor comments


def column_name(header: str) -> str:
    """Normalise a header, so that `Time (µs)` and `time_us` name the same column."""
    # An undecodable character stays, or what is left of `µs` would be read as seconds.
    return re.sub(r"([^\w\ufffd]|_)+", "_", re.sub("[µμ]", "u", header.lower())).strip("_")


def find_header(head: Sequence[str], is_header: HeaderTest) -> TableHeader | None:
    """Return the first line that passes `is_header`, unless a later one fits its rows better."""
    best: TableHeader | None = None
    best_penalties = (True, True, True, True)
    for index, line in enumerate(head):
        for separator in _SEPARATORS:
            cells = _split_line(line.lstrip("# "), separator)
            if not is_header([column_name(cell) for cell in cells]):
                continue
            below = next(
                (_split_line(row, separator) for row in head[index + 1 :] if _is_row(row)), []
            )
            matches_rows = len(below) == len(cells)
            # A title or a comment can hold the words of a header, so it must match exactly.
            if separator != " " and _is_row(line):
                matches_rows |= 1 < len(below) <= len(cells) or _count_filled(
                    below
                ) == _count_filled(cells)
            elif not matches_rows:
                continue
            penalties = (
                _count_filled(cells) == 1,
                not matches_rows,
                separator == " ",
                not _is_row(line),
            )
            is_repeat = best is not None and cells == best.cells and index >= best.rows_from
            if best is None or (penalties < best_penalties and not is_repeat):
                delimiter = separator if len(cells) > 1 else _NO_SEPARATOR
                best, best_penalties = (
                    TableHeader(cells, delimiter, index + 1, _title_lines(head[:index])),
                    penalties,
                )
            if not any(best_penalties):
                return best
    return best


def infer_header(head: Sequence[str], names: Sequence[str]) -> TableHeader | None:
    """Return a header of the first three or more `names`, if the file has only rows of numbers."""
    for (index, line), separator in itertools.product(enumerate(head), _SEPARATORS):
        cells = _split_line(line, separator)
        if _count_filled(cells) < 3 or not all(map(_NUMBER.fullmatch, filter(None, cells))):
            continue
        for number in reversed(_title_lines(head[:index])):
            above = _split_line(head[number - 1], separator)
            if sum(bool(_NUMBER.fullmatch(cell)) for cell in above) >= 2:
                index = number - 1  # a damaged row, not a title
            elif _count_filled(above) == _count_filled(cells) and number == index:
                return None  # a header with other names, so the order of its columns is unknown
        if _count_filled(cells) > len(names):
            return None
        unused = iter(names)
        implied = [next(unused) if cell else "" for cell in cells]
        return TableHeader(implied, separator, index, _title_lines(head[:index]))
    return None


def split_rows(lines: Iterable[str], header: TableHeader, path: InputFile) -> Iterator[SplitRow]:
    """Yield each row below the header, skipping comments, rules and repeats of the header."""
    unread, behind = itertools.tee(itertools.islice(lines, header.rows_from, None))
    reader = _csv_reader(unread, header.separator)
    width, number = len(header.cells), header.rows_from + 1
    try:
        for cells in reader:
            last = header.rows_from + reader.line_num
            _, *further_lines = itertools.islice(behind, last - number + 1)
            if further_lines and _has_unclosed_quote(cells, header):
                raise csv.Error("a quote opens and takes in the rows after it")
            if cells != header.cells and _is_row(" ".join(cells)):
                misfit = None if len(cells) == width else _cell_count_error(cells, header)
                yield [number, misfit, *(cells + [""] * width)[:width]]
                if misfit and further_lines:  # a stray quote ran on to one in a later row
                    rest = itertools.chain(itertools.repeat("", number), further_lines)
                    yield from split_rows(rest, replace(header, rows_from=number), path)
            number = last + 1
    except csv.Error as error:
        raise TilewrightError(f"{path}, line {number}: {error}. Check its quotes.") from error


def split_plain(lines: Sequence[str], header: TableHeader) -> pl.DataFrame | None:
    """Split simple lines into numbered columns, five times faster than `split_rows`.

    Returns None if any line has quotes, a comment or the wrong number of cells.
    """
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


def _has_unclosed_quote(cells: Sequence[str], header: TableHeader) -> bool:
    cut_short = len(cells) < len(header.cells)
    min_separators = max(len(header.cells) - 1, 1)
    return cut_short or any(
        "\n" in c and c.count(header.separator) >= min_separators for c in cells
    )


def _cell_count_error(cells: Sequence[str], header: TableHeader) -> str | None:
    """Return an error if a row of the wrong width cannot be padded or trimmed safely.

    Editors add and drop empty cells at the end. With spaces as separators, any cell may be missing.
    """
    width = len(header.cells)
    if any(cell.strip() for cell in cells[width:]) or header.separator == " ":
        return f"{len(cells)} cells in a table of {width} columns"
    return None


def _csv_reader(lines: Iterable[str], separator: str) -> "Reader":
    if separator == " ":
        lines = (line.replace("\t", " ").replace("\u00a0", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split_line(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(_csv_reader([line[:_MAX_HEADER_LENGTH]], separator), [])]


def _count_filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _is_row(line: str) -> bool:
    return bool(line.strip(_FILLER)) and not _COMMENT.match(line)


def _title_lines(lines: Sequence[str]) -> tuple[int, ...]:
    return tuple(number for number, line in enumerate(lines, 1) if _is_row(line))
