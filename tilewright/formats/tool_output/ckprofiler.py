"""ckProfiler's log: for each problem its tensors, a line for each kernel, and the winner."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS
from tilewright.core.status import Status
from tilewright.formats.tool_output import ckprofiler_problems as problems
from tilewright.formats.tool_output.ckprofiler_problems import tile_axes
from tilewright.formats.tool_output.result import (
    OmittedResult,
    ToolResult,
    parse_float,
    parse_int,
    parse_ms_as_us,
)

_TENSOR = re.compile(
    r"\b(\w{1,40})(\[\d+\])?: ?dim \d, lengths \{([\d, ]{1,200})\}, strides \{([\d, ]{1,200})\}"
)
_PERF = re.compile(r"(\S{1,30}) ms, (\S{1,30}) TFlops, (\S{1,30}) GB/s,(.*)")
_SPLIT = re.compile(r", (KBatch|SplitK) (-?\d+)(?: \(best occupancy\))?$")
_ERROR = re.compile(r"Incorrect results!|\] != ref\[|\bmax err: ")
_UNSUPPORTED = " does not support this problem"
_FIRST_TENSORS = ("a_m_k", "a0_m_k", "a_g_m_k", "input")


@dataclass
class _ProfilerRun:
    """One run of the program."""

    tensors: dict[str, problems.TensorDescriptor] = field(default_factory=dict)
    readings: list[ToolResult] = field(default_factory=list)
    summary: str = ""  # the problem, as the closing line states it
    errors: list[str] = field(default_factory=list)  # that wait for their kernel's line
    last_errors: list[str] = field(default_factory=list)  # those of the last kernel
    is_adjacent: bool = False  # whether only errors have followed the last kernel's line


def parse(lines: Iterable[str], dtype: str | None = None) -> Iterator[ToolResult]:
    """A reading for each kernel's line. `dtype` is the inputs', where the log leaves doubt."""
    earlier = None
    for block in _split_runs(lines):
        timings = [_kernel_traffic(reading) for reading in block.readings]
        whole = ToolResult(0, "")
        with whole.capture_errors():
            measured = next(filter(None, timings), None)
            earlier = problems.infer_problem(
                whole, block.tensors, block.summary, measured, dtype, earlier
            )
        is_split = any(SPLIT_AXIS in reading.axes for reading in block.readings)
        for reading in block.readings:
            _complete_result(reading, whole, is_split)
            yield reading


def _split_runs(lines: Iterable[str]) -> Iterator[_ProfilerRun]:
    block = _ProfilerRun()
    for line_number, raw in enumerate(lines, 1):
        line = raw.replace("\u00a0", " ").strip()
        was_adjacent, block.is_adjacent = block.is_adjacent, block.is_adjacent and not line
        if tensor := _TENSOR.search(line):
            if block.readings or (tensor[1] in _FIRST_TENSORS and tensor[1] in block.tensors):
                yield block
                block = _ProfilerRun()
            name = tensor[1] + "[]" * bool(tensor[2])
            block.tensors[name] = problems.TensorDescriptor(_sizes(tensor[3]), _sizes(tensor[4]))
        elif "Best Perf" in line or "Best configuration" in line:
            _add_winner(block, ToolResult(line_number, line))
            yield block
            block = _ProfilerRun()
        elif "Perf:" in line or line.endswith(_UNSUPPORTED):
            _add_kernel(block, ToolResult(line_number, line))
        elif "Fail info:" in line:
            _fail_last_kernel(block, line)
        elif _ERROR.search(line):
            _add_error(block, line, was_adjacent)
    yield block


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _add_kernel(block: _ProfilerRun, reading: ToolResult) -> None:
    block.readings.append(reading)
    if reading.text.endswith(_UNSUPPORTED):
        name = reading.text.removesuffix(_UNSUPPORTED)
        start = re.search(r"\b(Device|Gemm)", name)
        reading.kernel = name[start.start() if start else 0 :]
        reading.fail(Status.UNSUPPORTED, "ckProfiler: it does not support this problem")
        return
    _read_perf(reading)
    if block.errors:
        reading.fail(Status.WRONG, block.errors[-1])
    block.last_errors, block.errors, block.is_adjacent = block.errors, [], True


def _read_perf(reading: ToolResult) -> None:
    with reading.capture_errors():
        if not (match := _PERF.search(reading.text)):
            raise TilewrightError("the line is cut off, or its time is not in ms")
        name = match[4].strip()
        if split := _SPLIT.search(name):
            # -1 leaves it to the kernel, which did not say what it chose.
            slices = parse_int(split[2], split[1])
            name, reading.axes = name[: split.start()], {SPLIT_AXIS: slices} if slices > 0 else {}
        if name.count("<") != name.count(">"):
            raise TilewrightError("the line ends in the middle of the kernel's name")
        reading.kernel = name
        reading.time_us = parse_ms_as_us(match[1])
        reading.stated_tflops = parse_float(match[2], "TFlops")
        if not reading.time_us:
            raise OmittedResult("kernels that were run without timing")


def _add_error(block: _ProfilerRun, line: str, is_adjacent: bool) -> None:
    """`gemm` checks a kernel after its line, `gemm_universal` before, and `gemm_splitk` twice."""
    last = block.readings[-1] if is_adjacent else None
    if last and not _SPLIT.search(last.text):
        last.fail(Status.WRONG, line)
    elif not (last and "XdlSplitK" in last.text and line in block.last_errors):
        block.errors = [*block.errors[-9:], line]
        return
    block.is_adjacent = "max err" not in line


def _fail_last_kernel(block: _ProfilerRun, error: str) -> None:
    timed = (reading for reading in reversed(block.readings) if reading.time_us is not None)
    if last := next(timed, None):
        last.fail(Status.WRONG, block.errors[-1] if block.errors else error)
    block.errors = []


def _add_winner(block: _ProfilerRun, best: ToolResult) -> None:
    """The winner is a result of its own only if the line that it repeats is not in the log."""
    if block.errors:
        _fail_last_kernel(block, block.errors[-1])
    block.summary = best.text.partition(" : ")[0]
    if not _PERF.search(best.text):
        return
    _read_perf(best)
    if split := re.search(r"KBatch = (\d{1,9}) ", best.text):
        best.axes = {SPLIT_AXIS: int(split[1])}
    name = best.kernel or ""  # the line may be cut off
    alike = [reading for reading in block.readings if reading.axes == best.axes]
    if any(r.time_us == best.time_us or (r.kernel or "").startswith(name) for r in alike):
        best.omitted = "repeats of a winner"
    elif block.readings:
        best.assumed = ("A winner whose own Perf line is missing is taken from its Best line.",)
    if best.kernel:
        block.readings.append(best)


def _kernel_traffic(reading: ToolResult) -> problems.KernelTraffic | None:
    match = _PERF.search(reading.text)
    if not (match and reading.time_us and reading.kernel) or reading.parse_error:
        return None
    is_plain = re.fullmatch(r"\d+(\.\d+)?", match[3])
    return problems.KernelTraffic(
        reading.kernel, float(match[3]) * reading.time_us * 1e3 if is_plain else 0
    )


def _complete_result(reading: ToolResult, whole: ToolResult, is_split: bool) -> None:
    reading.problem, reading.family = whole.problem, whole.family
    reading.assumed += whole.assumed
    reading.parse_error = reading.parse_error or whole.parse_error
    reading.omitted = reading.omitted or whole.omitted
    if not reading.kernel:
        reading.parse_error = reading.parse_error or "it names no kernel"
        return
    if is_split and reading.time_us and not (reading.axes or _SPLIT.search(reading.text)):
        reading.parse_error = reading.parse_error or "the line ends before its KBatch or SplitK"
    # Beside split kernels, a line that states no split is no evidence about a split of 1.
    split = reading.axes if is_split else {SPLIT_AXIS: 1}
    reading.axes = {**tile_axes(reading.kernel), "kernel": reading.kernel, **split}
