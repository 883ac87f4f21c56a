"""Parses rocfft-bench's output: a token, then the time of each trial in ms."""

import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.fft import Fft
from tilewright.core.status import Status
from tilewright.formats.tool_output.result import OmittedResult, ToolResult, parse_ms_as_us

FAMILY = "rocfft"

_LINE = re.compile(r"(Token|SKIPPED|Execution gpu time|Execution gflops):(.*)")


def parse(lines: Iterable[str]) -> Iterator[ToolResult]:
    """Yield a result for each token. dyna-rocfft-bench gives one for each library it compares."""
    token, run = "", list[ToolResult]()
    for line_number, line in enumerate(lines, 1):
        if not (match := _LINE.search(line)):
            continue
        label, rest = match[1], match[2].strip()
        if label == "Token":
            yield from _label_libraries(run)
            token, run = rest, [_new_result(line_number, line, rest)]
            run[0].fail(Status.CRASHED, "rocfft-bench ended before it printed a time")
            continue
        if label == "Execution gflops":
            if run and (speeds := re.findall(r"\d+(?:\.\d+)?(?:e[-+]\d+)?", rest)):
                run[-1].stated_tflops = statistics.median(map(float, speeds)) / 1e3
            continue
        result = _new_result(line_number, line, token)
        if label == "SKIPPED":
            result.fail(Status.SKIPPED, rest)
        else:
            with result.capture_errors():
                if not rest.endswith(" ms"):
                    raise TilewrightError("the line of times does not end in ms")
                set_times(result, rest.split()[:-1])
        run = [*(earlier for earlier in run if earlier.status != Status.CRASHED), result]
    if run and run[-1].status == Status.CRASHED:  # it may still be running
        run[-1].omitted = "a last problem whose time is not there yet"
    yield from _label_libraries(run)


def _label_libraries(run: list[ToolResult]) -> list[ToolResult]:
    if len(run) > 1:
        for position, result in enumerate(run):
            result.axes = {"library": f"lib{position}"}
    return run


def _new_result(line_number: int, line: str, token: str) -> ToolResult:
    result = ToolResult(line_number, line, family=FAMILY)
    with result.capture_errors():
        result.problem = parse_token(token)
    return result


def parse_token(token: str) -> Fft:
    if not token:
        raise TilewrightError("there is no Token: line before it")
    if re.search("_[io]field_", token):
        raise OmittedResult("transforms laid out in bricks over several devices")
    return Fft.from_token(token)


def set_times(result: ToolResult, milliseconds: Sequence[str]) -> None:
    """Set the samples, and the time to their median, since the first trial is often slow."""
    samples = [parse_ms_as_us(text) for text in milliseconds]
    if not samples or not all(0 < sample < float("inf") for sample in samples):
        raise TilewrightError("its times are not all positive, finite numbers")
    result.samples_us, result.time_us = samples, statistics.median(samples)
