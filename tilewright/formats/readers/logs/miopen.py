"""Reads MIOpen's find-db: a line for each convolution, with the time of each solver in ms."""

import re
from collections.abc import Iterator
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.core.status import Status
from tilewright.core.targets import cu_counts_by_device, is_rdna
from tilewright.formats.problems import ReadContext
from tilewright.formats.sources import InputFile
from tilewright.formats.text import read_lines
from tilewright.formats.tool_output.result import OmittedResult, ToolResult, parse_ms_as_us

MARK = r"\s*\d+-\d[-\w]+=.*miopenConvolution"

_ENTRY = re.compile(r"\s*\d+-\d+-\d+-[\dx]+-\d")
_KEY = re.compile(
    r"(?P<first>#(?:-#){2,3})-(?P<filter>@)-(?P<second>#(?:-#){2,3})-(?P<batch>#)"
    r"-(?P<padding>@)-(?P<stride>@)-(?P<dilation>@)-#-(?P<layouts>N\w+(?:-\w+-\w+)?)"
    r"-(?P<dtype>\w+)-(?P<direction>[FBW])(?:_g(?P<groups>#))?(?P<casts>_\w+)?".replace(
        "@", "#(?:x#){1,2}"
    ).replace("#", r"\d{1,18}")
)
_DTYPES = ("FP32", "FP16", "BF16", "FP64", "INT8", "FP8", "BF8", "TF32")
_CHANNELS_FIRST = {"NCHW": True, "NCDHW": True, "NHWC": False, "NDHWC": False}
_OTHER_DIRECTIONS = {"F": "forward timings", "B": "data-gradient timings"}
# Up to 64 CUs are written in decimal after _, and more in hexadecimal.
_DEVICE = re.compile(r"(gfx(?:1\d\d|[89]\d)[0-9a-f])(?:_(\d{1,2})|([0-9a-f]{2,3}))(?![0-9a-z])")
_MAX_RDNA_CUS = 96
_VERSION = re.compile(r"\.(?:HIP|OpenCL)\.(\d+)_(\d+)_(\d+)")


def parse(path: InputFile, context: ReadContext) -> Iterator[ToolResult]:
    stated = ToolResult(0, "", family="miopen")
    if device := _DEVICE.search(path.name):
        stated.arch = device[1]
        stated.cu_count = int(device[2]) if device[2] else int(device[3], 16)
        # On RDNA the name counts pairs of CUs, unless no device could have twice as many.
        most = max(cu_counts_by_device(stated.arch).values(), default=_MAX_RDNA_CUS)
        if is_rdna(stated.arch) and 2 * stated.cu_count <= most:
            stated.cu_count *= 2
    if version := _VERSION.search(path.name):
        stated.version = "miopen-" + ".".join(version.groups())
    for number, line in enumerate(read_lines(path), 1):
        if not _ENTRY.match(line):
            continue
        key, _, entries = line.strip().partition("=")
        shared = replace(stated, line=number)
        with shared.capture_errors():
            shared.problem = _problem(key)
        for entry in entries.rstrip(";").split(";"):
            result = replace(shared, text=f"{key}={entry}")
            if result.problem:
                with result.capture_errors():
                    _fill_result(result, entry)
            yield result


def _fill_result(result: ToolResult, entry: str) -> None:
    name, _, rest = entry.partition(":")
    values = rest.split(",")
    if name.startswith("miopenConvolution"):  # older releases put the algorithm first
        name, *values = values
    if len(values) < 3:
        raise TilewrightError("the entry is cut off")
    result.kernel, result.axes = name, {"solver": name}
    result.time_us = parse_ms_as_us(values[0])
    if result.time_us < 0:
        result.fail(Status.UNSUPPORTED, f"MIOpen gave {values[0]}: the solver did not run")


def _problem(key: str) -> ConvBwdWeight:
    if not (match := _KEY.fullmatch(key)):
        raise TilewrightError(f"{key[:80]!r} is not the key of a convolution")
    if kind := _OTHER_DIRECTIONS.get(match["direction"]):
        raise OmittedResult(kind)
    layout, *other_layouts = set(match["layouts"].split("-"))
    if (
        other_layouts
        or layout not in _CHANNELS_FIRST
        or match["dtype"] not in _DTYPES
        or match["casts"]
    ):
        raise OmittedResult("timings with mixed or packed types and layouts")
    # The gradient of the output comes first, as it is this direction's input.
    first, second, window, stride, padding, dilation = (
        tuple(map(int, re.split("[-x]", match[name])))
        for name in ("first", "second", "filter", "stride", "padding", "dilation")
    )
    groups = int(match["groups"] or 1)
    if not groups or first[0] % groups or second[0] % groups:
        raise TilewrightError("the groups do not divide the channels")
    problem = ConvBwdWeight(
        int(match["batch"]),
        second[0] // groups,
        first[0] // groups,
        second[1:],
        window,
        stride,
        padding,
        dilation,
        groups,
        match["dtype"],
        channels_first=_CHANNELS_FIRST[layout],
    )
    if problem.output != first[1:]:
        raise TilewrightError("its output size does not follow from its other sizes")
    return problem
