"""Parses the output of CK Tile Engine's benchmark programs. Its CSV has the same fields.

Some releases print objects that are not valid JSON, so keys and values are found by pattern.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, AxisValue
from tilewright.core.ops.gemm import Gemm, GemmMultiD, GemmPreshuffle
from tilewright.core.status import Status
from tilewright.formats.tool_output.result import (
    OmittedResult,
    ToolResult,
    input_dtype,
    parse_float,
    parse_int,
    parse_ms_as_us,
)

_ResultFields = Mapping[str, str]

_TIME_TOLERANCE = 1e-3  # the rounding of a time, as a share of it
_TFLOPS_TOLERANCE = 0.01  # a speed rounded by more than this share is no check on a time
_OTHER_OPS = re.compile(r"quant|contraction|grouped|flatmm|multi_abd|(^|_)mx_")
_VARIANT = re.compile(r"_(fp\d+|bf\d+|int8)_([rc])([rc])([rc])[rc]?_")
_TRAITS = re.compile(
    r"_(?P<pipeline>[a-z0-9]+)_(?P<epilogue>default|cshuffle)_(?P<scheduler>[a-z]+)"
    r"_(?P<pad_m>true|false)_(?P<pad_n>true|false)_(?P<pad_k>true|false)"
    r"(?:_(?P<persistent>true|false))?_"
)
_SIZES = re.compile("_" + "_".join([r"(\d{1,5})x(\d{1,5})x(\d{1,5})"] * 3) + "(?:_(.+))?$")
_SIZE_AXES = [f"{part}_{axis}" for part in ("tile", "warp", "warp_tile") for axis in "mnk"]

_DECIMALS = 2
_PAIR = re.compile(r'"(\w+)(?:\([\w/]+\))?"\s*:\s*"?([^",{}\[\r\n]*)')
_FAILURE = re.compile(r"(?:Verification failed, skip kernel: *(\S*)|Benchmark failed:).*")
_CHECK_FAILED = re.compile(r"verification result is: ?fail")
_SHAPE = re.compile(r"\bM=(\d+),? N=(\d+),? K=(\d+)")  # the scripts that drive the programs
_SUMMARY = re.compile(r"(best kernel instance|kernel performance) is:")


def fill_result(result: ToolResult, fields: _ResultFields, decimals: int) -> ToolResult:
    """Fill in a result from `fields`, named without units and printed with `decimals` places."""
    with result.capture_errors():
        problem = _set_instance(result, fields)
        _set_time(result, problem, fields, 0.5 * 10**-decimals)
    return result


def _fields_from_name(name: str) -> dict[str, str]:
    """Return the types and layouts in a kernel's name. Eight-bit float inputs give fp16 output."""
    if not (match := _VARIANT.search(name)):
        return {}
    dtype, *orders = match.groups()
    output = {"fp8": "fp16", "bf8": "fp16", "int8": "int32"}.get(dtype, dtype)
    layouts = {f"layout_{operand}": order for operand, order in zip("abc", orders, strict=True)}
    return {"name": name, "dtype_a": dtype, "dtype_b": dtype, "dtype_c": output, **layouts}


def _set_instance(result: ToolResult, fields: _ResultFields) -> Gemm:
    name = result.kernel = _required_field(fields, "name").removeprefix("benchmark_")
    if _OTHER_OPS.search(name.lower()) or fields.keys() & {"dtype_aq", "dtype_bq", "group_count"}:
        raise OmittedResult("results of quantised, grouped and other operations")
    if fields.get("structured_sparsity", "").lower() in ("1", "true"):
        raise OmittedResult("results with structured sparsity")
    result.problem = problem = _problem(name.lower(), fields)
    result.family = f"ck_tile_{problem.op}"
    split = {SPLIT_AXIS: parse_int(fields[SPLIT_AXIS], SPLIT_AXIS)} if SPLIT_AXIS in fields else {}
    result.axes = kernel_axes(name) | split
    return problem


def kernel_axes(name: str) -> dict[str, AxisValue]:
    """Return the axes in a kernel's name. A name of another form is kept whole, as a label."""
    sizes, traits = _SIZES.search(name.lower()), _TRAITS.search(name.lower())
    axes: dict[str, AxisValue] = {}
    if sizes:
        axes |= zip(_SIZE_AXES, map(int, sizes.groups()[:-1]), strict=True)
    if not (sizes and traits) or traits.end() != sizes.start() + 1 or "streamk" in name:
        return axes | {"kernel": name}
    for axis, value in {**traits.groupdict(), "suffix": sizes.groups()[-1]}.items():
        if value:
            axes[axis] = {"true": True, "false": False}.get(value, value)
    return axes


def _required_field(fields: _ResultFields, key: str) -> str:
    if not fields.get(key):
        raise TilewrightError(f"{key} is missing")
    return fields[key]


def _problem(name: str, fields: _ResultFields) -> Gemm:
    m, n, k = (parse_int(fields.get(size), size) for size in "mnk")
    dtype = input_dtype(_required_field(fields, "dtype_a"), _required_field(fields, "dtype_b"))
    output = "e" if "dtype_e" in fields else "c"
    layout = "".join(
        _required_field(fields, f"layout_{operand}")[0] for operand in ("a", "b", output)
    )
    batch = parse_int(fields.get("batch_count", "1"), "batch_count")
    arguments = m, n, k, dtype, layout, batch, _required_field(fields, f"dtype_{output}")
    if d_tensors := sum(bool(re.fullmatch(r"dtype_d\d", key)) for key in fields):
        return GemmMultiD(*arguments, d_tensors=d_tensors)
    kinds: dict[str, type[Gemm]] = {"multi_d": GemmMultiD, "preshuffle": GemmPreshuffle}
    return next((kind for word, kind in kinds.items() if word in name), Gemm)(*arguments)


def _set_time(result: ToolResult, problem: Gemm, fields: _ResultFields, rounding: float) -> None:
    """Set the time, refined by the printed speeds if they agree: 4.3 us can print as 0.00 ms."""
    tflops, bandwidth = (parse_float(fields.get(key), key) for key in ("tflops", "bandwidth"))
    time_us, uncertainty = parse_ms_as_us(fields.get("latency")), rounding * 1e3
    for work, speed in ((problem.flops / 1e6, tflops), (problem.bytes_moved / 1e3, bandwidth)):
        if uncertainty > _TIME_TOLERANCE * time_us and rounding < speed < math.inf:
            implied, implied_uncertainty = work / speed, work / (speed - rounding) - work / speed
            if (
                implied_uncertainty < uncertainty
                and abs(implied - time_us) <= uncertainty + implied_uncertainty
            ):
                time_us, uncertainty = implied, implied_uncertainty
    result.time_us = time_us
    if rounding < _TFLOPS_TOLERANCE * tflops:
        result.stated_tflops = tflops


@dataclass
class _PrintedObject:
    result: ToolResult
    is_summary: bool
    awaits_check: bool  # with -log=1 an object is printed before its check, and else only after
    fields: dict[str, str] = field(default_factory=dict)


def parse(lines: Iterable[str]) -> Iterator[ToolResult]:
    """Yield a result for each object and each failure. The program exits with 0 after either."""
    shown: list[dict[str, str]] = []  # with -log=1, the summary repeats one of these
    for item in _scan_objects(lines):
        if isinstance(item, ToolResult):
            yield item
        elif item.is_summary and item.fields in shown:
            item.result.omitted = "repeats of a winner"
            yield item.result
        elif item.fields.keys() & {"split_k", "stride_a", "latency"}:
            shown = [] if item.is_summary else [*shown[-9999:], item.fields]
            item.result.text = ", ".join(map("=".join, item.fields.items()))
            yield fill_result(item.result, item.fields, _DECIMALS)


def _scan_objects(lines: Iterable[str]) -> Iterator[_PrintedObject | ToolResult]:
    current: _PrintedObject | None = None
    sizes: tuple[str, ...] = ()
    is_summary = is_logged = is_explained = False
    failed_check = ""  # one that the program has not yet attributed to a kernel
    for line_number, line in enumerate(lines, 1):
        is_summary |= bool(_SUMMARY.search(line))
        is_logged = (is_logged or "Launching kernel" in line) and not is_summary
        if shape := _SHAPE.search(line):
            sizes = shape.groups()
        if failure := _FAILURE.search(line):
            if current and current.awaits_check and current.fields["name"] == failure[1]:
                current.result.fail(Status.WRONG, failure[0])
                current.awaits_check = False
            elif not (is_explained and "Empty instances" in line):
                yield from filter(None, [current])
                current = None
                yield _failure_result(ToolResult(line_number, line), failure, sizes)
            is_explained, failed_check = bool(failure[1]), ""
        elif _CHECK_FAILED.search(line):
            failed_check = line
        elif current and not current.fields["name"] and re.fullmatch(r"\w+", line.strip()):
            current.fields["name"] = line.strip()  # on a line of its own, in the first releases
        for key, value in _PAIR.findall(line):
            if key == "name":
                yield from filter(None, [current])
                current = _PrintedObject(ToolResult(line_number, line), is_summary, is_logged)
                if failed_check:
                    current.result.fail(Status.WRONG, failed_check)
                is_summary, is_logged, failed_check = False, False, ""
            if current:
                current.fields.setdefault(key, value.strip())
    yield from filter(None, [current])


def _failure_result(
    result: ToolResult, failure: re.Match[str], sizes: tuple[str, ...]
) -> ToolResult:
    if not failure[1]:
        is_unsupported = "not supported" in failure[0].lower()
        result.fail(Status.UNSUPPORTED if is_unsupported else Status.CRASHED, failure[0])
        return result
    result.fail(Status.WRONG, failure[0])
    result.kernel = failure[1]
    if sizes and (named := _fields_from_name(failure[1])):
        with result.capture_errors():
            _set_instance(result, named | dict(zip("mnk", sizes, strict=True)))
    return result
