"""Reads the runner's journal (JSON Lines with a format header) by its fixed schema.

Values go from JSON straight into typed columns. A journal that was edited so that it no longer
fits the schema is read as any other table, which explains each cell that it cannot parse.
"""

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.files import check_format_header, format_header
from tilewright.core.ops import parse_problem
from tilewright.core.status import RESULTS_VERSION, Status
from tilewright.formats.native import config_columns, read_native
from tilewright.formats.problems import ReadOptions
from tilewright.formats.results import (
    CONFIG_COLUMNS,
    PROBLEM_COLUMNS,
    TEXT_COLUMNS,
    ParsedResults,
    axis_names,
    problem_columns,
    work_columns,
)
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import LINE, PARSE_ERROR, TextTable
from tilewright.formats.tables.reader import (
    NULL_WORDS,
    JsonRecord,
    chunks,
    parse_json_lines,
    table_from_records,
)
from tilewright.formats.text import read_lines

_FIRST_CHARACTERS = json.dumps(format_header("results", RESULTS_VERSION)).partition(",")[0]
_SCHEMA: dict[str, pl.DataType] = {
    **dict.fromkeys((*TEXT_COLUMNS, "format", "problem", "status", "branch"), pl.String()),
    **dict.fromkeys(("date", "measured_at"), pl.String()),  # ISO 8601
    **dict.fromkeys(("format_version", "cu_count", "occupancy", "programs"), pl.Int64()),
    **dict.fromkeys(("time_us", "rel_error", "flops", "bytes"), pl.Float64()),
    "samples_us": pl.List(pl.Float64),
    "disturbed": pl.Boolean(),
}
_STATUSES = {status.value for status in Status}


class _SchemaMismatchError(Exception):
    """A JSON object is not a row as the runner writes it."""


class _JournalLines(TextTable):
    """Holds each row as its line of JSON, and makes text cells only for quarantined rows."""

    def rows_as_json(self, selected: pl.Series) -> pl.Series:
        all_keys: JsonRecord = (0, None, dict.fromkeys(self.headers))
        records = parse_json_lines(self.frame["text"].filter(selected))
        table = table_from_records(self.path, itertools.chain([all_keys], records))
        return table.rows_as_json(table.frame[LINE] > 0)


def is_journal(head: Sequence[str]) -> bool:
    """Return whether a file that starts with these lines is a journal."""
    return bool(head) and head[0].startswith(_FIRST_CHARACTERS)


def read_journal(path: InputFile, *, keep_unfinished: bool = False) -> ParsedResults:
    """Read a journal. A line that is not a JSON object becomes a row with a `fault`.

    A last line with no newline was cut short by a kill, and the runner will time its instance
    again. It is left out unless `keep_unfinished` is set.
    """
    lines = list(read_lines(path))
    if lines and not (keep_unfinished or lines[-1].endswith(("\n", "\r"))):
        lines.pop()
    if not lines:
        raise TilewrightError(f"{path} is empty.")
    try:
        return _read_by_schema(path, lines)
    except _SchemaMismatchError:
        results = read_native(path, ReadOptions())
    return results.filter(results.frame["line"] <= len(lines))


def _read_by_schema(path: InputFile, lines: Sequence[str]) -> ParsedResults:
    keys: dict[str, str] = {}  # in the order of the file
    frames = []
    for records in chunks(parse_json_lines(lines)):
        keys |= {key: key for _, _, row in records for key in row}
        if keys.keys() - {*_SCHEMA, "config"}:
            raise _SchemaMismatchError  # any other key is an axis or a column of the user's own
        try:
            frames.append(_typed_rows(records))
        except (TilewrightError, TypeError, OverflowError, pl.exceptions.PolarsError) as error:
            raise _SchemaMismatchError from error
    if not keys:
        raise _SchemaMismatchError
    frame = pl.concat(frames)
    for header in frame.select("format", "format_version").drop_nulls().unique().to_dicts():
        check_format_header(header, "results", RESULTS_VERSION, path)
    text = pl.Series(lines).gather(frame["line"] - 1)
    original = frame.select(text=text, **{LINE: "line", PARSE_ERROR: "fault"})
    frame = frame.drop("format", "format_version")
    return ParsedResults(
        frame, _JournalLines(path, original, keys), axis_names(frame["config"]), ()
    )


def _typed_rows(records: Sequence[JsonRecord]) -> pl.DataFrame:
    numbers, errors, rows = zip(*records, strict=True)
    if not all(error or _is_complete(row) for _, error, row in records):
        raise _SchemaMismatchError
    for name, dtype in _SCHEMA.items():  # Polars would convert silently, as from true to 1
        allowed = {type(None), dtype.to_python(), *([int] if dtype.is_float() else [])}
        if not {type(row.get(name)) for row in rows} <= allowed:
            raise _SchemaMismatchError
    measured_at = pl.col("measured_at").str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%:z", time_unit="us")
    keys = [row.get("problem") for row in rows]
    problems = _derive(keys, _problem_columns, PROBLEM_COLUMNS)
    configs = list(
        zip((row.get("config") for row in rows), problems["dims"].is_not_null(), strict=True)
    )
    typed = pl.from_dicts(rows, _SCHEMA)
    work = work_columns(pl.lit(typed["flops"]), pl.lit(typed["bytes"]))
    return typed.drop("bytes").with_columns(
        pl.col(TEXT_COLUMNS).str.strip_chars().replace(["", *NULL_WORDS], None),
        *problems.with_columns(work),
        *_derive(configs, lambda pair: config_columns(*pair), CONFIG_COLUMNS),
        date=pl.col("date").str.to_date("%Y-%m-%d"),
        measured_at=measured_at.dt.replace_time_zone(None),
        status=pl.col("status").fill_null(Status.OK.value),
        stated_tflops=pl.lit(None, pl.Float64),
        line=pl.Series(numbers, dtype=pl.Int64),
        fault=pl.Series(errors, dtype=pl.String),
    )


def _is_complete(row: dict[str, Any]) -> bool:
    """Return whether a row has every required value, in a form that the runner writes."""
    samples, config = row.get("samples_us"), row.get("config")
    return (
        all(row.get(key) for key in ("format", "format_version", "problem"))
        and "time_us" in row
        and row.get("status") in _STATUSES
        and (type(config) is dict or (type(config) is str and config.startswith("{")))
        and (samples is None or {*map(type, samples)} == {float})
    )


def _derive(
    values: Sequence[Any], describe: Callable[[Any], Any], schema: pl.Schema
) -> pl.DataFrame:
    """Return `describe(value)` for each value, calling it once for each distinct one."""
    labels = list(map(repr, values))  # unlike ==, this tells 1 from 1.0 and true
    distinct = dict(zip(labels, values, strict=True))
    positions = {label: position for position, label in enumerate(distinct)}
    described = pl.from_dicts(list(map(describe, distinct.values())), schema)
    return described[[positions[label] for label in labels]]


def _problem_columns(key: str | None) -> dict[str, object]:
    return problem_columns(parse_problem(key)) if key else {}
