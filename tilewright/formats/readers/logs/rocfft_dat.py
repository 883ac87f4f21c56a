"""The .dat files of rocfft-perf: a token, a count, and that many times in ms."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.core.status import Status
from tilewright.formats.problems import ReadContext
from tilewright.formats.readers.logs import csv_lines
from tilewright.formats.sources import InputFile
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output import rocfft_bench
from tilewright.formats.tool_output.result import ToolResult, parse_int

_TOKEN = r'\s*"?(?:complex|real)_(?:forward|inverse)_len_\w*"?'
MARK = rf'{_TOKEN}(\t(0\s*$|1\t[^\t]+$)|[,;| \t]+"?\d+(\.0+)?"?([,;| \t]+"?\d[^,;| \t]*){{2}})'

_ROW = re.compile(rf"{_TOKEN}\s*?([,;|\t]|(?= \S)|$)", re.IGNORECASE)
_DAMAGED_ROW = re.compile(r"[^#\t][^\t]*(\t)\d+(?:\t\d*\.\d+)+\s*$")
_SPEC = re.compile(r"\s*(hostname|rocm version|device):\s*(\S.*)")


def parse(path: InputFile, gaps: ReadContext) -> Iterator[ToolResult]:
    stated = _read_specs(path.with_name("specs.txt"))
    for number, line in enumerate(read_lines(path), 1):
        if row := _ROW.match(line) or _DAMAGED_ROW.match(line):
            reading = replace(stated, line=number, text=line)
            with reading.capture_errors():
                _fill_result(reading, csv_lines.split_cells(line, row[1] or " "))
            yield reading


def _fill_result(reading: ToolResult, cells: Sequence[str]) -> None:
    token, *numbers = cells or [""]
    reading.problem = rocfft_bench.parse_token(token)
    promised, times = parse_int("".join(numbers[:1]), "the count of times"), numbers[1:]
    if promised != len(times):
        raise TilewrightError(f"it says that it has {promised} times, but has {len(times)}")
    if times:
        rocfft_bench.set_times(reading, times)
    else:
        reading.fail(Status.SKIPPED, "rocfft-perf recorded no time")


def _read_specs(path: InputFile) -> ToolResult:
    """What rocfft-perf says of the machine, in a file beside its results."""
    lines = read_lines(path) if path.is_file() else ()
    specs = {match[1]: match[2].strip() for match in map(_SPEC.match, lines) if match}
    device, version = specs.get("device"), specs.get("rocm version", "")
    return ToolResult(
        0,
        "",
        family=rocfft_bench.FAMILY,
        host=specs.get("hostname"),
        device=None if device in ("None", "no rocm-smi") else device,
        version=f"rocm-{version}" if version[:1].isdigit() else None,
    )
