"""The split-K GEMM on Hopper, with loads through the tensor memory accelerator (TMA).

As in the portable kernel, one side of a tile may be a main block and an extra block. Problems that
fit no TMA descriptor go to that kernel.
"""

from functools import lru_cache

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_wait

from tilewright.core.families import tile_count
from tilewright.core.gemm_tiles import extra_block, has_fused_reduction
from tilewright.core.instances import Config
from tilewright.core.ops.gemm import Gemm
from tilewright.gpu_runner.kernels.launches import (
    KernelArgument,
    Launch,
    LaunchSequence,
    descriptor,
    integer,
    pointer,
)
from tilewright.gpu_runner.kernels.triton import gemm as portable
from tilewright.gpu_runner.kernels.triton import tiles
from tilewright.gpu_runner.kernels.triton.tiles import (
    MAX_NARROW_GROUPS,
    needs_64_bits,
    offset_bound,
    reduction,
)

_ROW_MULTIPLE = 8  # elements: a descriptor's rows are a multiple of 16 bytes
_WARPGROUP_ROWS = 64  # the minimum rows in the left operand of a wgmma instruction
_MAX_CUS = 132
_SHARED_BYTES, _RESERVED_BYTES = 228 << 10, 1280  # of a CU; for each workgroup and its barriers


@triton.jit
def zero_blocks(
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, EXTRA: tl.constexpr, TRANSPOSED: tl.constexpr
) -> tl.tuple:
    """Return the sums of the main block and of the extra block. TRANSPOSED makes them of C^T."""
    LEFT: tl.constexpr = TILE_N if TRANSPOSED else TILE_M
    RIGHT: tl.constexpr = (TILE_M if TRANSPOSED else TILE_N) - EXTRA
    return tl.zeros((LEFT, RIGHT), tl.float32), tl.zeros((LEFT, EXTRA if EXTRA else 1), tl.float32)


@triton.jit
def multiply_step(
    total: tl.tensor, rest: tl.tensor, a: tl.tensor, b: tl.tensor, extra: tl.tensor,
    row: tl.tensor, column: tl.tensor, term: tl.tensor, EXTRA: tl.constexpr,
    A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr, TRANSPOSED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Add one K step to both blocks.

    A descriptor reads zeros past the edge of its matrix, so there are no masks.
    """
    if TRANSPOSED:
        left = b.load([term, column]).T if B_BY_ROW else b.load([column, term])
        if EXTRA:
            top = row + total.shape[1]
            more = extra.load([top, term]).T if A_BY_ROW else extra.load([term, top])
        right = a.load([row, term]).T if A_BY_ROW else a.load([term, row])
    else:
        left = a.load([row, term]) if A_BY_ROW else a.load([term, row]).T
        if EXTRA:
            edge = column + total.shape[1]
            more = extra.load([term, edge]) if B_BY_ROW else extra.load([edge, term]).T
        right = b.load([term, column]) if B_BY_ROW else b.load([column, term]).T
    # The main block goes last, so that its long instructions run while the next loads are issued.
    if EXTRA:
        rest = tl.dot(left, more, rest)
    return tl.dot(left, right, total), rest


@triton.jit
def place(
    block: tl.tensor, row: tl.tensor, column: tl.tensor,
    OFFSET: tl.constexpr, TRANSPOSED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Return a block as it lies in C, and its corner, given its first column among the sums."""
    if TRANSPOSED:
        block, row = block.T, row + OFFSET
    else:
        column += OFFSET
    return block, row, column


@triton.jit
def store_block(
    placed: tl.tuple, c: tl.tensor, workspace: tl.tensor,
    m: tl.tensor, n: tl.tensor, part: tl.tensor, split_k: tl.tensor,
) -> None:  # fmt: skip
    block, row, column = placed
    rows, columns = row + tl.arange(0, block.shape[0]), column + tl.arange(0, block.shape[1])
    offsets, mask = tiles.outputs(rows, columns, m, n)
    tiles.store(block, c, workspace, offsets, mask, m * n, part, split_k)


@triton.jit
def described_gemm(
    a: tl.tensor, b: tl.tensor, extra: tl.tensor, c: tl.tensor, workspace: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, split_k: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, EXTRA: tl.constexpr,
    A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr, TRANSPOSED: tl.constexpr,
) -> None:  # fmt: skip
    part, tile = tiles.divide(tl.program_id(0), tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N))
    row, column = tiles.corner_of(tile, m, n, TILE_M, TILE_N)
    begin, end = tiles.steps_of(part, split_k, k, TILE_K)
    total, rest = zero_blocks(TILE_M, TILE_N, EXTRA, TRANSPOSED)
    for step in range(begin, end):
        total, rest = multiply_step(
            total, rest, a, b, extra, row, column, step * TILE_K,
            EXTRA, A_BY_ROW, B_BY_ROW, TRANSPOSED,
        )  # fmt: skip
    store_block(place(total, row, column, 0, TRANSPOSED), c, workspace, m, n, part, split_k)
    if EXTRA:
        placed = place(rest, row, column, total.shape[1], TRANSPOSED)
        store_block(placed, c, workspace, m, n, part, split_k)


@triton.jit
def store_described(placed: tl.tuple, c: tl.tensor) -> None:
    block, row, column = placed
    c.store([row, column], block.to(c.dtype))


@triton.jit
def persistent_gemm(
    a: tl.tensor, b: tl.tensor, extra: tl.tensor, c: tl.tensor, extra_c: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, EXTRA: tl.constexpr,
    A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr, TRANSPOSED: tl.constexpr, HALVES: tl.constexpr,
) -> None:  # fmt: skip
    """Compute many tiles in each workgroup, loading the next while the last is stored.

    One loop runs over the steps of all the tiles. The loads run several steps ahead of the stores,
    so each has its own count. HALVES stores the main block through half as much shared memory.
    """
    first, groups, steps = tl.program_id(0), tl.num_programs(0), tl.cdiv(k, TILE_K)
    last_turn, _ = tiles.divide(tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N) - 1 - first, groups)
    total, rest = zero_blocks(TILE_M, TILE_N, EXTRA, TRANSPOSED)
    loaded_tile, loaded_steps, summed_tile, summed_steps, row, column = first, 0, first, 0, 0, 0
    for _step in range((last_turn + 1) * steps):
        if loaded_steps == 0:
            row, column = tiles.corner_of(loaded_tile, m, n, TILE_M, TILE_N)
            loaded_tile += groups
        total, rest = multiply_step(
            total, rest, a, b, extra, row, column, loaded_steps * TILE_K,
            EXTRA, A_BY_ROW, B_BY_ROW, TRANSPOSED,
        )  # fmt: skip
        loaded_steps = tl.where(loaded_steps == steps - 1, 0, loaded_steps + 1)
        summed_steps += 1
        # This is the same test as the next, but must look different. If one branch waits for both
        # blocks, ptxas makes every matrix instruction of the loop wait for the one before.
        if EXTRA and summed_steps >= steps:
            top, edge = tiles.corner_of(summed_tile, m, n, TILE_M, TILE_N)
            store_described(place(rest, top, edge, total.shape[1], TRANSPOSED), extra_c)
            rest = tl.zeros_like(rest)
        if summed_steps == steps:
            top, edge = tiles.corner_of(summed_tile, m, n, TILE_M, TILE_N)
            if HALVES:
                pairs = total.to(c.dtype).reshape(total.shape[0], 2, total.shape[1] // 2)
                low, high = pairs.permute(0, 2, 1).split()
                store_described(place(low, top, edge, 0, TRANSPOSED), c)
                store_described(place(high, top, edge, low.shape[1], TRANSPOSED), c)
            else:
                store_described(place(total, top, edge, 0, TRANSPOSED), c)
            total, summed_tile, summed_steps = tl.zeros_like(total), summed_tile + groups, 0


@triton.jit
def sum_slices_when_ready(
    workspace: tl.tensor, c: tl.tensor, count: tl.tensor, split_k: tl.tensor,
    BLOCK: tl.constexpr, SLICES: tl.constexpr,
) -> None:  # fmt: skip
    """Sum the slices. It launches while the product ends, which hides a gap of about 1 us."""
    gdc_wait()
    tiles.sum_slices(workspace, c, count, split_k, BLOCK, SLICES)


def launches_for(gemm: Gemm, config: Config) -> LaunchSequence:
    groups, split_k = tile_count(gemm.shape, config) * config.split_k, config.split_k
    is_fused = split_k > 1 and has_fused_reduction(config)
    if _fits_descriptors(gemm) and groups <= MAX_NARROW_GROUPS and not is_fused:
        pieces = _pieces_if_persistent(gemm, config, groups)
        product = _unsplit_launch(gemm, config.kernel, pieces)
        if split_k > 1:  # it is the last argument
            product = product._replace(groups=groups, arguments=(*product.arguments[:-1], split_k))
    else:
        product = portable.launches_for(gemm, config).launches[0]
    if split_k == 1:
        return LaunchSequence([product])
    count = gemm.batch * gemm.m * gemm.n
    sums = reduction(gemm.out_dtype, count, split_k, sum_slices_when_ready)._replace(early=True)
    return LaunchSequence([product] if is_fused else [product, sums], 4 * split_k * count)


@lru_cache(maxsize=512)
def _unsplit_launch(gemm: Gemm, config: Config, pieces: int | None) -> Launch:
    """Return the launch that all splits of a kernel start from. `pieces` makes it persistent."""
    (m, n, k, _), (tile_m, tile_n, tile_k) = gemm.shape, config.tile
    groups = tile_count(gemm.shape, config)
    extra_m, extra_n = extra_block(tile_m), extra_block(tile_n)
    main_m, main_n, extra = tile_m - extra_m, tile_n - extra_n, extra_m or extra_n
    # The left operand must be one block of 64 rows or more. Computing C^T makes that B.
    transposed = extra_m > 0 or tile_m < _WARPGROUP_ROWS <= tile_n == main_n

    def operand(name: str, tensor: str, rows: int, columns: int) -> KernelArgument:
        index = "abc".index(tensor)
        direction = 1 if gemm.layout[index] == "r" else -1
        sizes = ((m, k), (k, n), (m, n))[index][::direction]
        return descriptor(name, gemm.dtype, sizes, (rows, columns)[::direction], tensor)

    def output(name: str, width: int) -> KernelArgument:
        return operand(name, "c", *((width, tile_n) if transposed else (tile_m, width)))

    arguments = [
        operand("a", "a", main_m, tile_k),
        operand("b", "b", tile_k, main_n),
        *(integer(name, size, wide=False) for name, size in (("m", m), ("k", k))),
    ]
    constants = {
        **tiles.tile_constants(config),
        **portable.layout_constants(gemm.layout),
        **({} if extra else {"extra": 0}),
        "EXTRA": extra,
        "TRANSPOSED": transposed,
    }
    if extra:
        box = ("a", extra, tile_k) if transposed else ("b", tile_k, extra)
        arguments.append(operand("extra", *box))
    if pieces:
        arguments += [output("c", (main_m if transposed else main_n) // pieces)]
        arguments += [output("extra_c", extra)] if extra else []
        arguments += [integer("n", n, wide=False)]
        constants |= {**({} if extra else {"extra_c": 0}), "HALVES": pieces == 2}
        launch = Launch.of(persistent_gemm, groups, arguments, constants, config)
        return launch._replace(persistent=True)
    arguments += [
        pointer("c", gemm.out_dtype),
        pointer("workspace", "fp32"),
        integer("n", n, wide=False, aligned=n % 16 == 0),
        integer("split_k", 1, wide=False),
    ]
    return Launch.of(described_gemm, groups, arguments, constants, config)


@lru_cache(maxsize=16)
def _fits_descriptors(gemm: Gemm) -> bool:
    m, n, k, batch = gemm.shape
    rows = (k if gemm.layout[0] == "r" else m), (n if gemm.layout[1] == "r" else k)
    return (
        gemm.dtype in ("fp16", "bf16")
        and (gemm.out_dtype, gemm.bias, gemm.scaling) == (gemm.dtype, False, "none")
        and batch == 1
        and not any(length % _ROW_MULTIPLE for length in rows)
        and not needs_64_bits(offset_bound(gemm.shape), gemm.variant)
    )


def _pieces_if_persistent(gemm: Gemm, config: Config, groups: int) -> int | None:
    """Return in how many pieces the persistent kernel stores its main block, if it is to be used.

    That takes a second wave of large tiles, to repay 1 us of extra start-up. The shared memory for
    the stores must not cost a CU its only workgroup, or its second.
    """
    tile_m, tile_n, tile_k = config.tile
    is_large = min(tile_m, tile_n) >= _WARPGROUP_ROWS and tile_m * tile_n >= 64 * 128
    if config.split_k > 1 or groups <= _MAX_CUS or not is_large or gemm.n % _ROW_MULTIPLE:
        return None
    loads = config.get_int("stages") * (tile_m + tile_n) * tile_k
    main = (tile_m - extra_block(tile_m)) * (tile_n - extra_block(tile_n))

    def residents(elements: int) -> int:
        return min(2, _SHARED_BYTES // (2 * elements + _RESERVED_BYTES))

    # Halving is free only if each warp holds whole rows, which takes 16 rows for each.
    for pieces in (1, 2) if min(tile_m, tile_n) >= 16 * config.get_int("warps") else (1,):
        if residents(loads + tile_m * tile_n - main + main // pieces) == residents(loads):
            return pieces
    return None
