"""Infers the problem of a ckProfiler run, which prints only part of it, and parses kernel names.

No input type is printed. But a kernel's GB/s and time give the bytes that it counted, and so the
width of the elements.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.core.dtypes import element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.instances import TILE_AXES
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.core.ops.gemm import Gemm
from tilewright.formats.tool_output.result import OmittedResult, ToolResult

_TILE_SIZE = r"(\d{1,5})"
# Each gives M, N, and K either whole or as K0 and K1. The first match is used.
_TILE_PATTERNS = [
    re.compile(pattern.replace("#", _TILE_SIZE))
    for pattern in (
        r"BlkTile: #x#x#",
        r"_#x#x#x#\b",
        r"BwdWeight(?:TwoStage\w*|\w*V3)<[^,]*, #, #, #,",
        r"BwdWeight\w*<\d+, #, #, #, [A-Z]\w*, #",
        r"Gemm(?:Xdl|Dl|MultipleD_Dl|XdlSplitKCShuffle\w*)<\d+, #, #, #, #",
        r"(?:Gemm(?:Xdl|Dl|XdlSplitK\w*)|BwdWeight\w*)<\d+, #, #, \d",  # K1 is not printed
        r"Gemm\w*<(?:[A-Z]\w*, )?\d+, #, #, #",
    )
]
_PLAIN_GEMM = re.compile(
    r"(Device)?(Batched)?Gemm_?(Xdl|Wmma|Dl|Dpp)|DeviceBatchedGemmMultipleD_Dl"
)

_SUMMARY = re.compile(
    r"(?:datatype = (\w+))? ALayout = +(\w)\w+ BLayout = +(\w)\w+ "
    r"M = (\d{1,18}) N = (\d{1,18}) K = (\d{1,18}) StrideA "
)
_OPERANDS = (("a_m_k", "b_k_n", "c_m_n"), ("a_g_m_k", "b_g_k_n", "c_g_m_n"))
_CONV_TENSORS = ("input", "weight", "output")
_OTHER_OPERATIONS = "results of operations other than GEMM and the weight gradient"
_COMMON_DTYPES = ("fp16", "fp32", "fp8", "fp64")
_TOLERANCES = (3e-5, 2e-3)  # six digits are printed, but logs get rounded

_Problem = Gemm | ConvBwdWeight


def tile_axes(name: str) -> dict[str, int]:
    """Return the tile sizes in the name of one of Composable Kernel's device operations."""
    match = next(filter(None, (pattern.search(name) for pattern in _TILE_PATTERNS)), None)
    sizes = list(map(int, match.groups())) if match else []
    if len(sizes) > len(TILE_AXES):
        sizes[2:] = [sizes[2] * sizes[3]]
    return dict(zip(TILE_AXES, sizes, strict=False))


def _is_plain_gemm(name: str) -> bool:
    return bool(_PLAIN_GEMM.match(name))


class TensorDescriptor(NamedTuple):
    lengths: tuple[int, ...]
    strides: tuple[int, ...]


class KernelTraffic(NamedTuple):
    """One timed kernel of the run, and the bytes that its GB/s was computed from."""

    kernel: str
    counted_bytes: float  # 0 if unknown


def infer_problem(
    shared: ToolResult,
    tensors: Mapping[str, TensorDescriptor],
    summary: str,
    traffic: KernelTraffic | None,
    dtype: str | None,
    previous_dtype: str | None,
) -> str:
    """Set the problem of `shared`, and return its dtype. The run before had `previous_dtype`."""
    problem: _Problem
    stated = _SUMMARY.search(summary)
    if tuple(tensors) == _CONV_TENSORS and (not traffic or "BwdWeight" in traffic.kernel):
        problem = _convolution(*tensors.values())
        shared.assumed = (
            "Stride and padding are not printed, so the usual ones that fit are taken.",
        )
    elif traffic and "BwdWeight" in traffic.kernel:
        raise TilewrightError("the input, weight and output lines of its problem are missing")
    elif traffic and not _is_plain_gemm(traffic.kernel):
        raise OmittedResult(_OTHER_OPERATIONS)
    else:
        problem = _gemm(tensors, stated)
    output = parse_dtype(stated[1]) if stated and stated[1] else None
    given = dtype and parse_dtype(dtype)
    names = [given] if given and not output else [output, given, previous_dtype, *_COMMON_DTYPES]
    choices = [_with_dtype(problem, name, output) for name in names if name]
    problem = _match_byte_count(choices, traffic.counted_bytes if traffic else 0, output)
    if problem.dtype not in (given, output):
        notice = f"Where it gives no dtype, {problem.dtype} is assumed. --dtype sets another."
        shared.assumed += (notice,)
    shared.problem, shared.family = problem, f"ck_{problem.op}"
    return problem.dtype


def _match_byte_count(choices: Sequence[_Problem], counted: float, output: str | None) -> _Problem:
    """Return the first choice that moves the counted bytes, or else the first of all."""
    mixed = _mixed_bytes(choices[0]) if output and isinstance(choices[0], Gemm) else []
    for tolerance in _TOLERANCES:
        for choice in choices:
            if math.isclose(_counted_bytes(choice), counted, rel_tol=tolerance):
                return choice
        if any(math.isclose(size, counted, rel_tol=tolerance) for size in mixed):
            raise OmittedResult("results whose A and B have different types")
    return choices[0]


def _with_dtype(problem: _Problem, dtype: str, output: str | None) -> _Problem:
    if isinstance(problem, Gemm):
        return replace(problem, dtype=dtype, out_dtype=output or "")
    return replace(problem, dtype=dtype)


def _counted_bytes(problem: _Problem) -> float:
    if isinstance(problem, Gemm):
        return problem.bytes_moved
    m, n, k, groups = problem.shape
    image = problem.batch * problem.in_channels * math.prod(problem.input)
    return groups * (image + m * n + m * k) * element_bytes(problem.dtype)


def _mixed_bytes(problem: Gemm) -> list[float]:
    m, n, k, batch = problem.shape
    c = element_bytes(problem.out_dtype)
    widths = itertools.permutations((0.5, 1, 2), 2)
    return [batch * (a * m * k + b * k * n + c * m * n) for a, b in widths]


def _gemm(tensors: Mapping[str, TensorDescriptor], stated: re.Match[str] | None) -> Gemm:
    if not any(tensors.keys() <= set(names) for names in _OPERANDS):
        raise OmittedResult(_OTHER_OPERATIONS)
    if stated:
        m, n, k = map(int, stated.groups()[3:])
        return Gemm(m, n, k, layout=f"{stated[2]}{stated[3]}r")
    if tuple(tensors) not in _OPERANDS or any(len(t.lengths) < 2 for t in tensors.values()):
        raise TilewrightError("neither a_m_k and b_k_n lines nor a Best Perf line give its sizes")
    a, b, _ = tensors.values()
    layout = "".join("r" if tensor.strides[-1:] == (1,) else "c" for tensor in tensors.values())
    *batch, m, k = a.lengths
    return Gemm(m, b.lengths[-1], k, layout=layout, batch=math.prod(batch))


def _convolution(
    image: TensorDescriptor, weight: TensorDescriptor, output: TensorDescriptor
) -> ConvBwdWeight:
    if not 3 < len(image.lengths) == len(weight.lengths) == len(output.lengths):
        raise TilewrightError("its input, weight and output do not have the same dimensions")
    groups, batch, channels, *size = image.lengths
    _, filters, _, *window = weight.lengths
    stride, padding = zip(*map(_stride_and_padding, size, window, output.lengths[3:]), strict=True)
    sizes = batch, channels, filters, tuple(size), tuple(window), stride, padding
    return ConvBwdWeight(*sizes, groups=groups, channels_first=image.strides[2:3] != (1,))


def _stride_and_padding(size: int, taps: int, outputs: int) -> tuple[int, int]:
    """Return the stride and padding of one dimension, trying half the filter and none first."""
    for padding in ((taps - 1) // 2, 0, *range(1, min(taps + 1, 64))):
        reach = size + 2 * padding - taps
        stride = reach // max(outputs, 1) + 1  # the smallest that gives no more than `outputs`
        if reach >= 0 and reach // stride + 1 == outputs:
            return stride, padding
    raise TilewrightError(f"no stride and padding turn {size} inputs into {outputs} outputs")
