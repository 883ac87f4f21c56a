"""The reference for `conv_bwd_weight`.

A is the output's gradient [batch, *output, group, out channel], B is the input [batch, *input,
group, in channel], and C is the weights' gradient [group, out channel, *filter, in channel].
"""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight, Sizes
from tilewright.gpu_runner.operands.encodings import Ints
from tilewright.gpu_runner.references.products import (
    Gather,
    Lookup,
    Product,
    ProductReference,
    operand_tensors,
)


def reference(conv: ConvBwdWeight, arch: str) -> ProductReference:
    m, n, k, groups = conv.shape
    images = conv.batch * math.prod(conv.input) * groups * conv.in_channels
    tensors = operand_tensors(conv.variant, arch, k * groups * m, images, groups * m * n)
    product = Product(conv.shape, (m, 1, groups * m), conv.in_channels, lambda: _gather(conv))
    return ProductReference(*tensors, [product])


def _gather(conv: ConvBwdWeight) -> Gather:
    channels, images = np.arange(conv.in_channels), np.arange(conv.batch)
    pixel = conv.groups * conv.in_channels
    windows, taps = _positions(conv, conv.input, conv.padding)
    offsets = Lookup(
        _sums([images * math.prod(conv.input), windows]) * pixel, _sums([taps * pixel, channels])
    )
    present = np.pad(np.ones(conv.input, np.int64), [(each, each) for each in conv.padding])
    windows, taps = _positions(conv, present.shape, (0,) * present.ndim)
    slots = Lookup(np.tile(windows, conv.batch), np.repeat(taps, conv.in_channels))
    return Gather(offsets, slots, present.ravel())


def _positions(conv: ConvBwdWeight, image: Sizes, margin: Sizes) -> tuple[Ints, Ints]:
    """In pixels of `image`: where each window starts, and how far each tap is from there."""
    windows, taps = [], []
    for axis in range(len(image)):
        step = math.prod(image[axis + 1 :])
        windows.append((np.arange(conv.output[axis]) * conv.stride[axis] - margin[axis]) * step)
        taps.append(np.arange(conv.filter[axis]) * conv.dilation[axis] * step)
    return _sums(windows), _sums(taps)


def _sums(parts: Sequence[Ints]) -> Ints:
    """Every sum of one element from each part, the last part varying fastest."""
    return reduce(np.add.outer, parts).ravel()
