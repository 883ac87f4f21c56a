"""The problem of one run of ckProfiler, which prints only part of it.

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
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.core.ops.gemm import Gemm
from tilewright.formats.tool_output.ckprofiler_names import is_plain_gemm
from tilewright.formats.tool_output.reading import PassedOver, Reading

_SUMMARY = re.compile(
    r"(?:datatype = (\w+))? ALayout = +(\w)\w+ BLayout = +(\w)\w+ "
    r"M = (\d{1,18}) N = (\d{1,18}) K = (\d{1,18}) StrideA "
)
_OPERANDS = (("a_m_k", "b_k_n", "c_m_n"), ("a_g_m_k", "b_g_k_n", "c_g_m_n"))
_CONV_TENSORS = ("input", "weight", "output")
_OTHER = "results of operations other than GEMM and the weight gradient"
_USUAL_TYPES = ("fp16", "fp32", "fp8", "fp64")
_TOLERANCES = (3e-5, 2e-3)  # six digits are printed, but logs get rounded

_Problem = Gemm | ConvBwdWeight


class Tensor(NamedTuple):
    lengths: tuple[int, ...]
    strides: tuple[int, ...]


class Measured(NamedTuple):
    """One timed kernel of the run."""

    kernel: str
    counted_bytes: float  # 0 if unknown


def fill(
    whole: Reading,
    tensors: Mapping[str, Tensor],
    summary: str,
    measured: Measured | None,
    dtype: str | None,
    earlier: str | None,
) -> str:
    """Gives `whole` its problem, and returns its dtype. `earlier` is that of the run before."""
    problem: _Problem
    stated = _SUMMARY.search(summary)
    if tuple(tensors) == _CONV_TENSORS and (not measured or "BwdWeight" in measured.kernel):
        problem = _convolution(*tensors.values())
        whole.assumed = (
            "Stride and padding are not printed, so the usual ones that fit are taken.",
        )
    elif measured and "BwdWeight" in measured.kernel:
        raise TilewrightError("the input, weight and output lines of its problem are missing")
    elif measured and not is_plain_gemm(measured.kernel):
        raise PassedOver(_OTHER)
    else:
        problem = _gemm(tensors, stated)
    output = parse_dtype(stated[1]) if stated and stated[1] else None
    given = dtype and parse_dtype(dtype)
    names = [given] if given and not output else [output, given, earlier, *_USUAL_TYPES]
    choices = [_typed(problem, name, output) for name in names if name]
    problem = _fitting(choices, measured.counted_bytes if measured else 0, output)
    if problem.dtype not in (given, output):
        notice = f"Where it gives no dtype, {problem.dtype} is assumed. --dtype sets another."
        whole.assumed += (notice,)
    whole.problem, whole.family = problem, f"ck_{problem.op}"
    return problem.dtype


def _fitting(choices: Sequence[_Problem], counted: float, output: str | None) -> _Problem:
    """The first that moves the bytes that were counted, or else the very first."""
    mixed = _mixed_bytes(choices[0]) if output and isinstance(choices[0], Gemm) else []
    for tolerance in _TOLERANCES:
        for choice in choices:
            if math.isclose(_counted_bytes(choice), counted, rel_tol=tolerance):
                return choice
        if any(math.isclose(size, counted, rel_tol=tolerance) for size in mixed):
            raise PassedOver("results whose A and B have different types")
    return choices[0]


def _typed(problem: _Problem, dtype: str, output: str | None) -> _Problem:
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


def _gemm(tensors: Mapping[str, Tensor], stated: re.Match[str] | None) -> Gemm:
    if not any(tensors.keys() <= set(names) for names in _OPERANDS):
        raise PassedOver(_OTHER)
    if stated:
        m, n, k = map(int, stated.groups()[3:])
        return Gemm(m, n, k, layout=f"{stated[2]}{stated[3]}r")
    if tuple(tensors) not in _OPERANDS or any(len(t.lengths) < 2 for t in tensors.values()):
        raise TilewrightError("neither a_m_k and b_k_n lines nor a Best Perf line give its sizes")
    a, b, _ = tensors.values()
    layout = "".join("r" if tensor.strides[-1:] == (1,) else "c" for tensor in tensors.values())
    *batch, m, k = a.lengths
    return Gemm(m, b.lengths[-1], k, layout=layout, batch=math.prod(batch))


def _convolution(image: Tensor, weight: Tensor, result: Tensor) -> ConvBwdWeight:
    if not 3 < len(image.lengths) == len(weight.lengths) == len(result.lengths):
        raise TilewrightError("its input, weight and output do not have the same dimensions")
    groups, batch, channels, *size = image.lengths
    _, filters, _, *window = weight.lengths
    stride, padding = zip(*map(_geometry, size, window, result.lengths[3:]), strict=True)
    sizes = batch, channels, filters, tuple(size), tuple(window), stride, padding
    return ConvBwdWeight(*sizes, groups=groups, channels_first=image.strides[2:3] != (1,))


def _geometry(size: int, taps: int, outputs: int) -> tuple[int, int]:
    """The stride and padding of one dimension. Half the filter and none are the usual paddings."""
    for padding in ((taps - 1) // 2, 0, *range(1, min(taps + 1, 64))):
        reach = size + 2 * padding - taps
        stride = reach // max(outputs, 1) + 1  # the least that gives no more outputs
        if reach >= 0 and reach // stride + 1 == outputs:
            return stride, padding
    raise TilewrightError(f"no stride and padding turn {size} inputs into {outputs} outputs")
