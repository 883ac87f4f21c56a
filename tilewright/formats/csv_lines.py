"""Splits single CSV lines of a log, even one that was saved again from a spreadsheet."""

import csv
import re

from tilewright.core.errors import TilewrightError

_DECIMAL_COMMA = re.compile(r"-?\d[\d.]*,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})")


def split_cells(line: str, separator: str) -> list[str]:
    """Return a line's cells, without the empty ones at the end."""
    try:
        row = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise TilewrightError(str(error)) from None
    cells = [_normalise_number(cell) if "," in cell else cell for cell in map(str.strip, row)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _normalise_number(cell: str) -> str:
    """Undo a spreadsheet's number format. No tool groups digits, so one comma is a decimal mark."""
    if _GROUPED.fullmatch(cell):
        return cell.replace(",", "")
    return cell.replace(".", "").replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell


def header_names(header: str, separator: str) -> list[str]:
    from tilewright.formats.tables import column_name  # imports Polars

    try:
        return [column_name(cell) for cell in split_cells(header, separator)]
    except TilewrightError:
        return []


def cells_by_name(header: list[str], cells: list[str]) -> dict[str, str]:
    """Map column names to cells. If two columns share a name, the first is used."""
    return dict(reversed(list(zip(header, cells, strict=False))))
