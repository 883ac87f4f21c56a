"""Split-K GEMM with row-major C, and optionally scales and a bias."""

from collections.abc import Iterable, Mapping
from typing import Any

import triton
import triton.language as tl

from tilewright.core.families import tile_count
from tilewright.core.instances import AxisValue, Config
from tilewright.core.ops.gemm import Gemm
from tilewright.gpu_runner.kernels.launches import KernelArgument, LaunchSequence, integer, pointer
from tilewright.gpu_runner.kernels.triton import tiles
from tilewright.gpu_runner.kernels.triton.tiles import needs_64_bits, offset_bound, split_k_launches


@triton.jit
def splitk_gemm(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, workspace: tl.tensor,
    m: tl.tensor, n: tl.tensor, k: tl.tensor, batches: tl.tensor, split_k: tl.tensor,
    group_m: tl.tensor, xcds: tl.tensor, a_scale: tl.tensor, b_scale: tl.tensor, bias: tl.tensor,
    TILE_M: tl.constexpr, TILE_N: tl.constexpr, TILE_K: tl.constexpr,
    WIDE: tl.constexpr, A_BY_ROW: tl.constexpr, B_BY_ROW: tl.constexpr, B_CACHE: tl.constexpr,
    SCALING: tl.constexpr, HAS_BIAS: tl.constexpr,
) -> None:  # fmt: skip
    group = tiles.workgroup(WIDE)
    if xcds > 1:
        groups = tl.cdiv(m, TILE_M) * tl.cdiv(n, TILE_N) * batches * split_k
        group = tiles.remap_xcds(group, groups, xcds)
    rows, columns, batch, part = tiles.locate(group, m, n, batches, TILE_M, TILE_N, group_m)
    begin, end = tiles.steps_of(part, split_k, k, TILE_K)
    terms = begin * TILE_K + tl.arange(0, TILE_K)
    a_tiles = tiles.a_tiles(a + batch * m * k, rows, terms, m, k, A_BY_ROW)
    b_tiles = tiles.b_tiles(b + batch * k * n, terms, columns, k, n, B_BY_ROW)
    total = tiles.multiply_with_epilogue(
        a_tiles, b_tiles, a_scale, b_scale, bias, rows, columns, batch, m, n, k, begin, end,
        SCALING, HAS_BIAS, B_CACHE,
    )  # fmt: skip
    offsets, mask = tiles.outputs(rows, columns, m, n)
    offsets += batch * m * n
    tiles.store(total, c, workspace, offsets, mask, batches * m * n, part, split_k)


def launches_for(gemm: Gemm, config: Config) -> LaunchSequence:
    # An axis of the tile order is an argument, so that its levels share a build. Where the config
    # lacks it, it is a constant and costs nothing.
    order = {"group_m": tiles.GROUP_M.value, "xcds": 1}
    arguments, constants = epilogue_arguments(gemm)
    arguments += [integer(x, config.get_int(x), wide=False) for x in order if x in config.axes]
    constants |= {
        **{name: value for name, value in order.items() if name not in config.axes},
        **layout_constants(gemm.layout),
        "B_CACHE": ".cg" if config.axes.get("cache_modifier") == "cg" else "",
    }
    return gemm_launches(splitk_gemm, gemm, config, arguments, constants)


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
