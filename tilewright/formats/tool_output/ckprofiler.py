"""Parses ckProfiler's log: for each problem its tensors, a line for each kernel, and the winner."""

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
    """The lines of one run of ckProfiler, which times every kernel on one problem."""

    tensors: dict[str, problems.TensorDescriptor] = field(default_factory=dict)
    results: list[ToolResult] = field(default_factory=list)
    summary: str = ""  # the problem, as the closing line states it
    errors: list[str] = field(default_factory=list)  # printed before their kernel's line
    last_errors: list[str] = field(default_factory=list)  # those of the last kernel
    is_adjacent: bool = False  # whether only errors have followed the last kernel's line


def parse(lines: Iterable[str], dtype: str | None = None) -> Iterator[ToolResult]:
    """Yield a result for each kernel. `dtype` is the inputs' type, for logs that leave it open."""
    previous_dtype = None
    for run in _split_runs(lines):
        timings = [_kernel_traffic(result) for result in run.results]
        shared = ToolResult(0, "")
        with shared.capture_errors():
            traffic = next(filter(None, timings), None)
            previous_dtype = problems.infer_problem(
                shared, run.tensors, run.summary, traffic, dtype, previous_dtype
            )
        is_split = any(SPLIT_AXIS in result.axes for result in run.results)
        for result in run.results:
            _complete_result(result, shared, is_split)
            yield result


def _split_runs(lines: Iterable[str]) -> Iterator[_ProfilerRun]:
    run = _ProfilerRun()
    for line_number, raw in enumerate(lines, 1):
        line = raw.replace("\u00a0", " ").strip()
        was_adjacent, run.is_adjacent = run.is_adjacent, run.is_adjacent and not line
        if tensor := _TENSOR.search(line):
            if run.results or (tensor[1] in _FIRST_TENSORS and tensor[1] in run.tensors):
                yield run
                run = _ProfilerRun()
            name = tensor[1] + "[]" * bool(tensor[2])
            run.tensors[name] = problems.TensorDescriptor(_sizes(tensor[3]), _sizes(tensor[4]))
        elif "Best Perf" in line or "Best configuration" in line:
            _add_winner(run, ToolResult(line_number, line))
            yield run
            run = _ProfilerRun()
        elif "Perf:" in line or line.endswith(_UNSUPPORTED):
            _add_kernel(run, ToolResult(line_number, line))
        elif "Fail info:" in line:
            _fail_last_kernel(run, line)
        elif _ERROR.search(line):
            _add_error(run, line, was_adjacent)
    yield run


def _sizes(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))


def _add_kernel(run: _ProfilerRun, result: ToolResult) -> None:
    run.results.append(result)
    if result.text.endswith(_UNSUPPORTED):
        name = result.text.removesuffix(_UNSUPPORTED)
        start = re.search(r"\b(Device|Gemm)", name)
        result.kernel = name[start.start() if start else 0 :]
        result.fail(Status.UNSUPPORTED, "ckProfiler: it does not support this problem")
        return
    _read_perf(result)
    if run.errors:
        result.fail(Status.WRONG, run.errors[-1])
    run.last_errors, run.errors, run.is_adjacent = run.errors, [], True


def _read_perf(result: ToolResult) -> None:
    with result.capture_errors():
        if not (match := _PERF.search(result.text)):
            raise TilewrightError("the line is cut off, or its time is not in ms")
        name = match[4].strip()
        if split := _SPLIT.search(name):
            # -1 leaves it to the kernel, which did not say what it chose.
            slices = parse_int(split[2], split[1])
            name, result.axes = name[: split.start()], {SPLIT_AXIS: slices} if slices > 0 else {}
        if name.count("<") != name.count(">"):
            raise TilewrightError("the line ends in the middle of the kernel's name")
        result.kernel = name
        result.time_us = parse_ms_as_us(match[1])
        result.stated_tflops = parse_float(match[2], "TFlops")
        if not result.time_us:
            raise OmittedResult("kernels that were run without timing")


def _add_error(run: _ProfilerRun, line: str, is_adjacent: bool) -> None:
    """Assign an error line to its kernel.

    `gemm` checks a kernel after printing its line, `gemm_universal` before, and `gemm_splitk` both
    before and after.
    """
    last = run.results[-1] if is_adjacent else None
    if last and not _SPLIT.search(last.text):
        last.fail(Status.WRONG, line)
    elif not (last and "XdlSplitK" in last.text and line in run.last_errors):
        run.errors = [*run.errors[-9:], line]
        return
    run.is_adjacent = "max err" not in line


def _fail_last_kernel(run: _ProfilerRun, error: str) -> None:
    timed = (result for result in reversed(run.results) if result.time_us is not None)
    if last := next(timed, None):
        last.fail(Status.WRONG, run.errors[-1] if run.errors else error)
    run.errors = []


def _add_winner(run: _ProfilerRun, best: ToolResult) -> None:
    """Add the winner as a result only if the line that it repeats is not in the log."""
    if run.errors:
        _fail_last_kernel(run, run.errors[-1])
    run.summary = best.text.partition(" : ")[0]
    if not _PERF.search(best.text):
        return
    _read_perf(best)
    if split := re.search(r"KBatch = (\d{1,9}) ", best.text):
        best.axes = {SPLIT_AXIS: int(split[1])}
    name = best.kernel or ""  # the line may be cut off
    alike = [result for result in run.results if result.axes == best.axes]
    if any(r.time_us == best.time_us or (r.kernel or "").startswith(name) for r in alike):
        best.omitted = "repeats of a winner"
    elif run.results:
        best.assumed = ("A winner whose own Perf line is missing is taken from its Best line.",)
    if best.kernel:
        run.results.append(best)


def _kernel_traffic(result: ToolResult) -> problems.KernelTraffic | None:
    match = _PERF.search(result.text)
    if not (match and result.time_us and result.kernel) or result.parse_error:
        return None
    is_plain = re.fullmatch(r"\d+(\.\d+)?", match[3])
    return problems.KernelTraffic(
        result.kernel, float(match[3]) * result.time_us * 1e3 if is_plain else 0
    )


def _complete_result(result: ToolResult, shared: ToolResult, is_split: bool) -> None:
    result.problem, result.family = shared.problem, shared.family
    result.assumed += shared.assumed
    result.parse_error = result.parse_error or shared.parse_error
    result.omitted = result.omitted or shared.omitted
    if not result.kernel:
        result.parse_error = result.parse_error or "it names no kernel"
        return
    if is_split and result.time_us and not (result.axes or _SPLIT.search(result.text)):
        result.parse_error = result.parse_error or "the line ends before its KBatch or SplitK"
    # Beside split kernels, a line that states no split is no evidence about a split of 1.
    split = result.axes if is_split else {SPLIT_AXIS: 1}
    result.axes = {**tile_axes(result.kernel), "kernel": result.kernel, **split}
