"""Defines the weight gradient of a grouped convolution in one to three dimensions."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

from tilewright.core.dtypes import default_out_dtype, element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem, Shape, Variant, check_sizes

Sizes = tuple[int, ...]  # one for each spatial dimension, the outermost first

_DEFAULTS = {"stride": 1, "padding": 0, "dilation": 1}  # each is also the minimum

_NUMBER = "[0-9]{1,30}"
_SIZES = f"{_NUMBER}(?:x{_NUMBER})*"
_KEY_PATTERN = (
    rf"(\w+):batch=({_NUMBER}):in=({_NUMBER}):out=({_NUMBER}):input=({_SIZES}):filter=({_SIZES})"
    + "".join(f"(?::{name}=({_SIZES}))?" for name in _DEFAULTS)
    + f"(?::groups=({_NUMBER}))?(:channels_first)?"
)


@dataclass(frozen=True)
class ConvBwdWeight(Problem):
    """Channels are counted per group. An empty stride, padding or dilation means the default."""

    op: ClassVar[str] = "conv_bwd_weight"
    EXAMPLE: ClassVar[str] = (
        "conv_bwd_weight:fp16:batch=32:in=64:out=64:input=56x56:filter=3x3:padding=1x1"
    )

    batch: int
    in_channels: int
    out_channels: int
    input: Sizes
    filter: Sizes
    stride: Sizes = ()
    padding: Sizes = ()  # on both sides
    dilation: Sizes = ()
    groups: int = 1
    dtype: str = "fp16"
    channels_first: bool = False  # NCHW, not NHWC

    def __post_init__(self) -> None:
        rank = len(self.input)
        if not 1 <= rank <= 3:
            raise TilewrightError(f"A convolution cannot have {rank} dimensions. Give 1, 2 or 3.")
        object.__setattr__(self, "dtype", parse_dtype(self.dtype))
        for name, default in _DEFAULTS.items():
            object.__setattr__(self, name, getattr(self, name) or (default,) * rank)
        for name, minimum in {"input": 1, "filter": 1, **_DEFAULTS}.items():
            sizes = getattr(self, name)
            if len(sizes) != rank or min(sizes) < minimum:
                raise TilewrightError(
                    f"A {rank}D convolution cannot have {name} {_join(sizes)}. Give one size "
                    f"of {minimum} or more for each dimension."
                )
        for name in ("batch", "in_channels", "out_channels", "groups"):
            if (count := getattr(self, name)) < 1:
                raise TilewrightError(f"A convolution cannot have {name} {count}. Give 1 or more.")
        if min(self.output) < 1:
            raise TilewrightError(
                f"A filter of {_join(self.filter)}, dilated by {_join(self.dilation)}, is larger "
                f"than an input of {_join(self.input)} with its padding. Add padding."
            )
        check_sizes(self.shape)

    @classmethod
    def parse(cls, fields: Sequence[str]) -> Self:
        match = re.fullmatch(_KEY_PATTERN, ":".join(fields))
        if not match:
            raise TilewrightError(
                f"{':'.join([cls.op, *fields])!r} is not a convolution. Write one like "
                f"{cls.EXAMPLE}. After the filter come any of :stride=, :padding=, :dilation=, "
                ":groups= and :channels_first, in that order."
            )
        dtype, batch, in_channels, out_channels, *lists, groups, channels_first = match.groups()
        size, window, stride, padding, dilation = (
            tuple(map(int, text.split("x"))) if text else () for text in lists
        )
        counts = int(batch), int(in_channels), int(out_channels)
        geometry = size, window, stride, padding, dilation
        return cls(*counts, *geometry, int(groups or 1), dtype, bool(channels_first))

    @cached_property
    def key(self) -> str:
        fields = [
            f"{self.op}:{self.dtype}:batch={self.batch}:in={self.in_channels}",
            f"out={self.out_channels}:input={_join(self.input)}:filter={_join(self.filter)}",
        ]
        for name, default in _DEFAULTS.items():
            if set(sizes := getattr(self, name)) != {default}:
                fields.append(f"{name}={_join(sizes)}")
        fields += [f"groups={self.groups}"] * (self.groups != 1)
        return ":".join(fields + ["channels_first"] * self.channels_first)

    @cached_property
    def output(self) -> Sizes:
        return tuple(
            (size + 2 * padding - dilation * (filter_size - 1) - 1) // stride + 1
            for size, filter_size, stride, padding, dilation in zip(
                self.input, self.filter, self.stride, self.padding, self.dilation, strict=True
            )
        )

    def geometry(self) -> dict[str, int]:
        """Return every spatial size as if the convolution were 3D: `input_z` to `dilation_x`."""
        missing_dimensions = 3 - len(self.input)
        return {
            f"{name}_{axis}": size
            for name, default in {"input": 1, "output": 1, "filter": 1, **_DEFAULTS}.items()
            for axis, size in zip(
                "zyx", (default,) * missing_dimensions + getattr(self, name), strict=True
            )
        }

    @property
    def shape(self) -> Shape:
        """The implicit GEMM of each group: dW = dY^T X, summed over every output position."""
        n, k = self.in_channels * math.prod(self.filter), self.batch * math.prod(self.output)
        return Shape(self.out_channels, n, k, self.groups)

    @property
    def variant(self) -> Variant:
        # The channels are the m of dY^T and the n of X. They are contiguous unless they come first.
        layout = "rcr" if self.channels_first else "crr"
        return Variant(self.op, self.dtype, layout, default_out_dtype(self.dtype))

    @property
    def flops(self) -> float:
        return 2.0 * math.prod(self.shape)

    @property
    def bytes_moved(self) -> float:
        m, n, k, groups = self.shape
        # A stride longer than the filter skips some of the input.
        image = min(self.batch * math.prod(self.input) * self.in_channels, k * n)
        inputs = (m * k + image) * element_bytes(self.dtype)
        return float(groups * (inputs + m * n * element_bytes(self.variant.out_dtype)))


def _join(sizes: Sizes) -> str:
    return "x".join(map(str, sizes))
