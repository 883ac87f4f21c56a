"""Detects a table's format from its content, and reads it into named columns of text."""

import contextlib
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeVar

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.formats import sources
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import delimited
from tilewright.formats.tables.delimited import HEADER_SEARCH_LINES, HeaderTest, column_name
from tilewright.formats.text import is_parquet, open_bytes, read_lines

# An object's line number, why it is unreadable (or None), and its cells by name.
JsonRecord = tuple[int, str | None, dict[str, object]]

_ENCODER = json.JSONEncoder(default=str)
_BETWEEN_OBJECTS = re.compile(r"[\s,]*")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")

LINE, PARSE_ERROR = "@line", "@parse_error"  # no header can give these names

_REPEAT_MARK = "@"  # beside `rows`, the header ROWS gives a column such as rows@3

NULL_WORDS = ["null", "NULL", "None", "NA", "N/A", "n/a", "#N/A", "\\N"]

_CHUNK_ROWS = 20_000
_CELL_BYTES = 4  # about a cell's size in CSV; Parquet packs a million equal cells into a few bytes
_ROW_METADATA = pl.Schema({LINE: pl.Int64, PARSE_ERROR: pl.String})
_PARQUET_ERRORS = (
    OSError, ValueError, TypeError, NotImplementedError,  # the bases of Arrow's errors
    pl.exceptions.PolarsError, pl.exceptions.PanicException,
)  # fmt: skip

T = TypeVar("T")


def _json_text_column(name: str, values: Sequence[object]) -> pl.Series:
    """Return JSON values as a text column. Anything but a string is written as JSON."""
    # A column of one plain type is converted whole, which is ten times quicker.
    if set(map(type, values)) - {type(None)} in ({str}, {bool}, {int}):
        with contextlib.suppress(OverflowError, TypeError):  # an integer past 64 bits
            return pl.Series(name, values).cast(pl.String)
    cells = [v if v is None or isinstance(v, str) else _ENCODER.encode(v) for v in values]
    return pl.Series(name, cells, pl.String)


def parse_json_lines(lines: Iterable[str]) -> Iterator[JsonRecord]:
    """Yield a record for each line that is not blank or a comment. A bad line gives an error."""
    for number, line in enumerate(lines, 1):
        text = line.strip().rstrip(",\x1a")
        if text and not text.startswith(("#", "//")):
            try:
                yield _json_record(number, json.loads(text), text)
            except (ValueError, RecursionError):
                yield _json_record(number, None, text)


def _parse_json_array(text: str, path: InputFile) -> Iterator[JsonRecord]:
    """Yield a record for each element. They are decoded one by one to keep their line numbers."""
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
        yield _json_record(number, value, text[start:end])
    if text[start + 1 :].strip("\x1a \t\r\n"):
        raise TilewrightError(f"{path} goes on after its array ends. Put all the rows in one.")


def _next_element(text: str, position: int) -> int:
    gap = _BETWEEN_OBJECTS.match(text, position)
    return gap.end() if gap else position


def _json_record(number: int, value: object, source: str) -> JsonRecord:
    if not isinstance(value, dict):
        return number, f"not a JSON object: {source[:200]}", {}
    if _SURROGATE_ESCAPE.search(source):  # JSON allows a lone surrogate, and Polars does not
        value = json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return number, None, value


@dataclass(frozen=True)
class TextTable:
    """A table whose every cell is text or null.

    The column `LINE` has each row's line number, and `PARSE_ERROR` says why a row is unreadable.
    """

    path: InputFile
    frame: pl.DataFrame
    headers: Mapping[str, str]  # each column's name as the file spelled it
    locale_numbers: bool = False  # whether numbers may be written as 1.234,5 or 1 234
    notices: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [name for name in self.frame.columns if name not in (LINE, PARSE_ERROR)]

    def column(self, name: str) -> pl.Series:
        """Return a column, with null for words such as N/A. An absent column is all null."""
        if name in self._columns_with_null_words:
            return self.frame[name].replace(NULL_WORDS, None)
        if name in self.frame.columns:
            return self.frame[name]
        return pl.Series(name, [None], pl.String).new_from_index(0, len(self.frame))

    def find_column(self, spelling: str) -> str | None:
        """Return the column with exactly this header, or else with one like it, or None."""
        exact = (name for name in self.columns if self.headers.get(name) == spelling.strip())
        alike = column_name(spelling)
        return next(exact, alike if alike in self.columns else None)

    def check_distinct_names(self) -> None:
        """Raise if two headers differ only in case or punctuation."""
        for name in self.columns:
            if (plain := name.partition(_REPEAT_MARK)[0]) != name and plain in self.columns:
                raise _repeated_name_error(self.path, plain)

    @cached_property
    def _columns_with_null_words(self) -> set[str]:
        found = self.frame.select(pl.col(pl.String).is_in(NULL_WORDS).any())
        return {column.name for column in found if column[0]}

    def with_columns(self, **columns: pl.Expr | pl.Series) -> Self:
        return replace(self, frame=self.frame.with_columns(**columns))

    def filter(self, kept: pl.Series) -> Self:
        return replace(self, frame=self.frame.filter(kept))

    def rows_as_json(self, selected: pl.Series) -> pl.Series:
        """Return each selected row as a JSON object of its cells. Quarantine stores this text."""
        return self.frame.filter(selected).select(self.columns).to_struct().struct.json_encode()

    def location(self, row: int) -> str:
        return f"{self.path}, line {self.frame[LINE][row]}"

    def raise_first_error(
        self, errors: pl.Series, advice: str = "Correct or remove that row."
    ) -> None:
        """Raise `TilewrightError` for the first row that has an error."""
        for row in errors.is_not_null().arg_true()[:1]:
            raise TilewrightError(f"{self.location(row)}: {errors[row]}. {advice}")


def read_table(
    path: InputFile,
    is_header: HeaderTest,
    needs: str,
    headerless_columns: Sequence[str] = (),
    advice: str = "Add one.",
    keep_case: bool = False,
) -> TextTable:
    """Read a table whose header passes `is_header`.

    If it has no such header, the error says that it `needs` one and ends with `advice`. With
    `headerless_columns`, a file of numbers with no header is read as having those columns. With
    `keep_case`, two headers may differ only in case, and `find_column` tells them apart.
    """
    no_header_message = f"has no header with {needs}. {advice}"
    table = (
        _read_parquet(path)
        if is_parquet(path)
        else _read_text_table(path, is_header, headerless_columns, no_header_message)
    )
    if not keep_case:
        table.check_distinct_names()
    frame = table.frame.filter(pl.any_horizontal(pl.exclude(LINE).is_not_null()))
    if not table.columns:
        table.raise_first_error(table.frame[PARSE_ERROR], "Write one object for each row.")
    if not is_header(table.columns):
        found = ", ".join(table.headers.values())[:400] or "none"
        raise TilewrightError(f"{path} needs {needs}. Its columns: {found}.")
    if frame.is_empty():
        raise TilewrightError(f"{path} has a header but no rows.")
    return replace(table, frame=frame)


def _read_text_table(
    path: InputFile,
    is_header: HeaderTest,
    headerless_columns: Sequence[str],
    no_header_message: str,
) -> TextTable:
    rest = read_lines(path)
    head = list(itertools.islice(rest, HEADER_SEARCH_LINES))
    lines = itertools.chain(head, rest)
    filled = [line.strip() for line in head if line.strip()]
    if not filled:
        raise TilewrightError(f"{path} is empty.")
    first = next((line for line in filled if not line.startswith(("#", "//"))), filled[0])
    if first.startswith("{"):
        return table_from_records(path, parse_json_lines(lines))
    if re.match(r"\[\s*($|[{\]])", first):
        return table_from_records(path, _parse_json_array("".join(lines), path))
    notices = []
    header = delimited.find_header(head, is_header)
    if not header and (header := delimited.infer_header(head, headerless_columns)):
        names = ", ".join(filter(None, header.cells))
        notices.append(f"It has no header, so its columns are taken as {names}.")
    if not header:
        raise TilewrightError(f"{path} {no_header_message} It starts: {first[:80]!r}.")
    if header.titles:
        numbers = ", ".join(map(str, header.titles))
        notices.append(f"Passed over what is above the table, on line {numbers}.")
    table = _with_column_names(path, _read_delimited_rows(lines, header, path), header.cells)
    return replace(table, locale_numbers=True, notices=tuple(notices))


def chunks(rows: Iterator[T]) -> Iterator[list[T]]:
    """Yield the rows in batches, since Python objects take ten times the memory of a frame."""
    while chunk := list(itertools.islice(rows, _CHUNK_ROWS)):
        yield chunk


def _read_delimited_rows(
    lines: Iterator[str], header: delimited.TableHeader, path: InputFile
) -> pl.DataFrame:
    positions = [str(position) for position in range(len(header.cells))]
    schema = pl.Schema(
        [*_ROW_METADATA.items(), *((position, pl.String()) for position in positions)]
    )
    frames, lines_read = [], header.rows_from
    lines = itertools.islice(lines, lines_read, None)
    for chunk in chunks(lines):
        if (plain := delimited.split_plain(chunk, header)) is None:
            rest = itertools.chain(itertools.repeat("", lines_read), chunk, lines)
            rows = delimited.split_rows(rest, replace(header, rows_from=lines_read), path)
            frames += [pl.DataFrame(batch, schema, orient="row") for batch in chunks(rows)]
            break
        numbers = pl.int_range(lines_read + 1, lines_read + len(chunk) + 1).alias(LINE)
        frames.append(plain.select(numbers, pl.lit(None, pl.String).alias(PARSE_ERROR), *positions))
        lines_read += len(chunk)
    # A spreadsheet would run a cell that starts like a formula, so writers put ' before it.
    unguarded = pl.col(positions).str.replace(r"^'([=+\-@])", "$1")
    return pl.concat([schema.to_frame(), *frames]).with_columns(unguarded)


def table_from_records(path: InputFile, records: Iterator[JsonRecord]) -> TextTable:
    positions: dict[str, str] = {}
    frames = [_ROW_METADATA.to_frame()]
    for chunk in chunks(records):
        numbers, errors, rows = zip(*chunk, strict=True)
        columns = [pl.Series(LINE, numbers, pl.Int64), pl.Series(PARSE_ERROR, errors, pl.String)]
        for key in dict.fromkeys(itertools.chain.from_iterable(rows)):
            position = positions.setdefault(key, str(len(positions)))
            columns.append(_json_text_column(position, [row.get(key) for row in rows]))
        frames.append(pl.DataFrame(columns))
    return _with_column_names(path, pl.concat(frames, how="diagonal"), list(positions))


def _read_parquet(path: InputFile) -> TextTable:
    with open_bytes(path) as file:
        data = file.read()
    import pyarrow.parquet

    try:
        footer = pyarrow.parquet.read_metadata(io.BytesIO(data))
        groups = map(footer.row_group, range(footer.num_row_groups))
        size = sum(max(g.total_byte_size, g.num_rows * g.num_columns * _CELL_BYTES) for g in groups)
        sources.check_unpacked_size(path, len(data), size)
        # On a damaged file, the reader of Polars itself can panic and print a backtrace.
        stored = pl.read_parquet(io.BytesIO(data), use_pyarrow=True)
        columns = {
            str(position): _json_text_column(column.name, column.to_list())
            if column.dtype.is_nested() or column.dtype == pl.Duration
            else column.cast(pl.String)
            for position, column in enumerate(stored)
        }
    except _PARQUET_ERRORS as error:
        raise TilewrightError(f"{path} is a damaged Parquet file: {error}") from error
    frame = pl.DataFrame(columns).with_row_index(LINE, 1).cast({LINE: pl.Int64})
    return _with_column_names(
        path, frame.with_columns(pl.lit(None, pl.String).alias(PARSE_ERROR)), stored.columns
    )


def _with_column_names(path: InputFile, frame: pl.DataFrame, headers: Sequence[str]) -> TextTable:
    """Name the numbered columns, and drop unnamed ones: row numbers or a trailing separator."""
    spellings: dict[str, str] = {}
    columns = []
    headers = [header.strip() for header in headers]
    for position, header in enumerate(headers):
        if re.fullmatch(r"|unnamed_\d+|index_level_\d+", name := column_name(header)):
            continue
        if header in spellings.values():
            raise _repeated_name_error(path, name)
        if name in spellings or (name != header and name in headers):
            name += f"{_REPEAT_MARK}{position}"
        spellings[name] = header
        columns.append(frame[str(position)].str.strip_chars().replace("", None).alias(name))
    return TextTable(path, pl.DataFrame([*columns, frame[LINE], frame[PARSE_ERROR]]), spellings)


def _repeated_name_error(path: InputFile, name: str) -> TilewrightError:
    return TilewrightError(f"{path} has two columns named {name}. Rename or remove one.")
