"""Reads CK Tile Engine's CSV, to which each run of a benchmark program appends its best kernel."""

import re
from collections.abc import Collection, Iterator, Sequence

from tilewright.formats import cells
from tilewright.formats.problems import ReadContext, ReadOptions
from tilewright.formats.readers.assembly import collect_results
from tilewright.formats.results import ParsedResults
from tilewright.formats.sources import InputFile
from tilewright.formats.tables import LINE, PARSE_ERROR, TextTable, find_header, read_table
from tilewright.formats.tool_output import ToolResult, ck_tile

NAME = "CK Tile Engine CSV"

_DECIMALS = 4
_METRICS = {"latency_ms": "latency", "tflops_tflops": "tflops", "bandwidth_gb_s": "bandwidth"}
_REQUIRED_COLUMNS = "dtype_a, layout_a, name, latency(ms), tflops(TFlops) and bandwidth(GB/s)"


def _is_header(names: Sequence[str]) -> bool:
    return {"dtype_a", "layout_a", "name", *_METRICS} <= set(names)


def recognises(head: Sequence[str]) -> bool:
    candidates = any("bandwidth" in line.lower() and "{" not in line for line in head)
    return candidates and find_header(head, _is_header) is not None


def read(path: InputFile, options: ReadOptions, ignore: Collection[str] = ()) -> ParsedResults:
    return collect_results(
        path,
        _parse_rows(read_table(path, _is_header, _REQUIRED_COLUMNS)),
        ReadContext(options),
        ignore,
    )


def _parse_rows(table: TextTable) -> Iterator[ToolResult]:
    values = {name: cells.parse_floats(table, name) for name in _METRICS}
    values |= {name: cells.parse_integers(table, name) for name in "mnk"}
    plain = table.with_columns(
        **{
            _METRICS.get(name, name): value.cast(str).fill_null(table.column(name))
            for name, value in values.items()
        }
    )
    for row in plain.frame.iter_rows(named=True):
        text = ",".join(row[name] or "" for name in table.columns)
        result = ToolResult(row.pop(LINE), text, parse_error=row.pop(PARSE_ERROR))
        fields = {name: cell for name, cell in row.items() if cell is not None}
        device, version = fields.get("device_name", ""), fields.get("rocm_version", "")
        if arch := re.match(r"gfx[0-9a-f]+", device.lower()):
            result.arch = arch[0]
        else:
            result.device = device or None
        result.version = f"rocm-{version}" if version[:1].isdigit() else None
        yield result if result.parse_error else ck_tile.fill_result(result, fields, _DECIMALS)
