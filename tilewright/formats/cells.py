"""Parses columns of text into typed values. A cell that cannot be parsed becomes null.

An ambiguous spelling (1,234 or 01/02/2026) is resolved from the rest of its column. If the column
does not resolve it, reading stops with an error: nothing is guessed.
"""

import datetime as dt
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl
from dateutil import parser as date_parser

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import AxisValue
from tilewright.formats.tables import TextTable

_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2\d{2,4}\b")
# 007, a hash such as 12e45, more digits than a number holds, or anything with other characters.
_NOT_A_NUMBER = r"^0\d|^\d+[eE]\d+$|^-?\d{19,}$|[^-+\d.,eE\s'\u2019\u2212]"
_SPREADSHEET_EPOCH = dt.datetime(1899, 12, 30)


def _ambiguity_error(
    table: TextTable, name: str, suspects: pl.Series, advice: str
) -> TilewrightError:
    row = suspects.arg_true()[0]
    return TilewrightError(
        f"{table.location(row)}: {name} is {table.column(name)[row]!r}. {advice}"
    )


def _without_group_spaces(text: pl.Series) -> pl.Series:
    """Remove spaces and apostrophes between groups of digits, and replace a Unicode minus."""
    return text.str.replace_all("[ \u00a0\u202f'\u2019]([0-9]{3})", "$1").str.replace("\u2212", "-")


def parse_floats(table: TextTable, name: str) -> pl.Series:
    """Parse a column as floats. In CSV-like files, decimal commas and digit groups are allowed."""
    text = table.column(name)
    if table.locale_numbers:
        text = _without_group_spaces(text)
        if text.str.contains(r",\d|\.\d{3}\.").any():
            text = _with_decimal_point(table, name, text)
    return text.cast(pl.Float64, strict=False)


def _with_decimal_point(table: TextTable, name: str, text: pl.Series) -> pl.Series:
    """Rewrite numbers with a decimal point and no group marks, judging by the whole column."""

    def marks_decimals(mark: str, other: str) -> bool:
        not_a_group = rf"[{mark}](\d{{1,2}}|\d{{4,}}|\d+[eE].*)$|^-?(0|\d{{4,}})[{mark}]\d+$"
        return bool(text.str.contains(rf"{not_a_group}|[{other}]\d{{3}}[.,]").any())

    comma, point = marks_decimals(",", "."), marks_decimals(".", ",")
    if comma == point:
        advice = "Its comma could mark decimals or thousands. Write plain numbers, as in 1234.5."
        raise _ambiguity_error(table, name, text.str.contains(r",|\..*\."), advice)
    if comma:
        return text.str.replace_all(r"\.", "").str.replace(",", ".")
    return text.str.replace_all(",", "")


def parse_integers(table: TextTable, name: str) -> pl.Series:
    """Parse a column as integers. `8.0` and, in CSV-like files, `1,024` are allowed."""
    text = table.column(name)
    plain = text.cast(pl.Int64, strict=False)
    if plain.null_count() == text.null_count():
        return plain
    if table.locale_numbers:
        text = _without_group_spaces(text)
        grouped = text.str.contains(r"^[1-9]\d{0,2}((,\d{2,3})*,\d{3}|(\.\d{3})+)$")
        ambiguous = grouped & text.str.contains(r"^\d+\.000$")
        if text.str.contains(r"^\d{4,}\.000$").any():
            grouped &= ~ambiguous
        elif ambiguous.any() and not (grouped & ~ambiguous).any():
            raise _ambiguity_error(table, name, ambiguous, "Write whole numbers in plain digits.")
        text = text.str.replace_all("[.,]", "").zip_with(grouped, text).str.replace(",", ".")
    real = text.cast(pl.Float64, strict=False)
    whole = real.set(~((real == real.floor()) & (real.abs() < 2**53)).fill_null(False), None)
    return text.cast(pl.Int64, strict=False).fill_null(whole.cast(pl.Int64))


def parse_booleans(table: TextTable, name: str) -> pl.Series:
    text = table.column(name).str.to_lowercase()
    return text.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)


def parse_timestamps(table: TextTable, name: str, as_utc: bool = True) -> pl.Series:
    """Parse dates and times. One with a zone is converted to UTC, unless `as_utc` is false."""
    text = table.column(name)
    distinct = text.drop_nulls().unique().to_list()
    day_first = _is_day_first(table, name, distinct)
    parsed = {cell: _parse_timestamp(cell, day_first, as_utc) for cell in distinct}
    return text.replace_strict(parsed, default=None, return_dtype=pl.Datetime("us")).cast(
        pl.Datetime
    )


def _is_day_first(table: TextTable, name: str, distinct: Sequence[str]) -> bool:
    matches = [match for match in map(_DAY_AND_MONTH.match, distinct) if match]
    day_first = any(int(match[1]) > 12 or match[2] == "." for match in matches)
    month_first = any(int(match[3]) > 12 for match in matches)
    ambiguous = [match.string for match in matches if int(match[1]) != int(match[3])]
    if day_first == month_first and ambiguous:
        advice = "Either the day or the month could be first. Write dates as YYYY-MM-DD."
        raise _ambiguity_error(table, name, table.column(name).is_in(ambiguous), advice)
    return day_first


def _parse_timestamp(text: str, day_first: bool, as_utc: bool) -> dt.datetime | None:
    if re.fullmatch(r"[3-6]\d{4}(\.\d+)?", text):
        return _SPREADSHEET_EPOCH + dt.timedelta(days=float(text))
    if re.fullmatch(r"1\d{9}(\d{3})?(\.\d+)?", text):  # Unix seconds or milliseconds
        seconds = float(text) if float(text) < 1e10 else float(text) / 1e3
        return dt.datetime(1970, 1, 1) + dt.timedelta(seconds=seconds)
    try:
        try:
            timestamp = dt.datetime.fromisoformat(text)
        except ValueError:
            day_first &= bool(_DAY_AND_MONTH.match(text))
            # The parser fills in what is missing, so a partial date differs between two defaults.
            timestamp, other = (
                date_parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone_offset)
                for default in (dt.datetime(2000, 1, 1), dt.datetime(2001, 3, 2))
            )
            if timestamp != other:
                return None
        if timestamp.tzinfo and as_utc:
            timestamp = timestamp.astimezone(dt.UTC)
    except (ValueError, ArithmeticError):
        return None
    return timestamp.replace(tzinfo=None)


def _zone_offset(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(f"{name} could be any of several zones")
    return offset


def parse_axis_column(table: TextTable, name: str) -> pl.Series:
    """Parse a column as booleans, integers or floats if every cell is one; else keep the text."""
    text = table.column(name)
    levels = text.drop_nulls().unique()
    if levels.str.to_lowercase().is_in(["true", "false"]).all():
        return parse_booleans(table, name)
    if levels.str.contains(_NOT_A_NUMBER).any():
        return text
    is_whole = levels.str.contains(r"^-?(\d+([.,]0+)?|[1-9]\d{0,2}([^\d.eE]\d{3})+)$").all()
    if not is_whole and levels.str.contains(r"^(\d+|[1-9]\d{0,2}(\.\d{3})+)$").all():
        is_whole = _has_decimal_commas(table)  # then 1.024 is a thousand and twenty-four
    values = parse_integers(table, name) if is_whole else parse_floats(table, name)
    return values if (values.is_finite().fill_null(False) | text.is_null()).all() else text


def _has_decimal_commas(table: TextTable) -> bool:
    """Return whether a column has a number such as 12,5, and none has one such as 12.5."""

    def has(pattern: str) -> bool:
        found = table.frame.select(pl.col(pl.String).str.contains(pattern).any())
        return any(found.row(0))

    decimals = r"(\d{1,2}|\d{4,})$"
    return table.locale_numbers and has(rf"^[\d.]+,{decimals}") and not has(rf"^\d+\.{decimals}")


def parse_axis_value(text: str) -> AxisValue:
    """Parse one value of an axis. Text that only looks like a number, such as 007, stays text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.0+)?", text):
        return int(text.partition(".")[0])
    if re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+([eE][-+]?[0-9]+)?|[eE][-+][0-9]+)", text):
        return float(text) if math.isfinite(float(text)) else text
    return text


def map_values(
    text: pl.Series, derive: Callable[[str], object], dtype: type[pl.DataType] = pl.String
) -> pl.Series:
    """Apply `derive` to each filled cell, calling it only once for each distinct text."""
    derived = {value: derive(value) for value in text.drop_nulls().unique()}
    return text.replace_strict(derived, default=None, return_dtype=dtype).cast(dtype)


def map_distinct_rows(
    keys: pl.DataFrame,
    derive: Callable[[dict[str, Any]], Mapping[str, object]],
    schema: Mapping[str, Any],
) -> pl.DataFrame:
    """Apply `derive` to each row of `keys`, calling it only once for each distinct row.

    Where it raises `TilewrightError`, the row is null except for the message, in `fault`.
    """

    def attempt(row: dict[str, Any]) -> Mapping[str, object]:
        try:
            return derive(row)
        except TilewrightError as error:
            return {"fault": str(error).rstrip(".")}

    distinct = keys.unique(maintain_order=True)
    rows = [attempt(row) for row in distinct.iter_rows(named=True)]
    position = keys.join(
        distinct.with_row_index("@"), keys.columns, nulls_equal=True, maintain_order="left"
    )["@"]
    return pl.from_dicts(rows, {**schema, "fault": pl.String})[position]
