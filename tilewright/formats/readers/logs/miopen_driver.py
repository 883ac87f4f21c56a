"""Reads MIOpenDriver's output: a command, then the solver and the time in ms of each direction."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.core.status import Status
from tilewright.formats.problems import ReadContext
from tilewright.formats.shapes.calls import MIOPEN_MARK, parse_miopen_command
from tilewright.formats.sources import InputFile
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output.result import OmittedResult, ToolResult, parse_ms_as_us

MARK = r'[^"]{0,200}GPU Kernel Time [\w .-]+ Elapsed:'

_COMMAND = re.compile(rf"{MIOPEN_MARK}(\.exe)?\s+\w+\s+-")
_TIME = re.compile(r"GPU Kernel Time ([\w .-]+?) Elapsed: *(\S*)( ms)?")
_SOLVER = re.compile(r"Backward Weights Conv\. Algorithm: *(-?\d+)(?:, Solution: *\d+/(\S+))?")
_STATS = re.compile(r"stats: bwdw-conv\d+x\d+u\d+, *(\d+), *\d+, *(\d+), *(\d+),")
_FAILED_CHECK = re.compile(r"Backward Convolution Weights Failed", re.IGNORECASE)
_BANNER = re.compile(r"Host Name: ([^;]+);.*ROCm: ([\d.]+);.*GPU Model: (?:\d+ x )?([^;]+)")
_OTHER_DIRECTIONS = {
    "Forward Conv.": "forward timings",
    "Backward Data Conv.": "data-gradient timings",
}


def parse(path: InputFile, context: ReadContext) -> Iterator[ToolResult]:
    """Yield a result for each time. Its check and its statistics are printed after it."""
    results: list[ToolResult] = []
    template, command = ToolResult(0, "", family="miopen"), ""
    solver: re.Match[str] | None = None
    latest: ToolResult | None = None  # this command's weight gradient
    for number, line in enumerate(read_lines(path), 1):
        if _COMMAND.search(line):
            command, solver, latest = line, None, None
        elif banner := _BANNER.search(line):
            template.host, template.device = banner[1], banner[3].strip()
            template.version = f"rocm-{banner[2]}"
        elif found := _SOLVER.search(line):
            solver = found
        elif time := _TIME.search(line):
            results.append(result := replace(template, line=number, text=line))
            with result.capture_errors():
                _fill_result(result, command, solver, time)
                latest, solver = result, None
        elif latest and _FAILED_CHECK.search(line):
            latest.fail(Status.WRONG, line)
        elif latest and (stats := _STATS.search(line)):
            problem, sizes = latest.problem, tuple(map(int, stats.groups()))
            if isinstance(problem, ConvBwdWeight) and sizes != (problem.batch, *problem.output):
                latest.parse_error = "its sizes are not those of the command before it"
    yield from results


def _fill_result(
    result: ToolResult, command: str, solver: re.Match[str] | None, time: re.Match[str]
) -> None:
    operation, milliseconds, has_unit = time.groups()
    if operation != "Backward Weights Conv.":
        raise OmittedResult(_OTHER_DIRECTIONS.get(operation, "timings of other operations"))
    if not command:
        raise TilewrightError("no MIOpenDriver command comes before it to give its sizes")
    if not has_unit:
        raise TilewrightError("the line is cut off, or its time is not in ms")
    result.problem, _ = parse_miopen_command(command)
    result.time_us = parse_ms_as_us(milliseconds)
    if solver:
        result.kernel = solver[2]
        result.axes = {"solver": solver[2]} if solver[2] else {"algorithm": solver[1]}
