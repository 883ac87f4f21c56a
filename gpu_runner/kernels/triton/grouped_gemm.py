"""Split-K GEMMs of different sizes in one launch. Each workgroup finds its group in a table."""

import triton
import triton.language as tl

from tilewright.core.families import tile_count
from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape
from tilewright.core.ops.grouped_gemm import GroupedGemm
from tilewright.gpu_runner.kernels.launches import LaunchSequence, integer, pointer
from tilewright.gpu_runner.kernels.triton import tiles
from tilewright.gpu_runner.kernels.triton.gemm import contiguous_sizes, layout_constants
from tilewright.gpu_runner.kernels.triton.tiles import needs_64_bits, offset_bound, split_k_launches

FIELDS = tl.constexpr(6)  # in a row of the table: m, n, k and the origins in A, B and C
SCAN = tl.constexpr(128)  # rows that are searched at once


@triton.jit
def find_group(
    groups: tl.tensor,
    group_count: tl.tensor, tile: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Return the table row of a tile's group, and the tile's number within that group."""
    group, before, scanned = tile * 0, tile * 0, tile * 0
    for first in tl.range(0, group_count, SCAN, num_stages=1):
        rows = first + tl.arange(0, SCAN)
        m = tl.load(groups + rows * FIELDS, rows < group_count, 0).to(tile.dtype)
        n = tl.load(groups + rows * FIELDS + 1, rows < group_count, 0).to(tile.dtype)
        counts = tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N)
        passed = scanned + tl.cumsum(counts, 0) <= tile
        group += tl.sum(passed.to(tile.dtype))
        before += tl.sum(tl.where(passed, counts, 0))
        scanned += tl.sum(counts)
    return groups + group * FIELDS, tile - before


@triton.jit
def field(address: tl.tensor, like: tl.tensor, UNIT: tl.constexpr) -> tl.tensor:
    """Load a field of the table. The rounding only tells the compiler that UNIT divides it."""
    return tl.load(address).to(like.dtype) // UNIT * UNIT


@triton.jit
def grouped_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, workspace: tl.tensor, groups: tl.tensor,
    group_count: tl.tensor, tile_total: tl.tensor, count: tl.tensor, split_k: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
    WIDE: tl.constexpr, A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr,
    M_UNIT: tl.constexpr, N_UNIT: tl.constexpr, K_UNIT: tl.constexpr,
) -> None:  # fmt: skip
    index = tiles.workgroup(WIDE)
    part = index // tile_total
    row, tile = find_group(groups, group_count, index % tile_total, TILE_M, TILE_N)
    m, n, k = field(row, tile, M_UNIT), field(row + 1, tile, N_UNIT), field(row + 2, tile, K_UNIT)
    a += field(row + 3, tile, K_UNIT if A_BY_ROW else M_UNIT)
    b += field(row + 4, tile, N_UNIT if B_BY_ROW else K_UNIT)
    rows, columns = tiles.tile_at(tile, m, n, TILE_M, TILE_N)
    begin, end = tiles.steps_of(part, split_k, k, TILE_K)
    terms = begin * TILE_K + tl.arange(0, TILE_K)
    a_tiles = tiles.a_tiles(a, rows, terms, m, k, A_BY_ROW)
    b_tiles = tiles.b_tiles(b, terms, columns, k, n, B_BY_ROW)
    total = tiles.multiply(a_tiles, b_tiles, rows < m, columns < n, k, begin, end)
    offsets, mask = tiles.outputs(rows, columns, m, n)
    offsets += field(row + 5, tile, N_UNIT)
    tiles.store(total, c, workspace, offsets, mask, count, part, split_k)


def launches_for(problem: GroupedGemm, config: Config) -> LaunchSequence:
    shapes = [Shape(*group) for group in problem.groups]
    wide = needs_64_bits(sum(map(offset_bound, shapes)), problem.variant)
    tile_total = sum(tile_count(shape, config) for shape in shapes)
    count = sum(shape.m * shape.n for shape in shapes)
    units = {
        f"{name}_UNIT": 16
        if is_contiguous and all(shape[axis] % 16 == 0 for shape in shapes)
        else 1
        for axis, (name, is_contiguous) in enumerate(
            zip("MNK", contiguous_sizes(problem.layout), strict=True)
        )
    }
    arguments = [
        pointer("groups", "i64"),
        integer("group_count", len(shapes), wide=False),
        integer("tile_total", tile_total, wide),
        integer("count", count, wide, aligned=units["N_UNIT"] == 16),
    ]
    return split_k_launches(
        grouped_gemm,
        problem.variant,
        config,
        arguments,
        layout_constants(problem.layout) | units,
        tiles=tile_total,
        count=count,
        wide=wide,
    )
