"""The problem of one run of ckProfiler, which prints only part of it.

No input type is printed. But a kernel's GB/s and time give the bytes that it counted, and so the
width of the elements.
"""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from formats.printouts.ckprofiler_names import is_plain_gemm
from formats.printouts.reading import PassedOver, Reading
from workloads.dtypes import element_bytes, parse_dtype
from workloads.errors import TilewrightError
from workloads.ops.conv_bwd_weight import ConvBwdWeight
from workloads.ops.gemm import Gemm

_SUMMARY = re.compile(
    r"(?:datatype = (\w+))? ALayout = +(\w)\w+ BLayout = +(\w)\w+ "
    r"M = (\d{1,18}) N = (\d{1,18}) K = (\d{1,18}) StrideA "
)
_OPERANDS = (("a_m_k", "b_k_n", "c_m_n"), ("a_g_m_k", "b_g_k_n", "c_g_m_n"))
_CONV_TENSORS = ("input", "weight", "output")
_OTHER = "results of operations other than GEMM and the weight gradient"
_USUAL_TYPES = ("fp16", "fp32", "fp8", "fp64")
_PRINTED_TO = 2e-3  # of the bytes; six digits would be finer, but logs get rounded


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
    problem: Gemm | ConvBwdWeight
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
    counted = measured.counted_bytes if measured else 0
    names = filter(None, (dtype, output, earlier, *_USUAL_TYPES))
    choices = [_typed(problem, name, output) for name in names]
    fitting = [c for c in choices if abs(_counted_bytes(c) - counted) <= _PRINTED_TO * counted]
    if not fitting and isinstance(problem, Gemm) and output and _is_mixed(problem, output, counted):
        raise PassedOver("results whose A and B have different types")
    whole.problem = problem = (fitting or choices)[0]
    if output and element_bytes(output) == element_bytes(problem.dtype):
        whole.problem = problem = replace(problem, dtype=output)
    elif problem.dtype != (dtype and parse_dtype(dtype)):
        notice = f"Where it gives no dtype, {problem.dtype} is assumed. --dtype sets another."
        whole.assumed += (notice,)
    whole.family = f"ck_{problem.op}"
    return problem.dtype


def _typed(problem: Gemm | ConvBwdWeight, dtype: str, output: str | None) -> Gemm | ConvBwdWeight:
    if isinstance(problem, Gemm):
        return replace(problem, dtype=dtype, out_dtype=output or "")
    return replace(problem, dtype=dtype)


def _counted_bytes(problem: Gemm | ConvBwdWeight) -> float:
    if isinstance(problem, Gemm):
        return problem.bytes_moved
    m, n, k, groups = problem.shape
    image = problem.batch * problem.in_channels * math.prod(problem.input)
    return groups * (image + m * n + m * k) * element_bytes(problem.dtype)


def _is_mixed(problem: Gemm, output: str, counted: float) -> bool:
    m, n, k, batch = problem.shape
    return any(
        abs(batch * (a * m * k + b * k * n + element_bytes(output) * m * n) - counted)
        <= _PRINTED_TO * counted
        for a, b in itertools.permutations((0.5, 1, 2), 2)
    )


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
    return ConvBwdWeight(
        batch, channels, filters, tuple(size), tuple(window), stride, padding, groups=groups
    )


def _geometry(size: int, taps: int, outputs: int) -> tuple[int, int]:
    """The stride and padding of one dimension. Half the filter and none are the usual paddings."""
    for padding in ((taps - 1) // 2, 0, *range(1, min(taps + 1, 64))):
        reach = size + 2 * padding - taps
        stride = reach // max(outputs, 1) + 1  # the least that gives no more outputs
        if reach >= 0 and reach // stride + 1 == outputs:
            return stride, padding
    raise TilewrightError(f"no stride and padding turn {size} inputs into {outputs} outputs")
