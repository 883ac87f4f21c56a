"""The parts that all split-K kernels share: tile mapping, main loop, epilogue and reduction.

Slices are written to a 32-bit workspace and summed in a fixed order, so results are deterministic.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import triton
import triton.language as tl

from tilewright.core.dtypes import element_bytes
from tilewright.core.families import ceil_div
from tilewright.core.instances import AxisValue, Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.gpu_runner.kernels.launches import (
    KernelArgument,
    Launch,
    LaunchSequence,
    integer,
    pointer,
    unpipelined,
)

GROUP_M = tl.constexpr(8)  # rows of tiles that are scheduled together, to share B in the cache
SCALE_SIDE = tl.constexpr(SCALE_BLOCK)
NO_MODIFIER = tl.constexpr("")  # Triton 3.6 takes no plain string as a default
_LARGEST_TILE = 320
MAX_NARROW_GROUPS = 1 << 20  # with more workgroups, `divide` needs a 64-bit index


@triton.jit
def workgroup(WIDE: tl.constexpr) -> tl.tensor:
    group = tl.program_id(0)
    if WIDE:
        group = group.to(tl.int64)
    return group


@triton.jit
def divide(index: tl.tensor, divisor: tl.tensor) -> tl.tuple:
    """Return the quotient and the remainder. A 32-bit index must be under 2^21.

    No GPU has an integer division, and a workgroup needs several before its first load. In fp32
    they take far fewer instructions, and the added half keeps the rounding error from mattering.
    """
    if index.dtype.is_int64():
        quotient = index // divisor
    else:
        quotient = ((index.to(tl.float32) + 0.5) / divisor).to(tl.int32)
    return quotient, index - quotient * divisor


@triton.jit
def corner_of(
    tile: tl.tensor, m: tl.tensor, n: tl.tensor, TILE_M: tl.constexpr, TILE_N: tl.constexpr,
    group_m: tl.tensor = GROUP_M,
) -> tl.tuple:  # fmt: skip
    """Return the first row and the first column of a tile of C."""
    tiles_m, tiles_n = tl.cdiv(m, TILE_M), tl.cdiv(n, TILE_N)
    band, within = divide(tile, group_m * tiles_n)
    column, row = divide(within, tl.minimum(tiles_m - band * group_m, group_m))
    return (band * group_m + row) * TILE_M, column * TILE_N


@triton.jit
def tile_at(
    tile: tl.tensor, m: tl.tensor, n: tl.tensor, TILE_M: tl.constexpr, TILE_N: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Return the rows and the columns of C that a tile covers."""
    row, column = corner_of(tile, m, n, TILE_M, TILE_N)
    return row + tl.arange(0, TILE_M), column + tl.arange(0, TILE_N)


@triton.jit
def remap_xcds(group: tl.tensor, groups: tl.tensor, xcds: tl.tensor) -> tl.tensor:
    """Renumber the workgroups so that each XCD, which has its own L2, gets consecutive ones.

    The hardware deals workgroups out to the XCDs in turn.
    """
    turn, xcd = divide(group, xcds)
    share, remainder = divide(groups.to(group.dtype), xcds)
    return xcd * share + tl.minimum(xcd, remainder) + turn


@triton.jit
def locate_corner(
    group: tl.tensor, m: tl.tensor, n: tl.tensor, batches: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr,
    group_m: tl.tensor = GROUP_M,
) -> tl.tuple:  # fmt: skip
    """Return a workgroup's first row, first column, batch index and K slice."""
    product, tile = divide(group, tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N))
    row, column = corner_of(tile, m, n, TILE_M, TILE_N, group_m)
    part, batch = divide(product, batches)
    return row, column, batch, part


@triton.jit
def locate(
    group: tl.tensor, m: tl.tensor, n: tl.tensor, batches: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Return a workgroup's rows, columns, batch index and K slice."""
    row, column, batch, part = locate_corner(group, m, n, batches, TILE_M, TILE_N)
    return row + tl.arange(0, TILE_M), column + tl.arange(0, TILE_N), batch, part


@triton.jit
def steps_of(part: tl.tensor, split_k: tl.tensor, k: tl.tensor, TILE_K: tl.constexpr) -> tl.tuple:
    """Return a slice's range of K steps. Slices differ in length by at most one step."""
    length, remainder = divide(tl.cdiv(k, TILE_K), split_k)
    return part * length + tl.minimum(part, remainder), (part + 1) * length + tl.minimum(
        part + 1, remainder
    )


@triton.jit
def a_tiles(
    a: tl.tensor,
    rows: tl.tensor, terms: tl.tensor, m: tl.tensor, k: tl.tensor,
    BY_ROW: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Return pointers to a tile of a dense A, and the offset to the next tile along K."""
    if BY_ROW:
        offsets, advance = rows[:, None] * k + terms[None, :], terms.shape[0]
    else:
        offsets, advance = rows[:, None] + terms[None, :] * m, m * terms.shape[0]
    return a + offsets, advance


@triton.jit
def b_tiles(
    b: tl.tensor,
    terms: tl.tensor, columns: tl.tensor, k: tl.tensor, n: tl.tensor,
    BY_ROW: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    if BY_ROW:
        offsets, advance = terms[:, None] * n + columns[None, :], n * terms.shape[0]
    else:
        offsets, advance = terms[:, None] + columns[None, :] * k, terms.shape[0]
    return b + offsets, advance


@triton.jit
def accumulate(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    if left.dtype.is_fp8():
        # Hopper accumulates fp8 products in too few bits, so each step's sum is added in fp32.
        total = tl.dot(left, right, total, max_num_imprecise_acc=left.shape[1])
    elif left.dtype.is_int8():
        total = tl.dot(left, right, total, out_dtype=tl.int32)
    else:
        # By default, an fp32 product is rounded to tf32 or xf32 on some architectures.
        total = tl.dot(left, right, total, input_precision="ieee")
    return total


@triton.jit
def multiply(
    a_tiles: tl.tuple, b_tiles: tl.tuple, row_mask: tl.tensor, column_mask: tl.tensor,
    k: tl.tensor, begin: tl.tensor, end: tl.tensor, B_CACHE: tl.constexpr = NO_MODIFIER,
    block_scales: tl.tuple = None,
) -> tl.tensor:  # fmt: skip
    """Run the main loop, on what the functions `a_tiles` and `b_tiles` return.

    `block_scales` points to the first scale of each row and of each column.
    """
    a, a_advance = a_tiles
    b, b_advance = b_tiles
    depth = tl.arange(0, a.shape[1])
    SUM: tl.constexpr = tl.int32 if a.dtype.element_ty.is_int8() else tl.float32
    total = tl.zeros((a.shape[0], b.shape[1]), SUM if block_scales is None else tl.float32)
    for step in range(begin, end):
        k_mask = depth < k - step * a.shape[1]
        left = tl.load(a, row_mask[:, None] & k_mask[None, :], other=0.0)
        right = tl.load(
            b, k_mask[:, None] & column_mask[None, :], other=0.0, cache_modifier=B_CACHE
        )
        if block_scales is None:
            total = accumulate(left, right, total)
        else:
            tl.static_assert(
                a.shape[1] <= SCALE_SIDE, "a K step must not span two blocks of scales"
            )
            block = step * a.shape[1] // SCALE_SIDE
            a_scale = tl.load(block_scales[0] + block, row_mask, 0.0)
            b_scale = tl.load(block_scales[1] + block, column_mask, 0.0)
            product = accumulate(left, right, tl.zeros(total.shape, SUM)).to(tl.float32)
            total += product * a_scale[:, None] * b_scale[None, :]
        a += a_advance
        b += b_advance
    return total


@triton.jit
def multiply_with_epilogue(
    a_tiles: tl.tuple, b_tiles: tl.tuple, a_scale: tl.tensor, b_scale: tl.tensor, bias: tl.tensor,
    rows: tl.tensor, columns: tl.tensor, batch: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, begin: tl.tensor, end: tl.tensor,
    SCALING: tl.constexpr, HAS_BIAS: tl.constexpr, B_CACHE: tl.constexpr = NO_MODIFIER,
) -> tl.tensor:  # fmt: skip
    """Run the main loop, and apply the scales and the bias."""
    row_mask, column_mask = rows < m, columns < n
    if SCALING == "block":
        blocks = tl.cdiv(k, SCALE_SIDE)
        a_scales = a_scale + (batch * m + rows) * blocks
        b_scales = b_scale + (batch * tl.cdiv(n, SCALE_SIDE) + columns // SCALE_SIDE) * blocks
        total = multiply(
            a_tiles, b_tiles, row_mask, column_mask, k, begin, end, B_CACHE, (a_scales, b_scales)
        )
    else:
        total = multiply(a_tiles, b_tiles, row_mask, column_mask, k, begin, end, B_CACHE)
    return epilogue(
        total, a_scale, b_scale, bias, rows, columns, batch, m, n, begin, SCALING, HAS_BIAS
    )


@triton.jit
def epilogue(
    total: tl.tensor, a_scale: tl.tensor, b_scale: tl.tensor, bias: tl.tensor,
    rows: tl.tensor, columns: tl.tensor, batch: tl.tensor, m: tl.tensor, n: tl.tensor,
    begin: tl.tensor, SCALING: tl.constexpr, HAS_BIAS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Apply the bias, and any scales but those of blocks.

    Scaling distributes over the slices and the first slice adds the bias, so the reduction needs no
    epilogue.
    """
    row_mask, column_mask = rows < m, columns < n
    if SCALING == "tensor":
        total = total.to(tl.float32) * (tl.load(a_scale + batch) * tl.load(b_scale + batch))
    if SCALING == "rowwise":
        total = total.to(tl.float32) * tl.load(a_scale + batch * m + rows, row_mask)[:, None]
        total *= tl.load(b_scale + batch * n + columns, column_mask)[None, :]
    if HAS_BIAS:
        added = tl.load(bias + batch * n + columns, column_mask & (begin == 0), 0.0)
        total += added.to(tl.float32 if added.dtype.is_floating() else tl.int32)[None, :]
    return total


@triton.jit
def outputs(rows: tl.tensor, columns: tl.tensor, m: tl.tensor, n: tl.tensor) -> tl.tuple:
    """Return a tile's offsets in a row-major C, and the mask of those inside it."""
    return rows[:, None] * n + columns[None, :], (rows < m)[:, None] & (columns < n)[None, :]


@triton.jit
def store(
    total: tl.tensor, c: tl.tensor, workspace: tl.tensor, offsets: tl.tensor, mask: tl.tensor,
    count: tl.tensor, part: tl.tensor, split_k: tl.tensor,
) -> None:  # fmt: skip
    """Write to C, or with split-K to this slice's copy of its `count` elements."""
    if split_k == 1:
        tl.store(c + offsets, total.to(c.dtype.element_ty), mask)
    else:
        tl.store(workspace + part.to(tl.int64) * count + offsets, total, mask)


@triton.jit
def sum_slices(
    workspace: tl.tensor, c: tl.tensor,
    count: tl.tensor, split_k: tl.tensor,
    BLOCK: tl.constexpr, SLICES: tl.constexpr,
) -> None:  # fmt: skip
    """Sum a block of C. The loads of SLICES slices are in flight together."""
    offsets, parts = (
        tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK),
        tl.arange(0, SLICES),
    )
    slices, mask = workspace + parts[:, None] * count + offsets[None, :], offsets < count
    sums = tl.load(slices, (parts < split_k)[:, None] & mask[None, :], 0)
    for first in range(SLICES, split_k, SLICES):
        sums += tl.load(
            slices + first * count, (parts < split_k - first)[:, None] & mask[None, :], 0
        )
    tl.store(c + offsets, tl.sum(sums, 0).to(c.dtype.element_ty), mask)


def tile_constants(config: Config) -> dict[str, int]:
    return dict(zip(("TILE_M", "TILE_N", "TILE_K"), config.tile, strict=True))


def offset_bound(shape: Shape, tile_k: int = 0) -> int:
    """Return an upper bound on the offsets into A, B and C, masked ones included."""
    m, n = shape.m + _LARGEST_TILE, shape.n + _LARGEST_TILE
    k = shape.k + max(_LARGEST_TILE, tile_k)
    return shape.batch * max(m * k, k * n, m * n)


def needs_64_bits(elements: int, variant: Variant) -> bool:
    """Return whether a byte offset into this many elements could overflow 32 bits."""
    return elements * max(map(element_bytes, (variant.dtype, variant.out_dtype))) >= 2**31


def workspace_pointer(out_dtype: str) -> KernelArgument:
    """Return the workspace argument. Slices of an integer output are summed exactly."""
    return pointer("workspace", "int32" if out_dtype == "int32" else "fp32")


def split_k_launches(
    kernel: Any,
    variant: Variant,
    config: Config,
    arguments: Iterable[KernelArgument],
    constants: Mapping[str, AxisValue],
    *,
    tiles: int,
    count: int,
    wide: bool,
) -> LaunchSequence:
    """Add the common arguments, and the reduction. C has `tiles` tiles and `count` elements."""
    shared = [
        *(pointer(name, variant.dtype, small=not wide) for name in "ab"),
        pointer("c", variant.out_dtype, small=not wide),
        workspace_pointer(variant.out_dtype),
        integer("split_k", config.split_k, wide),
    ]
    groups = tiles * config.split_k
    constants = {**tile_constants(config), "WIDE": wide or groups > MAX_NARROW_GROUPS, **constants}
    product = Launch.of(kernel, groups, [*shared, *arguments], constants, config)
    if config.split_k == 1:
        return LaunchSequence([product])
    sums = reduction(variant.out_dtype, count, config.split_k)
    return LaunchSequence([product, sums], 4 * config.split_k * count)


@lru_cache(maxsize=64)
def reduction(out_dtype: str, count: int, split_k: int, kernel: Any = sum_slices) -> Launch:
    """Return the launch that sums the slices of a C with `count` elements."""
    arguments = [
        *(workspace_pointer(out_dtype), pointer("c", out_dtype)),
        *(integer("count", count, aligned=count % 16 == 0), integer("split_k", split_k, False)),
    ]
    # Many slices of a small C are spread over the threads, or each would load them in turn.
    slices, block, warps = (32, 32, 1) if split_k > 8 and count < 1 << 16 else (8, 512, 4)
    constants = {"BLOCK": block, "SLICES": slices}
    return Launch.of(kernel, ceil_div(count, block), arguments, constants, unpipelined(warps))
