"""Prints a table to stdout, for people, spreadsheets or programs."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal

from tabulate import tabulate


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]], style: str) -> None:
    if style == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerows(map(_for_spreadsheet, row) for part in ([columns], rows) for row in part)
    elif style == "json":
        names = _distinct(columns)
        records = (dict(zip(names, map(_for_json, row), strict=True)) for row in rows)
        print("[" + ",\n ".join(json.dumps(record, default=str) for record in records) + "]")
    else:
        rows = list(rows)
        is_number = [
            any(isinstance(row[i], int | float | Decimal) for row in rows)
            for i in range(len(columns))
        ]
        cells = [[_for_people(value) for value in row] for row in rows]
        align = ["right" if number else "left" for number in is_number] if rows else None
        print(tabulate(cells, columns, disable_numparse=True, colalign=align))


def _for_spreadsheet(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and re.match(r"[=+\-@\t\r](?![0-9.]*$)", value):
        return f"'{value}"
    return value


def _for_json(value: object) -> object:
    if isinstance(value, list):
        return [_for_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return float(value) if isinstance(value, Decimal) else value


def _for_people(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    # A control character in a stored name must not reach the terminal.
    text = "" if value is None else str(value)
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _distinct(columns: Sequence[str]) -> list[str]:
    """Number repeated column names, since a JSON object would keep only the last."""
    return [
        f"{name}_{earlier}" if (earlier := list(columns[:index]).count(name)) else name
        for index, name in enumerate(columns)
    ]
