"""MIOpenDriver's convolution commands, as weight gradients."""

import re

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.formats.problems import Gaps
from tilewright.formats.shapes.calls import Call, Fields

MARK = r"\bMIOpenDriver\b"

_DTYPES = {
    "conv": "fp32", "convfp16": "fp16", "convbfp16": "bf16",
    "convint8": "int8", "convfp8": "fp8", "convbfp8": "bf8",
}  # fmt: skip
_WEIGHT_GRADIENT = 4  # a bit of -F, where 0 stands for every direction
# The long flags, less their last letter; the short ones for depth, height and width; the default.
_SPATIAL = (
    ("in_", "!HW", None),
    ("fil_", "@yx", None),
    ("conv_stride_", "#uv", 1),
    ("pad_", "$pq", 0),
    ("dilation_", "^lj", 1),
)


def read_command(text: str, gaps: Gaps) -> Call:
    match = re.search(rf"""{MARK}(?:\.exe)?[\s"',]+(\w+)""", text)
    if not match or match[1] not in _DTYPES:
        raise TilewrightError(f"{match[1] if match else 'the command'} is not a convolution")
    flags = Fields.of_flags(text[match.end() :])
    if flags.text("m", "mode") not in (None, "conv"):
        raise TilewrightError("a transposed convolution")
    groups = flags.size("group_count", "g", usual=1)
    channels = flags.size("in_channels", "c"), flags.size("out_channels", "k")
    if not groups or any(count % groups for count in channels):
        raise TilewrightError("the groups do not divide the channels")
    size, window, stride, padding, dilation = _spatial_sizes(flags)
    problem = ConvBwdWeight(
        flags.size("batchsize", "n"),
        channels[0] // groups,
        channels[1] // groups,
        size,
        window,
        stride,
        padding,
        dilation,
        groups,
        _DTYPES[match[1]],
    )
    if not (flags.text("in_layout", "I", "out_layout", "O") or "").endswith("C"):
        gaps.note("Its channels-first convolutions are taken with channels last.")
    directions = flags.size("forw", "F", usual=0)
    return Call(problem, stands_in=bool(directions) and not directions & _WEIGHT_GRADIENT)


def _spatial_sizes(flags: Fields) -> list[tuple[int, ...]]:
    rank = flags.size("spatial_dim", "_", usual=2)
    if rank not in (2, 3):
        raise TilewrightError("spatial_dim is neither 2 nor 3")
    if flags.text("pad_mode", "z") not in (None, "default"):
        raise TilewrightError("the padding is given only as a pad_mode")
    return [
        tuple(flags.size(stem + "dhw"[axis], short[axis], usual=usual) for axis in range(3)[-rank:])
        for stem, short, usual in _SPATIAL
    ]
