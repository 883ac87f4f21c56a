"""Tells a table's format from its content, and names its columns."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.formats import limits
from tilewright.formats.sources import Source
from tilewright.formats.tables import delimited
from tilewright.formats.tables.base import FAULT, LINE, Table
from tilewright.formats.tables.delimited import HEADER_WITHIN, HeaderTest, column_name
from tilewright.formats.tables.records import Record, as_text, json_array, json_lines
from tilewright.formats.text import is_parquet, open_bytes, read_lines

_CHUNK_ROWS = 20_000
_CELL_BYTES = 4  # about what one takes in CSV. Parquet can hold a million like ones in a few
_PLACE = pl.Schema({LINE: pl.Int64, FAULT: pl.String})
_PARQUET_FAULTS = (
    OSError, ValueError, TypeError, NotImplementedError,  # the bases of Arrow's errors
    pl.exceptions.PolarsError, pl.exceptions.PanicException,
)  # fmt: skip

T = TypeVar("T")


def read_table(
    path: Source,
    is_header: HeaderTest,
    needs: str,
    unheaded: Sequence[str] = (),
    cure: str = "Add one.",
) -> Table:
    """`needs` describes the header, and `cure` says what to do, for a file that lacks it.

    With `unheaded`, rows of numbers under no header have those columns.
    """
    lacking = f"has no header with {needs}. {cure}"
    table = _parquet(path) if is_parquet(path) else _text(path, is_header, unheaded, lacking)
    frame = table.frame.with_columns(pl.col(table.columns).str.strip_chars().replace("", None))
    frame = frame.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    if not table.columns:
        table.refuse(table.frame[FAULT], "Write one object for each row.")
    if not is_header(table.columns):
        found = ", ".join(table.headers.values())[:400] or "none"
        raise TilewrightError(f"{path} needs {needs}. Its columns: {found}.")
    if frame.is_empty():
        raise TilewrightError(f"{path} has a header but no rows.")
    return replace(table, frame=frame)


def _text(path: Source, is_header: HeaderTest, unheaded: Sequence[str], lacking: str) -> Table:
    rest = read_lines(path)
    head = list(itertools.islice(rest, HEADER_WITHIN))
    lines = itertools.chain(head, rest)
    filled = [line.strip() for line in head if line.strip()]
    if not filled:
        raise TilewrightError(f"{path} is empty.")
    first = next((line for line in filled if not line.startswith(("#", "//"))), filled[0])
    if first.startswith("{"):
        return _records(path, json_lines(lines))
    if re.match(r"\[\s*($|[{\]])", first):
        return _records(path, json_array("".join(lines), path))
    notices = []
    header = delimited.find_header(head, is_header)
    if not header and (header := delimited.imply_header(head, unheaded)):
        names = ", ".join(filter(None, header.cells))
        notices.append(f"It has no header, so its columns are taken as {names}.")
    if not header:
        raise TilewrightError(f"{path} {lacking} It starts: {first[:80]!r}.")
    if header.titles:
        numbers = ", ".join(map(str, header.titles))
        notices.append(f"Passed over what is above the table, on line {numbers}.")
    table = _named(path, _rows(lines, header, path), header.cells)
    return replace(table, typed_by_hand=True, notices=tuple(notices))


def _chunks(rows: Iterator[T]) -> Iterator[list[T]]:
    """Python's objects take ten times the memory of a frame, so few are held at once."""
    while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
        yield chunk


def _rows(lines: Iterator[str], header: delimited.Header, path: Source) -> pl.DataFrame:
    positions = [str(position) for position in range(len(header.cells))]
    schema = pl.Schema([*_PLACE.items(), *((position, pl.String()) for position in positions)])
    frames, done = [], header.rows_from
    lines = itertools.islice(lines, done, None)
    for chunk in _chunks(lines):
        if (plain := delimited.split_plain(chunk, header)) is None:
            rest = itertools.chain(itertools.repeat("", done), chunk, lines)
            rows = delimited.split_rows(rest, replace(header, rows_from=done), path)
            frames += [pl.DataFrame(some, schema, orient="row") for some in _chunks(rows)]
            break
        numbers = pl.int_range(done + 1, done + len(chunk) + 1).alias(LINE)
        frames.append(plain.select(numbers, pl.lit(None, pl.String).alias(FAULT), *positions))
        done += len(chunk)
    # A spreadsheet would run a cell that starts like a formula, so writers put ' before it.
    unguarded = pl.col(positions).str.replace(r"^'([=+\-@])", "$1")
    return pl.concat([schema.to_frame(), *frames]).with_columns(unguarded)


def _records(path: Source, records: Iterator[Record]) -> Table:
    positions: dict[str, str] = {}
    frames = [_PLACE.to_frame()]
    for chunk in _chunks(records):
        numbers, faults, rows = zip(*chunk, strict=True)
        columns = [pl.Series(LINE, numbers, pl.Int64), pl.Series(FAULT, faults, pl.String)]
        for key in dict.fromkeys(itertools.chain.from_iterable(rows)):
            position = positions.setdefault(key, str(len(positions)))
            columns.append(as_text(position, [row.get(key) for row in rows]))
        frames.append(pl.DataFrame(columns))
    return _named(path, pl.concat(frames, how="diagonal"), list(positions))


def _parquet(path: Source) -> Table:
    with open_bytes(path) as file:
        data = file.read()
    import pyarrow.parquet

    try:
        footer = pyarrow.parquet.read_metadata(io.BytesIO(data))
        groups = map(footer.row_group, range(footer.num_row_groups))
        size = sum(max(g.total_byte_size, g.num_rows * g.num_columns * _CELL_BYTES) for g in groups)
        limits.check_unpacked(path, len(data), size)
        # On a damaged file, the reader of Polars itself can panic and print a backtrace.
        stored = pl.read_parquet(io.BytesIO(data), use_pyarrow=True)
        columns = {
            str(position): as_text(column.name, column.to_list())
            if column.dtype.is_nested() or column.dtype == pl.Duration
            else column.cast(pl.String)
            for position, column in enumerate(stored)
        }
    except _PARQUET_FAULTS as error:
        raise TilewrightError(f"{path} is a damaged Parquet file: {error}") from error
    frame = pl.DataFrame(columns).with_row_index(LINE, 1).cast({LINE: pl.Int64})
    return _named(path, frame.with_columns(pl.lit(None, pl.String).alias(FAULT)), stored.columns)


def _named(path: Source, frame: pl.DataFrame, headers: Sequence[str]) -> Table:
    """Names numbered columns. One with no name is a row number or a trailing separator."""
    spellings: dict[str, str] = {}
    columns = []
    for position, header in enumerate(headers):
        name = column_name(header)
        if name in spellings:
            raise TilewrightError(f"{path} has two columns named {name}. Rename or remove one.")
        if not re.fullmatch(r"|unnamed_\d+|index_level_\d+", name):
            spellings[name] = header
            columns.append(frame[str(position)].alias(name))
    return Table(path, pl.DataFrame([*columns, frame[LINE], frame[FAULT]]), spellings)
