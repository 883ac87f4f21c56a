"""A convolution's weight gradient as an implicit split-K GEMM: B is gathered from the input."""

import math

import triton
import triton.language as tl

from tilewright.core.families import tile_count
from tilewright.core.instances import Config
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.gpu_runner.kernels.launches import LaunchSequence, integer
from tilewright.gpu_runner.kernels.triton import tiles
from tilewright.gpu_runner.kernels.triton.tiles import needs_64_bits, offset_bound, split_k_launches


@triton.jit
def conv_bwd_weight(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, workspace: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, batches: tl.tensor, split_k: tl.tensor,
    channels: tl.tensor,
    input_z: tl.tensor, input_y: tl.tensor, input_x: tl.tensor,
    output_z: tl.tensor, output_y: tl.tensor, output_x: tl.tensor,
    filter_z: tl.tensor, filter_y: tl.tensor, filter_x: tl.tensor,
    stride_z: tl.tensor, stride_y: tl.tensor, stride_x: tl.tensor,
    padding_z: tl.tensor, padding_y: tl.tensor, padding_x: tl.tensor,
    dilation_z: tl.tensor, dilation_y: tl.tensor, dilation_x: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
    WIDE: tl.constexpr,
) -> None:  # fmt: skip
    rows, columns, group, part = tiles.locate(tiles.workgroup(WIDE), m, n, batches, TILE_M, TILE_N)
    begin, end = tiles.steps_of(part, split_k, k, TILE_K)

    # A column of B is a filter tap and a channel. An index along K is an image and an output pixel.
    tap = columns // channels
    tap_x = tap % filter_x * dilation_x - padding_x
    tap_y = tap // filter_x % filter_y * dilation_y - padding_y
    tap_z = tap // filter_x // filter_y % filter_z * dilation_z - padding_z
    pixel = batches * channels
    column_offsets = ((tap_z * input_y + tap_y) * input_x + tap_x) * pixel
    column_offsets += group * channels + columns % channels

    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for step in range(begin, end):
        terms = step * TILE_K + tl.arange(0, TILE_K)
        line = terms // output_x
        plane = line // output_y
        image = plane // output_z
        x = (terms - line * output_x) * stride_x
        y = (line - plane * output_y) * stride_y
        z = (plane - image * output_z) * stride_z
        k_offsets = (((image * input_z + z) * input_y + y) * input_x + x) * pixel
        present = (terms < k)[:, None] & (columns < n)[None, :]
        present &= within(x, tap_x, input_x) & within(y, tap_y, input_y) & within(z, tap_z, input_z)
        gradients = a + ((terms[None, :] * batches + group) * m + rows[:, None])
        left = tl.load(gradients, (rows < m)[:, None] & (terms < k)[None, :], other=0.0)
        right = tl.load(b + (k_offsets[:, None] + column_offsets[None, :]), present, other=0.0)
        total = tiles.accumulate(left, right, total)

    offsets, mask = tiles.outputs(rows, columns, m, n)
    offsets += group * m * n
    tiles.store(total, c, workspace, offsets, mask, batches * m * n, part, split_k)


@triton.jit
def within(windows: tl.tensor, taps: tl.tensor, size: tl.tensor) -> tl.tensor:
    """Return the mask of the (output pixel, tap) pairs that fall in the input, not its padding."""
    position = windows[:, None] + taps[None, :]
    return (position >= 0) & (position < size)


def launches_for(conv: ConvBwdWeight, config: Config) -> LaunchSequence:
    m, n, k, groups = conv.shape
    geometry = conv.geometry()
    padded = (size + 2 * margin for size, margin in zip(conv.input, conv.padding, strict=True))
    images = conv.batch * math.prod(padded) * groups * conv.in_channels
    # The gathered B is never stored, so k x n does not count towards the largest offset.
    largest = max(
        offset_bound(conv.shape._replace(n=1)), offset_bound(conv.shape._replace(k=1)), images
    )
    wide = needs_64_bits(max(largest, *geometry.values()), conv.variant)
    whole_vectors = conv.in_channels % 16 == 0
    arguments = [
        integer("m", m, wide, aligned=m % 16 == 0),
        integer("n", n, wide, aligned=whole_vectors),
        integer("channels", conv.in_channels, wide, aligned=whole_vectors),
        *(
            integer(*named_size, wide)
            for named_size in {"k": k, "batches": groups, **geometry}.items()
        ),
    ]
    return split_k_launches(
        conv_bwd_weight,
        conv.variant,
        config,
        arguments,
        {},
        tiles=tile_count(conv.shape, config),
        count=groups * m * n,
        wide=wide,
    )
