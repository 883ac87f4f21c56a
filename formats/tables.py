"""Reads CSV, JSON Lines or Parquet, told apart by content, into columns of text."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from formats.text import open_bytes, read_lines
from workloads.errors import TilewrightError

LINE, FAULT = "@line", "@fault"  # no header can give these names

_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 100  # lines
_CHUNK_ROWS = 50_000
_EMPTY_CELLS = ["", "null", "NULL", "None", "NA", "N/A", "n/a", "#N/A", "\\N"]

# Given a row's cells as column names, says whether that row is the header.
HeaderTest = Callable[[Sequence[str]], bool]


@dataclass(frozen=True)
class Table:
    """Every cell is text or null. `LINE` says where a row was; `FAULT`, why it was unreadable."""

    path: Path
    frame: pl.DataFrame
    typed_by_hand: bool  # so numbers may be spelled as a locale has them

    @property
    def columns(self) -> list[str]:
        return [name for name in self.frame.columns if name not in (LINE, FAULT)]

    def column(self, name: str) -> pl.Series:
        if name in self.frame.columns:
            return self.frame[name]
        return pl.Series(name, [], pl.String).extend_constant(None, len(self.frame))

    def where(self, row: int) -> str:
        return f"{self.path}, line {self.frame[LINE][row]}"


def column_name(header: str) -> str:
    """`Time (µs)` and `time_us` are the same column."""
    return re.sub(r"[\W_]+", "_", re.sub("[µμ]", "u", header.lower())).strip("_")


def read_table(
    path: Path, is_header: HeaderTest, needs: str, unheaded: Sequence[str] = ()
) -> Table:
    """`needs` describes the header, for a file that lacks it.

    With `unheaded`, a file whose first row is all whole numbers has those columns.
    """
    with open_bytes(path) as file:
        if file.read(4) == b"PAR1":
            file.seek(0)
            return _table(path, _parquet(file.read(), path), is_header, needs, False)
    lines = read_lines(path)
    head = list(itertools.islice(lines, _HEADER_WITHIN))
    first = next((line.lstrip() for line in head if line.strip()), None)
    if first is None:
        raise TilewrightError(f"{path} is empty.")
    numbered = itertools.chain(head, lines)
    if first.startswith("{"):
        return _table(path, _json_lines(numbered), is_header, needs, False)
    found = _find_header(head, is_header, unheaded)
    if not found:
        raise TilewrightError(f"{path} has no header with {needs}. It starts: {first[:80]!r}.")
    return _table(path, _delimited(numbered, path, *found), is_header, needs, True)


def _table(
    path: Path, frame: pl.DataFrame, is_header: HeaderTest, needs: str, typed_by_hand: bool
) -> Table:
    headers = [header for header in frame.columns if header not in (LINE, FAULT)]
    names = _names(headers, path)
    if not is_header(list(names.values())):
        raise TilewrightError(f"{path} needs {needs}. Its columns: {', '.join(headers) or 'none'}.")
    cells = [
        frame[header].str.strip_chars().replace(_EMPTY_CELLS, None).alias(name)
        for header, name in names.items()
    ]
    frame = pl.DataFrame([*cells, frame[LINE], frame[FAULT]])
    frame = frame.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    if frame.is_empty():
        raise TilewrightError(f"{path} has a header but no rows.")
    return Table(path, frame, typed_by_hand)


def _names(headers: Iterable[str], path: Path) -> dict[str, str]:
    """The name of each header. One with no name is a row number or a trailing separator."""
    names: dict[str, str] = {}
    for header in headers:
        name = column_name(header)
        if name in names.values():
            raise TilewrightError(f"{path} has two columns named {name}. Rename or remove one.")
        if not re.fullmatch(r"|unnamed_\d+|index_level_\d+", name):
            names[header] = name
    return names


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, default=str)


def _parquet(data: bytes, path: Path) -> pl.DataFrame:
    try:
        frame = pl.read_parquet(io.BytesIO(data))
        columns = [
            pl.Series(column.name, map(_as_text, column.to_list()), pl.String)
            if column.dtype.is_nested()
            else column.cast(pl.String)
            for column in frame
        ]
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise TilewrightError(f"{path} is a damaged Parquet file: {error}") from error
    numbered = pl.DataFrame(columns).with_row_index(LINE, 1).cast({LINE: pl.Int64})
    return numbered.with_columns(pl.lit(None, pl.String).alias(FAULT))


def _in_chunks(rows: Iterator[dict[str, object]]) -> pl.DataFrame:
    frames = [pl.DataFrame(schema={LINE: pl.Int64, FAULT: pl.String})]
    while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
        schema = dict.fromkeys(itertools.chain.from_iterable(chunk), pl.String)
        frames.append(pl.from_dicts(chunk, {**schema, LINE: pl.Int64}))
    return pl.concat(frames, how="diagonal")


def _json_lines(lines: Iterable[str]) -> pl.DataFrame:
    def rows() -> Iterator[dict[str, object]]:
        for number, line in enumerate(lines, 1):
            try:
                cells = {name: _as_text(value) for name, value in json.loads(line).items()}
                "".join(filter(None, cells.values())).encode()  # refuses half a surrogate pair
                yield {**cells, LINE: number, FAULT: None}
            except (ValueError, AttributeError, RecursionError):
                if line.strip():
                    yield {LINE: number, FAULT: f"not a JSON object: {line.strip()[:200]}"}

    return _in_chunks(rows())


def _split(lines: Iterable[str], separator: str) -> "csv.Reader":
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _find_header(
    head: Sequence[str], is_header: HeaderTest, unheaded: Sequence[str]
) -> tuple[int, str, list[str]] | None:
    """How many lines come before the rows, the separator, and the headers."""
    for index, line in enumerate(head):
        for separator in _SEPARATORS:
            cells = [cell.strip() for cell in next(_split([line[:100_000]], separator), [])]
            if is_header([column_name(cell) for cell in cells]):
                return index + 1, separator, cells
            filled = [cell for cell in cells if cell]
            if 3 <= len(filled) <= len(unheaded) and all(map(str.isdecimal, filled)):
                names = iter(unheaded)
                return index, separator, [next(names) if cell else "" for cell in cells]
    return None


def _delimited(
    lines: Iterable[str], path: Path, skipped: int, separator: str, headers: list[str]
) -> pl.DataFrame:
    _names(headers, path)
    reader = _split(itertools.islice(lines, skipped, None), separator)

    def rows() -> Iterator[dict[str, object]]:
        number = skipped + 1
        for cells in reader:
            if cells and cells != headers and not re.match(r"#|[-=|+: ]{3,}$|\x1a$", cells[0]):
                row: dict[str, object] = dict(zip(headers, cells, strict=False))
                if any(cell.strip() for cell in cells[len(headers) :]):
                    row[FAULT] = f"{len(cells)} cells under {len(headers)} headers"
                if any(cell.count(separator) > len(headers) and "\n" in cell for cell in cells):
                    raise csv.Error(f"the quote that opens on line {number} takes in other rows")
                yield row | {LINE: number}
            number = skipped + reader.line_num + 1

    try:
        frame = _in_chunks(rows())
    except csv.Error as error:
        raise TilewrightError(f"{path}, by line {skipped + reader.line_num}: {error}.") from error
    absent = {header for header in headers if header not in frame.columns}
    frame = frame.with_columns(pl.lit(None, pl.String).alias(header) for header in absent)
    # A spreadsheet would run a cell that starts like a formula, so writers put ' before it.
    return frame.with_columns(pl.exclude(LINE, FAULT).str.replace(r"^'([=+\-@])", "$1"))
