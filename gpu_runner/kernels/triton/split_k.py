"""The recipe that every split-K kernel follows: its product, then the sum of the slices."""

from collections.abc import Iterable, Mapping
from typing import Any

import triton
import triton.language as tl

from tilewright.core.dtypes import element_bytes
from tilewright.core.families.base import ceil_div
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.gpu_runner.kernels.launches import (
    Argument,
    Launch,
    Recipe,
    integer,
    pointer,
    unpipelined,
)
from tilewright.gpu_runner.kernels.triton.tiles import tile_constants

_REDUCE_SLICES = 8
_LARGEST_TILE = 256


@triton.jit
def sum_slices(
    workspace: tl.tensor,
    c: tl.tensor,
    count: tl.tensor,
    split_k: tl.tensor,
    BLOCK: tl.constexpr,
    SLICES: tl.constexpr,
) -> None:
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    total = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, split_k, SLICES):
        for each in tl.static_range(SLICES):  # unrolled, so that the loads are in flight together
            part = first + each
            total += tl.load(workspace + part * count + offsets, inside & (part < split_k), 0.0)
    tl.store(c + offsets, total.to(c.dtype.element_ty), inside)


def reach(shape: Shape) -> int:
    """A bound on the offsets in A, B and C, those in a tile's masked margin included."""
    m, n, k = (size + _LARGEST_TILE for size in shape[:3])
    return shape.batch * max(m * k, k * n, m * n)


def is_wide(elements: int, variant: Variant) -> bool:
    """Whether a byte offset among this many elements could overflow 32 bits."""
    return elements * max(map(element_bytes, (variant.dtype, variant.out_dtype))) >= 2**31


def split_k_recipe(
    kernel: Any,
    variant: Variant,
    config: Config,
    arguments: Iterable[Argument],
    constants: Mapping[str, int],
    *,
    tiles: int,
    count: int,
    wide: bool,
) -> Recipe:
    """Given the kernel's own arguments and constants. C has `tiles` tiles and `count` elements."""
    shared = [
        *(pointer(name, variant.dtype, small=not wide) for name in "ab"),
        pointer("c", variant.out_dtype, small=not wide),
        pointer("workspace", "fp32"),
        integer("split_k", config.split_k, wide),
    ]
    constants = {**tile_constants(config), "WIDE": wide, **constants}
    product = Launch.of(kernel, tiles * config.split_k, [*shared, *arguments], constants, config)
    return with_reduction(product, variant.out_dtype, count, config.split_k)


def with_reduction(
    product: Launch,
    out_dtype: str,
    count: int,
    split_k: int,
    kernel: Any = sum_slices,
    early: bool = False,
) -> Recipe:
    """A product, and then the sum of its slices if it has several."""
    if split_k == 1:
        return Recipe([product])
    arguments = [
        *(pointer("workspace", "fp32"), pointer("c", out_dtype)),
        *(integer("count", count, aligned=count % 16 == 0), integer("split_k", split_k)),
    ]
    # A small C needs small blocks to reach every CU, and a large one needs wide loads.
    block = 512 if count >= 1 << 18 else 256
    constants = {"BLOCK": block, "SLICES": _REDUCE_SLICES}
    reduction = Launch.of(kernel, ceil_div(count, block), arguments, constants, unpipelined(4))
    return Recipe([product, reduction._replace(early=early)], 4 * split_k * count)
