"""A convolution's weight gradient as an implicit split-K GEMM: B is gathered a tile at a time."""

from functools import cache

from tilewright.core.instances import Config
from tilewright.core.ops.base import Variant
from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.gpu_runner.kernels.llvm import tiles
from tilewright.gpu_runner.kernels.llvm.emitter import Emitter, JitFunction, Value
from tilewright.gpu_runner.kernels.llvm.gemm import gemm_launch
from tilewright.gpu_runner.kernels.llvm.launcher import CpuLaunch
from tilewright.gpu_runner.kernels.llvm.routines import clear, copy


@cache
def _kernel(variant: Variant, sizes: tuple[str, ...]) -> JitFunction:
    e, dtype = tiles.begin(variant, (*"mnk", *sizes)), variant.dtype
    with tiles.each_tile(e) as (group, tile):
        with tiles.each_step(e, tile, variant) as step:
            offset = e.index(e.index(step.front, e["groups"], group), tile.m, tile.top)
            source = e.advance(e["a"], offset, dtype), e.index(e["groups"], tile.m)
            e.call(copy(dtype, "fp32"), *source, e["a_tile"], e["tile_m"], step.depth, tile.rows)
            _gather(e, tile, step, dtype, group)
        tiles.store(e, tile, variant, e.index(group, e.index(tile.m, tile.n)))
    return e.compile()


def _gather(e: Emitter, tile: tiles.TileSlice, step: tiles.KStep, dtype: str, group: Value) -> None:
    """Fill `b_tile`. For one filter tap, a row of output pixels is a strided block of the input."""
    channels, width = e["channels"], e["output_x"]
    pixel = e.index(e["groups"], channels)
    right, back = e.add(tile.left, tile.columns), e.add(step.front, step.depth)
    e.call(clear(), e["b_tile"], e.index(step.depth, e["tile_n"]))  # the padding stays zero
    with e.loop(e.ceil_div(right, channels), e.ir.sdiv(tile.left, channels)) as tap:
        column, run = _overlap(e, e.index(tap, channels), (0, channels), (tile.left, right))
        channel = e.index(e.sub(group, tap), channels, column)
        rest, tap_x = e.divmod(tap, e["filter_x"])
        tap_z, tap_y = e.divmod(rest, e["filter_y"])
        first_x = _position(e, "x", 0, tap_x)
        unpadded = (
            e.ceil_div(e.maximum(0, e.sub(0, first_x)), e["stride_x"]),
            e.minimum(width, e.ceil_div(e.maximum(0, e.sub(e["input_x"], first_x)), e["stride_x"])),
        )
        with e.loop(e.ceil_div(back, width), e.ir.sdiv(step.front, width)) as line:
            term, windows = _overlap(e, e.index(line, width), unpadded, (step.front, back))
            plane, window_y = e.divmod(line, e["output_y"])
            image, window_z = e.divmod(plane, e["output_z"])
            x = _position(e, "x", e.sub(term, e.index(line, width)), tap_x)
            y, z = _position(e, "y", window_y, tap_y), _position(e, "z", window_z, tap_z)
            with e.ir.if_then(e.ir.and_(_within(e, "y", y), _within(e, "z", z))):
                row = e.index(e.index(image, e["input_z"], z), e["input_y"], y)
                offset = e.index(e.index(row, e["input_x"], x), pixel, channel)
                source = e.advance(e["b"], offset, dtype), e.index(e["stride_x"], pixel)
                corner = e.index(e.sub(term, step.front), e["tile_n"], e.sub(column, tile.left))
                target = e.advance(e["b_tile"], corner), e["tile_n"]
                e.call(copy(dtype, "fp32"), *source, *target, windows, run)


def _overlap(
    e: Emitter, base: Value, span: tuple[Value, Value], bounds: tuple[Value, Value]
) -> tuple[Value, Value]:
    """Return the start and length of the intersection of `base + span` with `bounds`."""
    start = e.maximum(e.add(base, span[0]), bounds[0])
    return start, e.sub(e.minimum(e.add(base, span[1]), bounds[1]), start)


def _position(e: Emitter, axis: str, window: Value, tap: Value) -> Value:
    padded = e.index(window, e[f"stride_{axis}"], e.index(tap, e[f"dilation_{axis}"]))
    return e.sub(padded, e[f"padding_{axis}"])


def _within(e: Emitter, axis: str, position: Value) -> Value:
    # Unsigned, so that a negative position counts as a huge one.
    return e.ir.icmp_unsigned("<", position, e[f"input_{axis}"])


def launch_for(conv: ConvBwdWeight, config: Config) -> CpuLaunch:
    sizes = {"groups": conv.groups, "channels": conv.in_channels, **conv.geometry()}
    return gemm_launch(_kernel(conv.variant, tuple(sizes)), conv, config, sizes)
