"""The split-K GEMM on Hopper, with loads through the tensor memory accelerator (TMA).

Triton's blocks are powers of two. So that tiles can fill the CUs evenly, one side of a tile may be
the sum of two: a main part and an extra part, such as 128 + 64. Problems that fit no TMA descriptor
go to the portable kernel, with the main part as its tile.
"""

from functools import lru_cache

import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from tilewright.core.families import tile_count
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
    needs_64_bits,
    offset_bound,
    sum_slices,
    with_reduction,
)

_ROW_MULTIPLE = 8  # elements: a descriptor's rows are a multiple of 16 bytes
_WARPGROUP_ROWS = 64  # the minimum rows in the left operand of a wgmma instruction
_MAX_CUS, _SHARED_BYTES = 132, 226 << 10


@triton.jit
def multiply(
    a: tl.tensor, b: tl.tensor, extra: tl.tensor,
    row: tl.tensor, column: tl.tensor, begin: tl.tensor, end: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, EXTRA: tl.constexpr,
    A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr, TRANSPOSED: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Run the main loop, and return the tile's main part and its extra part.

    TRANSPOSED computes C^T, which makes A the right operand. A descriptor reads zeros past the edge
    of its matrix, so there are no masks.
    """
    LEFT: tl.constexpr = TILE_N if TRANSPOSED else TILE_M
    RIGHT: tl.constexpr = (TILE_M if TRANSPOSED else TILE_N) - EXTRA
    total = tl.zeros((LEFT, RIGHT), tl.float32)
    rest = tl.zeros((LEFT, EXTRA if EXTRA else 1), tl.float32)
    for step in range(begin, end):
        term = step * TILE_K
        if TRANSPOSED:
            left = b.load([term, column]).T if B_BY_ROW else b.load([column, term])
            right = a.load([row, term]).T if A_BY_ROW else a.load([term, row])
            if EXTRA:
                top = row + RIGHT
                more = extra.load([top, term]).T if A_BY_ROW else extra.load([term, top])
        else:
            left = a.load([row, term]) if A_BY_ROW else a.load([term, row]).T
            right = b.load([term, column]) if B_BY_ROW else b.load([column, term]).T
            if EXTRA:
                edge = column + RIGHT
                more = extra.load([term, edge]) if B_BY_ROW else extra.load([edge, term]).T
        total = tl.dot(left, right, total)
        if EXTRA:
            rest = tl.dot(left, more, rest)
    return total.T if TRANSPOSED else total, rest.T if TRANSPOSED else rest


@triton.jit
def store_part(
    total: tl.tensor, c: tl.tensor, workspace: tl.tensor, row: tl.tensor, column: tl.tensor,
    m: tl.tensor, n: tl.tensor, part: tl.tensor, split_k: tl.tensor,
) -> None:  # fmt: skip
    rows, columns = row + tl.arange(0, total.shape[0]), column + tl.arange(0, total.shape[1])
    offsets, mask = tiles.outputs(rows, columns, m, n)
    tiles.store(total, c, workspace, offsets, mask, m * n, part, split_k)


@triton.jit
def described_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, workspace: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, split_k: tl.tensor, extra: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr, EXTRA: tl.constexpr,
    A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr, TRANSPOSED: tl.constexpr,
) -> None:  # fmt: skip
    group, count = tl.program_id(0), tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N)
    row, column = tiles.corner_of(group % count, m, n, TILE_M, TILE_N)
    begin, end = tiles.steps_of(group // count, split_k, k, TILE_K)
    total, rest = multiply(
        a, b, extra, row, column, begin, end,
        TILE_M, TILE_N, TILE_K, EXTRA, A_BY_ROW, B_BY_ROW, TRANSPOSED,
    )  # fmt: skip
    gdc_launch_dependents()
    store_part(total, c, workspace, row, column, m, n, group // count, split_k)
    if EXTRA:
        if TRANSPOSED:
            row += TILE_M - EXTRA
        else:
            column += TILE_N - EXTRA
        store_part(rest, c, workspace, row, column, m, n, group // count, split_k)


@triton.jit
def persistent_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
    A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr, TRANSPOSED: tl.constexpr,
) -> None:  # fmt: skip
    """Compute many tiles in each workgroup, loading the next while the last is stored."""
    first, groups = tl.program_id(0), tl.num_programs(0)
    count, steps = tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N), tl.cdiv(k, TILE_K)
    stored = first  # separate from `tile`, or the store would stall the pipelined loads
    for tile in tl.range(first, count, groups, flatten=True):
        row, column = tiles.corner_of(tile, m, n, TILE_M, TILE_N)
        total, _ = multiply(
            a, b, b, row, column, 0, steps,
            TILE_M, TILE_N, TILE_K, 0, A_BY_ROW, B_BY_ROW, TRANSPOSED,
        )  # fmt: skip
        top, left = tiles.corner_of(stored, m, n, TILE_M, TILE_N)
        c.store([top, left], total.to(c.dtype))
        stored += groups


@triton.jit
def sum_slices_when_ready(
    workspace: tl.tensor, c: tl.tensor, count: tl.tensor, split_k: tl.tensor,
    BLOCK: tl.constexpr, SLICES: tl.constexpr,
) -> None:  # fmt: skip
    """Sum the slices. It launches while the product runs, which hides a gap of about 1 us."""
    gdc_wait()
    sum_slices(workspace, c, count, split_k, BLOCK, SLICES)


def launches_for(gemm: Gemm, config: Config) -> LaunchSequence:
    m, n, k, _ = gemm.shape
    (tile_m, tile_n, tile_k), count = config.tile, tile_count(gemm.shape, config)
    main_m, main_n = (1 << size.bit_length() - 1 for size in (tile_m, tile_n))
    if not _fits_descriptors(gemm):
        main_tile = Config.of({**config.axes, "tile_m": main_m, "tile_n": main_n})
        return portable.launches_for(gemm, main_tile)
    extra = tile_m - main_m or tile_n - main_n
    transposed = tile_m != main_m or tile_m < _WARPGROUP_ROWS <= tile_n == main_n

    def operand(name: str, tensor: str, rows: int, columns: int) -> KernelArgument:
        index = "abc".index(tensor)
        direction = 1 if gemm.layout[index] == "r" else -1
        sizes = ((m, k), (k, n), (m, n))[index][::direction]
        return descriptor(name, gemm.dtype, sizes, (rows, columns)[::direction], tensor)

    arguments = [
        operand("a", "a", main_m, tile_k),
        operand("b", "b", tile_k, main_n),
        *(integer(name, size, wide=False) for name, size in (("m", m), ("k", k))),
    ]
    constants = {
        **tiles.tile_constants(config),
        **portable.layout_constants(gemm.layout),
        "TRANSPOSED": transposed,
    }
    if not extra and _should_persist(gemm, config):
        arguments += [operand("c", "c", tile_m, tile_n), integer("n", n, wide=False)]
        product = Launch.of(persistent_gemm, count, arguments, constants, config)
        return LaunchSequence([product._replace(persistent=True)])
    if extra:
        box = ("a", extra, tile_k) if transposed else ("b", tile_k, extra)
        arguments.append(operand("extra", *box))
    constants = {**({} if extra else {"extra": 0}), **constants, "EXTRA": extra}
    arguments += [
        pointer("c", gemm.out_dtype),
        pointer("workspace", "fp32"),
        integer("n", n, wide=False, aligned=n % 16 == 0),
        integer("split_k", config.split_k, wide=False),
    ]
    product = Launch.of(described_gemm, count * config.split_k, arguments, constants, config)
    return with_reduction(
        product,
        gemm.out_dtype,
        m * n,
        config.split_k,
        sum_slices_when_ready,
        early=True,
    )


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


def _should_persist(gemm: Gemm, config: Config) -> bool:
    """Return whether there is a second wave of large tiles, to repay 1 us of extra start-up."""
    tile_m, tile_n, tile_k = config.tile
    buffers = config.get_int("stages") * (tile_m + tile_n) * tile_k + tile_m * tile_n
    return (
        config.split_k == 1
        and tile_count(gemm.shape, config) > _MAX_CUS
        and min(tile_m, tile_n) >= _WARPGROUP_ROWS
        and tile_m * tile_n >= 64 * 128
        and gemm.shape.n % _ROW_MULTIPLE == 0
        and 2 * buffers <= _SHARED_BYTES
    )
