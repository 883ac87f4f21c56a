"""The fields of one result of CK Tile Engine, which its JSON and its CSV share."""

import math
import re
from collections.abc import Mapping

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import SPLIT_AXIS, AxisValue
from tilewright.core.ops.gemm import Gemm
from tilewright.core.ops.gemm_multi_d import GemmMultiD
from tilewright.core.ops.gemm_preshuffle import GemmPreshuffle
from tilewright.formats.tool_output.reading import (
    PassedOver,
    Reading,
    count,
    input_dtype,
    microseconds,
    number,
)

Fields = Mapping[str, str]

_FINE_ENOUGH = 1e-3  # the rounding of a time, as a share of it
_COARSEST_TFLOPS = 0.01  # a speed rounded by more than this share is no check on a time
_OTHER_OPS = re.compile(r"quant|contraction|grouped|flatmm|multi_abd|(^|_)mx_")
_VARIANT = re.compile(r"_(fp\d+|bf\d+|int8)_([rc])([rc])([rc])[rc]?_")
_TRAITS = re.compile(
    r"_(?P<pipeline>[a-z0-9]+)_(?P<epilogue>default|cshuffle)_(?P<scheduler>[a-z]+)"
    r"_(?P<pad_m>true|false)_(?P<pad_n>true|false)_(?P<pad_k>true|false)"
    r"(?:_(?P<persistent>true|false))?_"
)
_SIZES = re.compile("_" + "_".join([r"(\d{1,5})x(\d{1,5})x(\d{1,5})"] * 3) + "(?:_(.+))?$")
_SIZE_AXES = [f"{part}_{axis}" for part in ("tile", "warp", "warp_tile") for axis in "mnk"]


def filled(reading: Reading, fields: Fields, decimals: int) -> Reading:
    """`fields` are named without their units. The figures were printed with `decimals`."""
    with reading.filling():
        problem = set_instance(reading, fields)
        _set_time(reading, problem, fields, 0.5 * 10**-decimals)
    return reading


def named_fields(name: str) -> dict[str, str]:
    """The types and layouts that a kernel's name states. Eight-bit floats give fp16."""
    if not (match := _VARIANT.search(name)):
        return {}
    dtype, *orders = match.groups()
    output = {"fp8": "fp16", "bf8": "fp16", "int8": "int32"}.get(dtype, dtype)
    layouts = {f"layout_{operand}": order for operand, order in zip("abc", orders, strict=True)}
    return {"name": name, "dtype_a": dtype, "dtype_b": dtype, "dtype_c": output, **layouts}


def set_instance(reading: Reading, fields: Fields) -> Gemm:
    name = reading.kernel = _text(fields, "name").removeprefix("benchmark_")
    if _OTHER_OPS.search(name.lower()) or fields.keys() & {"dtype_aq", "dtype_bq", "group_count"}:
        raise PassedOver("results of quantised, grouped and other operations")
    if fields.get("structured_sparsity", "").lower() in ("1", "true"):
        raise PassedOver("results with structured sparsity")
    reading.problem = problem = _problem(name.lower(), fields)
    reading.family = f"ck_tile_{problem.op}"
    split = {SPLIT_AXIS: count(fields[SPLIT_AXIS], SPLIT_AXIS)} if SPLIT_AXIS in fields else {}
    reading.axes = kernel_axes(name) | split
    return problem


def kernel_axes(name: str) -> dict[str, AxisValue]:
    """The axes of a Tile Engine config. A name of another form is kept whole, as a label."""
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


def _text(fields: Fields, key: str) -> str:
    if not fields.get(key):
        raise TilewrightError(f"{key} is missing")
    return fields[key]


def _problem(name: str, fields: Fields) -> Gemm:
    m, n, k = (count(fields.get(size), size) for size in "mnk")
    dtype = input_dtype(_text(fields, "dtype_a"), _text(fields, "dtype_b"))
    output = "e" if "dtype_e" in fields else "c"
    layout = "".join(_text(fields, f"layout_{operand}")[0] for operand in ("a", "b", output))
    batch = count(fields.get("batch_count", "1"), "batch_count")
    arguments = m, n, k, dtype, layout, batch, _text(fields, f"dtype_{output}")
    if d_tensors := sum(bool(re.fullmatch(r"dtype_d\d", key)) for key in fields):
        return GemmMultiD(*arguments, d_tensors=d_tensors)
    kinds: dict[str, type[Gemm]] = {"multi_d": GemmMultiD, "preshuffle": GemmPreshuffle}
    return next((kind for word, kind in kinds.items() if word in name), Gemm)(*arguments)


def _set_time(reading: Reading, problem: Gemm, fields: Fields, rounding: float) -> None:
    """4.3 us can print as 0.00 ms. The speeds then narrow it down, if they agree with it."""
    tflops, bandwidth = (number(fields.get(key), key) for key in ("tflops", "bandwidth"))
    time_us, doubt = microseconds(fields.get("latency")), rounding * 1e3
    for work, speed in ((problem.flops / 1e6, tflops), (problem.bytes_moved / 1e3, bandwidth)):
        if doubt > _FINE_ENOUGH * time_us and rounding < speed < math.inf:
            implied, its_doubt = work / speed, work / (speed - rounding) - work / speed
            if its_doubt < doubt and abs(implied - time_us) <= doubt + its_doubt:
                time_us, doubt = implied, its_doubt
    reading.time_us = time_us
    if rounding < _COARSEST_TFLOPS * tflops:
        reading.stated_tflops = tflops
