"""Reads rocfft-perf's .dat files: on each line a token, a count, and that many times in ms."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.core.status import Status
from tilewright.formats import csv_lines
from tilewright.formats.problems import ReadContext
from tilewright.formats.sources import InputFile
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output import rocfft_bench
from tilewright.formats.tool_output.result import ToolResult, parse_int

_TOKEN = r'\s*"?(?:complex|real)_(?:forward|inverse)_len_\w*"?'
MARK = rf'{_TOKEN}(\t(0\s*$|1\t[^\t]+$)|[,;| \t]+"?\d+(\.0+)?"?([,;| \t]+"?\d[^,;| \t]*){{2}})'

_ROW = re.compile(rf"{_TOKEN}\s*?([,;|\t]|(?= \S)|$)", re.IGNORECASE)
_DAMAGED_ROW = re.compile(r"[^#\t][^\t]*(\t)\d+(?:\t\d*\.\d+)+\s*$")
_SPEC = re.compile(r"\s*(hostname|rocm version|device):\s*(\S.*)")


def parse(path: InputFile, context: ReadContext) -> Iterator[ToolResult]:
    stated = _read_specs(path.with_name("specs.txt"))
    for number, line in enumerate(read_lines(path), 1):
        if row := _ROW.match(line) or _DAMAGED_ROW.match(line):
            result = replace(stated, line=number, text=line)
            with result.capture_errors():
                _fill_result(result, csv_lines.split_cells(line, row[1] or " "))
            yield result


def _fill_result(result: ToolResult, cells: Sequence[str]) -> None:
    token, *numbers = cells or [""]
    result.problem = rocfft_bench.parse_token(token)
    expected, times = parse_int("".join(numbers[:1]), "the count of times"), numbers[1:]
    if expected != len(times):
        raise TilewrightError(f"it says that it has {expected} times, but has {len(times)}")
    if times:
        rocfft_bench.set_times(result, times)
    else:
        result.fail(Status.SKIPPED, "rocfft-perf recorded no time")


def _read_specs(path: InputFile) -> ToolResult:
    """Return a template result with the host, device and version in rocfft-perf's specs.txt."""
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
