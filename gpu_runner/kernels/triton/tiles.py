"""What every split-K kernel shares: its place in the grid, the main loop and the epilogue.

Slices go to an fp32 workspace and are summed in order, so every run gives the same bits.
"""

import triton
import triton.language as tl

from tilewright.core.instances import Config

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
