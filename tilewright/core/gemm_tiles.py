"""Describes two options of the Triton GEMM: tiles of two blocks, and the fused reduction."""

from tilewright.core.dtypes import element_bytes
from tilewright.core.families import Axis, tile_count
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem, Variant

# With 1, the workgroup that finishes a tile's last slice sums them, which saves a launch.
FUSED_REDUCTION = Axis("fused_reduction", (0, 1), optional=True)
MAX_FUSED_TILES = 4096  # each has a counter. With so many tiles, a split gains nothing


def extra_block(side: int) -> int:
    """Return what a side of a tile has beyond a power of two."""
    return side - (1 << side.bit_length() - 1)


def takes_two_blocks(variant: Variant) -> bool:
    return element_bytes(variant.dtype) == 2


def has_fused_reduction(config: Config) -> bool:
    return bool(config.axes.get(FUSED_REDUCTION.name))


def with_fused_reduction(kernel: Config) -> Config:
    return Config.of({**kernel.axes, FUSED_REDUCTION.name: 1})


def suits_fused_reduction(kernel: Config) -> bool:
    """Return whether to sample a kernel with the fused reduction too.

    One workgroup sums a whole tile, so that must be small. Slices are short, so one depth serves.
    """
    tile_m, tile_n, tile_k = kernel.tile
    return max(tile_m, tile_n) <= 64 and tile_k == 128


def why_no_gemm_kernel(problem: Problem, config: Config) -> str | None:
    """Return why the kernel cannot combine these levels, each of which it has, or None."""
    extra_m, extra_n = map(extra_block, config.tile[:2])
    if extra_m and extra_n:
        return "tile_m or tile_n must be a power of two"
    if (extra_m or extra_n) and not takes_two_blocks(problem.variant):
        return f"for {problem.variant.dtype}, tile_m and tile_n must be powers of two"
    if has_fused_reduction(config) and (extra_m or extra_n):
        return "with fused_reduction, tile_m and tile_n must be powers of two"
    is_split = has_fused_reduction(config) and config.split_k > 1
    if is_split and tile_count(problem.shape, config) > MAX_FUSED_TILES:
        return f"fused_reduction splits at most {MAX_FUSED_TILES:,} tiles"
    return None
