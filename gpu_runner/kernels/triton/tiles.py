"""What every split-K kernel shares: its place in the grid, the main loop and the epilogue.

Slices go to an fp32 workspace and are summed in order, so every run gives the same bits.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import triton
import triton.language as tl

from tilewright.core.dtypes import element_bytes
from tilewright.core.families import ceil_div
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.gpu_runner.kernels.launches import (
    KernelArgument,
    Launch,
    LaunchSequence,
    integer,
    pointer,
    unpipelined,
)

GROUP_M = tl.constexpr(8)  # rows of tiles that run together, and so share B in the cache


def tile_constants(config: Config) -> dict[str, int]:
    return dict(zip(("TILE_M", "TILE_N", "TILE_K"), config.tile, strict=True))


@triton.jit
def workgroup(WIDE: tl.constexpr) -> tl.tensor:
    group = tl.program_id(0)
    if WIDE:
        group = group.to(tl.int64)
    return group


@triton.jit
def corner_of(
    tile: tl.tensor, m: tl.tensor, n: tl.tensor, TILE_M: tl.constexpr, TILE_N: tl.constexpr
) -> tl.tuple:
    """The first row and the first column of a tile of C."""
    tiles_m, tiles_n = tl.cdiv(m, TILE_M), tl.cdiv(n, TILE_N)
    first_row = tile // (GROUP_M * tiles_n) * GROUP_M
    band = tl.minimum(tiles_m - first_row, GROUP_M)
    within = tile % (GROUP_M * tiles_n)
    return (first_row + within % band) * TILE_M, within // band * TILE_N


@triton.jit
def tile_at(
    tile: tl.tensor, m: tl.tensor, n: tl.tensor, TILE_M: tl.constexpr, TILE_N: tl.constexpr
) -> tl.tuple:
    """The rows and the columns of C that a tile covers."""
    row, column = corner_of(tile, m, n, TILE_M, TILE_N)
    return row + tl.arange(0, TILE_M), column + tl.arange(0, TILE_N)


@triton.jit
def locate(
    m: tl.tensor,
    n: tl.tensor,
    batches: tl.tensor,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    WIDE: tl.constexpr,
) -> tl.tuple:
    """This workgroup's rows, columns, batch and slice."""
    group, tiles = workgroup(WIDE), tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N)
    rows, columns = tile_at(group % tiles, m, n, TILE_M, TILE_N)
    return rows, columns, group // tiles % batches, group // tiles // batches


@triton.jit
def steps_of(part: tl.tensor, split_k: tl.tensor, k: tl.tensor, TILE_K: tl.constexpr) -> tl.tuple:
    """A slice's first K step, and the next one's. Slices differ by at most one step."""
    steps = tl.cdiv(k, TILE_K)
    each, spare = steps // split_k, steps % split_k
    return part * each + tl.minimum(part, spare), (part + 1) * each + tl.minimum(part + 1, spare)


@triton.jit
def a_tiles(
    a: tl.tensor,
    rows: tl.tensor,
    terms: tl.tensor,
    m: tl.tensor,
    k: tl.tensor,
    BY_ROW: tl.constexpr,
) -> tl.tuple:
    """Pointers to a tile of a dense A, and how far on the next one is."""
    if BY_ROW:
        offsets, advance = rows[:, None] * k + terms[None, :], terms.shape[0]
    else:
        offsets, advance = rows[:, None] + terms[None, :] * m, m * terms.shape[0]
    return a + offsets, advance


@triton.jit
def b_tiles(
    b: tl.tensor,
    terms: tl.tensor,
    columns: tl.tensor,
    k: tl.tensor,
    n: tl.tensor,
    BY_ROW: tl.constexpr,
) -> tl.tuple:
    if BY_ROW:
        offsets, advance = terms[:, None] * n + columns[None, :], n * terms.shape[0]
    else:
        offsets, advance = terms[:, None] + columns[None, :] * k, terms.shape[0]
    return b + offsets, advance


@triton.jit
def accumulate(left: tl.tensor, right: tl.tensor, total: tl.tensor) -> tl.tensor:
    if left.dtype.is_fp8():
        # Hopper's matrix units keep too few bits of an fp8 sum, so each step's is added in fp32.
        total = tl.dot(left, right, total, max_num_imprecise_acc=left.shape[1])
    else:
        # Left to itself, an fp32 product drops to tf32 or xf32 on some architectures.
        total = tl.dot(left, right, total, input_precision="ieee")
    return total


@triton.jit
def multiply(
    a_walk: tl.tuple,
    b_walk: tl.tuple,
    live_rows: tl.tensor,
    live_columns: tl.tensor,
    k: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
) -> tl.tensor:
    """The main loop. A walk is the pointers to the first tile, and the step to the next."""
    a, a_advance = a_walk
    b, b_advance = b_walk
    depth = tl.arange(0, a.shape[1])
    total = tl.zeros((a.shape[0], b.shape[1]), tl.float32)
    for step in range(begin, end):
        live = depth < k - step * a.shape[1]
        left = tl.load(a, live_rows[:, None] & live[None, :], other=0.0)
        right = tl.load(b, live[:, None] & live_columns[None, :], other=0.0)
        total = accumulate(left, right, total)
        a += a_advance
        b += b_advance
    return total


@triton.jit
def outputs(rows: tl.tensor, columns: tl.tensor, m: tl.tensor, n: tl.tensor) -> tl.tuple:
    """A tile's offsets in a row-major C, and which of them are inside it."""
    return rows[:, None] * n + columns[None, :], (rows < m)[:, None] & (columns < n)[None, :]


@triton.jit
def store(
    total: tl.tensor,
    c: tl.tensor,
    workspace: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    count: tl.tensor,
    part: tl.tensor,
    split_k: tl.tensor,
) -> None:
    """Write to C, or to this slice's copy of all `count` elements of it."""
    if split_k == 1:
        tl.store(c + offsets, total.to(c.dtype.element_ty), inside)
    else:
        tl.store(workspace + part.to(tl.int64) * count + offsets, total, inside)


# MERGED: The recipe that every split-K kernel follows: its product, then the sum of the slices.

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


def offset_bound(shape: Shape) -> int:
    """A bound on the offsets in A, B and C, those in a tile's masked margin included."""
    m, n, k = (size + _LARGEST_TILE for size in shape[:3])
    return shape.batch * max(m * k, k * n, m * n)


def needs_64_bits(elements: int, variant: Variant) -> bool:
    """Whether a byte offset among this many elements could overflow 32 bits."""
    return elements * max(map(element_bytes, (variant.dtype, variant.out_dtype))) >= 2**31


def split_k_launches(
    kernel: Any,
    variant: Variant,
    config: Config,
    arguments: Iterable[KernelArgument],
    constants: Mapping[str, int],
    *,
    tiles: int,
    count: int,
    wide: bool,
) -> LaunchSequence:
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
) -> LaunchSequence:
    """A product, and then the sum of its slices if it has several."""
    if split_k == 1:
        return LaunchSequence([product])
    arguments = [
        *(pointer("workspace", "fp32"), pointer("c", out_dtype)),
        *(integer("count", count, aligned=count % 16 == 0), integer("split_k", split_k)),
    ]
    # A small C needs small blocks to reach every CU, and a large one needs wide loads.
    block = 512 if count >= 1 << 18 else 256
    constants = {"BLOCK": block, "SLICES": _REDUCE_SLICES}
    reduction = Launch.of(kernel, ceil_div(count, block), arguments, constants, unpipelined(4))
    return LaunchSequence([product, reduction._replace(early=early)], 4 * split_k * count)
