"""CK Tile Engine's CSV, to which each run of a benchmark program appends its best kernel."""

import re
from collections.abc import Collection, Iterator, Sequence

from tilewright.formats import cells
from tilewright.formats.problems import Defaults, Gaps
from tilewright.formats.readers.collecting import collect
from tilewright.formats.results import Results
from tilewright.formats.sources import Source
from tilewright.formats.tables import FAULT, LINE, Table, find_header, read_table
from tilewright.formats.tool_output import Reading, ck_tile_results

NAME = "CK Tile Engine CSV"

_DECIMALS = 4
_FIGURES = {"latency_ms": "latency", "tflops_tflops": "tflops", "bandwidth_gb_s": "bandwidth"}
_NEEDS = "dtype_a, layout_a, name, latency(ms), tflops(TFlops) and bandwidth(GB/s)"


def _is_header(names: Sequence[str]) -> bool:
    return {"dtype_a", "layout_a", "name", *_FIGURES} <= set(names)


def recognises(head: Sequence[str]) -> bool:
    candidates = any("bandwidth" in line.lower() and "{" not in line for line in head)
    return candidates and find_header(head, _is_header) is not None


def read(path: Source, defaults: Defaults, ignore: Collection[str] = ()) -> Results:
    return collect(path, _readings(read_table(path, _is_header, _NEEDS)), Gaps(defaults), ignore)


def _readings(table: Table) -> Iterator[Reading]:
    values = {name: cells.numbers(table, name) for name in _FIGURES}
    values |= {name: cells.integers(table, name) for name in "mnk"}
    plain = table.with_columns(
        **{
            _FIGURES.get(name, name): value.cast(str).fill_null(table.column(name))
            for name, value in values.items()
        }
    )
    for row in plain.frame.iter_rows(named=True):
        text = ",".join(row[name] or "" for name in table.columns)
        reading = Reading(row.pop(LINE), text, fault=row.pop(FAULT))
        fields = {name: cell for name, cell in row.items() if cell is not None}
        device, version = fields.get("device_name", ""), fields.get("rocm_version", "")
        if arch := re.match(r"gfx[0-9a-f]+", device.lower()):
            reading.arch = arch[0]
        else:
            reading.device = device or None
        reading.version = f"rocm-{version}" if version[:1].isdigit() else None
        yield reading if reading.fault else ck_tile_results.filled(reading, fields, _DECIMALS)
