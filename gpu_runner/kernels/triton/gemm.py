"""Split-K GEMM with row-major C, and optionally scales and a bias.

Triton's blocks are powers of two. So that tiles can fill the CUs evenly, one side of a tile may be
the sum of two: a main block and an extra block, such as 128 + 64.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import triton
import triton.language as tl

from tilewright.core.families import tile_count
from tilewright.core.gemm_tiles import extra_block, has_fused_reduction
from tilewright.core.instances import AxisValue, Config
from tilewright.core.ops.gemm import Gemm
from tilewright.gpu_runner.kernels.launches import KernelArgument, LaunchSequence, integer, pointer
from tilewright.gpu_runner.kernels.triton import tiles
from tilewright.gpu_runner.kernels.triton.fused_reduction import sum_slices_if_last
from tilewright.gpu_runner.kernels.triton.tiles import needs_64_bits, offset_bound, split_k_launches


@triton.jit
def multiply_two_blocks(
    a: tl.tensor, b: tl.tensor, rows: tl.tensor, columns: tl.tensor, extra_columns: tl.tensor,
    terms: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor, begin: tl.tensor, end: tl.tensor,
    A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr, A_CACHE: tl.constexpr, B_CACHE: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Run the main loop on two blocks of columns, which share the loads of A."""
    a_tiles, a_advance = tiles.a_tiles(a, rows, terms, m, k, A_BY_ROW)
    b_tiles, b_advance = tiles.b_tiles(b, terms, columns, k, n, B_BY_ROW)
    extra_tiles, _ = tiles.b_tiles(b, terms, extra_columns, k, n, B_BY_ROW)
    total = tl.zeros((rows.shape[0], columns.shape[0]), tl.float32)
    rest = tl.zeros((rows.shape[0], extra_columns.shape[0]), tl.float32)
    for step in range(begin, end):
        k_mask = tl.arange(0, terms.shape[0]) < k - step * terms.shape[0]
        a_mask, b_mask = (rows < m)[:, None] & k_mask[None, :], k_mask[:, None]
        left = tl.load(a_tiles, a_mask, 0.0, cache_modifier=A_CACHE)
        more = tl.load(extra_tiles, b_mask & (extra_columns < n), 0.0, cache_modifier=B_CACHE)
        right = tl.load(b_tiles, b_mask & (columns < n), 0.0, cache_modifier=B_CACHE)
        rest = tiles.accumulate(left, more, rest)
        total = tiles.accumulate(left, right, total)
        a_tiles += a_advance
        b_tiles += b_advance
        extra_tiles += b_advance
    return total, rest


@triton.jit
def splitk_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, workspace: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, batches: tl.tensor, split_k: tl.tensor,
    group_m: tl.tensor, xcds: tl.tensor, a_scale: tl.tensor, b_scale: tl.tensor, bias: tl.tensor,
    counters: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
    EXTRA_M: tl.constexpr, EXTRA_N: tl.constexpr, FUSED_REDUCTION: tl.constexpr,
    WIDE: tl.constexpr, A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr, B_CACHE: tl.constexpr,
    SCALING: tl.constexpr, HAS_BIAS: tl.constexpr,
) -> None:  # fmt: skip
    group, tile_count = tiles.workgroup(WIDE), tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N) * batches
    if xcds > 1:
        group = tiles.remap_xcds(group, tile_count * split_k, xcds)
    row, column, batch, part = tiles.locate_corner(group, m, n, batches, TILE_M, TILE_N, group_m)
    rows, columns = row + tl.arange(0, TILE_M - EXTRA_M), column + tl.arange(0, TILE_N - EXTRA_N)
    begin, end = tiles.steps_of(part, split_k, k, TILE_K)
    terms = begin * TILE_K + tl.arange(0, TILE_K)
    a += batch * m * k
    b += batch * k * n
    count = batches * m * n
    if EXTRA_M or EXTRA_N:
        if EXTRA_M:  # this computes C^T, so that the extra block is again one of columns
            extra_rows, extra_columns = row + (TILE_M - EXTRA_M) + tl.arange(0, EXTRA_M), columns
            total, rest = multiply_two_blocks(
                b, a, columns, rows, extra_rows, terms, n, m, k, begin, end,
                not B_BY_ROW, not A_BY_ROW, B_CACHE, tiles.NO_MODIFIER,
            )  # fmt: skip
            total, rest = total.T, rest.T
        else:
            extra_rows, extra_columns = rows, column + (TILE_N - EXTRA_N) + tl.arange(0, EXTRA_N)
            total, rest = multiply_two_blocks(
                a, b, rows, columns, extra_columns, terms, m, n, k, begin, end,
                A_BY_ROW, B_BY_ROW, tiles.NO_MODIFIER, B_CACHE,
            )  # fmt: skip
        rest = tiles.epilogue(
            rest, a_scale, b_scale, bias, extra_rows, extra_columns, batch, m, n, begin,
            SCALING, HAS_BIAS,
        )  # fmt: skip
        offsets, mask = tiles.outputs(extra_rows, extra_columns, m, n)
        tiles.store(rest, c, workspace, offsets + batch * m * n, mask, count, part, split_k)
        total = tiles.epilogue(
            total, a_scale, b_scale, bias, rows, columns, batch, m, n, begin, SCALING, HAS_BIAS
        )
    else:
        a_tiles = tiles.a_tiles(a, rows, terms, m, k, A_BY_ROW)
        b_tiles = tiles.b_tiles(b, terms, columns, k, n, B_BY_ROW)
        total = tiles.multiply_with_epilogue(
            a_tiles, b_tiles, a_scale, b_scale, bias, rows, columns, batch, m, n, k, begin, end,
            SCALING, HAS_BIAS, B_CACHE,
        )  # fmt: skip
    offsets, mask = tiles.outputs(rows, columns, m, n)
    offsets += batch * m * n
    tiles.store(total, c, workspace, offsets, mask, count, part, split_k)
    if FUSED_REDUCTION:
        counter = counters + (group - part * tile_count)
        sum_slices_if_last(counter, c, workspace, offsets, mask, count, split_k)


def launches_for(gemm: Gemm, config: Config) -> LaunchSequence:
    # An axis of the tile order is an argument, so that its levels share a build. Where the config
    # lacks it, it is a constant and costs nothing.
    order = {"group_m": tiles.GROUP_M.value, "xcds": 1}
    arguments, constants = epilogue_arguments(gemm)
    arguments += [integer(x, config.get_int(x), wide=False) for x in order if x in config.axes]
    is_fused = config.split_k > 1 and has_fused_reduction(config)
    arguments += [pointer("counters", "int32")] * is_fused
    constants |= {
        **{name: value for name, value in order.items() if name not in config.axes},
        **({} if is_fused else {"counters": 0}),
        **layout_constants(gemm.layout),
        "EXTRA_M": extra_block(config.tile[0]),
        "EXTRA_N": extra_block(config.tile[1]),
        "FUSED_REDUCTION": is_fused,
        "B_CACHE": ".cg" if config.axes.get("cache_modifier") == "cg" else "",
    }
    sequence = gemm_launches(splitk_gemm, gemm, config, arguments, constants)
    return sequence._replace(launches=sequence.launches[:1]) if is_fused else sequence


def epilogue_arguments(gemm: Gemm) -> tuple[list[KernelArgument], dict[str, AxisValue]]:
    """Return the arguments and constants of the epilogue. A tensor that it lacks is a constant."""
    dtypes = {"bias": gemm.out_dtype} if gemm.bias else {}
    if gemm.scaling != "none":
        dtypes |= {"a_scale": "fp32", "b_scale": "fp32"}
    absent = {name: 0 for name in ("a_scale", "b_scale", "bias") if name not in dtypes}
    arguments = [pointer(name, dtype) for name, dtype in dtypes.items()]
    return arguments, {**absent, "SCALING": gemm.scaling, "HAS_BIAS": gemm.bias}


def layout_constants(layout: str) -> dict[str, int]:
    return {"A_BY_ROW": layout[0] == "r", "B_BY_ROW": layout[1] == "r"}


def contiguous_sizes(layout: str) -> tuple[bool, bool, bool]:
    """Return which of m, n and k are contiguous. Only their alignment is worth a separate build."""
    return layout[0] == "c", True, layout[0] == "r" or layout[1] == "c"


def gemm_launches(
    kernel: Any,
    gemm: Gemm,
    config: Config,
    arguments: Iterable[KernelArgument],
    constants: Mapping[str, AxisValue],
) -> LaunchSequence:
    """Describe the launches of a kernel that takes m, n, k, batches and `arguments`."""
    m, n, k, batch = gemm.shape
    wide = needs_64_bits(offset_bound(gemm.shape, config.get_int("tile_k")), gemm.variant)
    sizes = [
        integer(name, size, wide, aligned=is_contiguous and size % 16 == 0)
        for name, size, is_contiguous in zip(
            "mnk", (m, n, k), contiguous_sizes(gemm.layout), strict=True
        )
    ]
    return split_k_launches(
        kernel,
        gemm.variant,
        config,
        [*sizes, integer("batches", batch, wide), *arguments],
        constants,
        tiles=tile_count(gemm.shape, config),
        count=batch * m * n,
        wide=wide,
    )
