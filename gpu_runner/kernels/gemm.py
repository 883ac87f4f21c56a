"""Which builds and launches of `triton/gemm.py` make up a GEMM with row-major C."""

from gpu_runner.kernels.launches import Build, Launch, Parameter, pointer
from gpu_runner.operands import size_of
from gpu_runner.reference import strides
from workloads.families.base import ceil_div, tile_count
from workloads.instances import Config
from workloads.ops.gemm import Gemm

_REDUCE_BLOCK = 256
_REDUCE_SLICES = 8
_REFERENCE_TILE = 64
_LARGEST_TILE = 256


def _is_wide(gemm: Gemm) -> bool:
    """Whether a byte offset, even one in a tile's masked margin, could overflow 32 bits."""
    m, n, k = (size + _LARGEST_TILE for size in (gemm.m, gemm.n, gemm.k))
    return gemm.batch * max(m * k, k * n, m * n) * size_of(gemm.dtype) >= 2**31


def workspace_bytes(gemm: Gemm, config: Config) -> int:
    return 4 * config.split_k * gemm.batch * gemm.m * gemm.n if config.split_k > 1 else 0


def launches(gemm: Gemm, config: Config) -> list[Launch]:
    """The product, then the sum of its slices if there are several."""
    m, n, k, batch = gemm.shape
    a_by_row, b_by_row = (order == "r" for order in gemm.layout[:2])
    wide = _is_wide(gemm)
    index = "i64" if wide else "i32"
    # Only a contiguous size is worth a build of its own for being aligned.
    contiguous = {"m": not a_by_row, "n": True, "k": a_by_row or not b_by_row}
    product = Build(
        "gemm",
        "splitk_gemm",
        parameters=(
            *(pointer(name, gemm.dtype, small=not wide) for name in "abc"),
            pointer("workspace", "fp32"),
            *(
                Parameter(name, index, aligned=contiguous[name] and size % 16 == 0)
                for name, size in (("m", m), ("n", n), ("k", k))
            ),
            Parameter("batches", index),
            Parameter("split_k", index),
        ),
        constants=(
            *zip(("TILE_M", "TILE_N", "TILE_K"), config.tile, strict=True),
            *(("A_BY_ROW", a_by_row), ("B_BY_ROW", b_by_row), ("WIDE", wide)),
        ),
        warps=config.count("warps"),
        stages=config.count("stages"),
    )
    split_k = config.split_k
    groups = tile_count(gemm.shape, config) * split_k
    first = Launch(product, groups, ("a", "b", "c", "workspace", m, n, k, batch, split_k))
    return [first] if split_k == 1 else [first, _sum_slices(gemm, split_k)]


def _sum_slices(gemm: Gemm, split_k: int) -> Launch:
    count = gemm.batch * gemm.m * gemm.n
    build = Build(
        "gemm",
        "sum_slices",
        parameters=(
            pointer("workspace", "fp32"),
            pointer("c", gemm.dtype),
            Parameter("count", "i64", aligned=count % 16 == 0),
            Parameter("split_k", "i64"),
        ),
        constants=(("BLOCK", _REDUCE_BLOCK), ("SLICES", _REDUCE_SLICES)),
    )
    return Launch(build, ceil_div(count, _REDUCE_BLOCK), ("workspace", "c", count, split_k))


def reference(gemm: Gemm) -> Launch:
    """Writes the fp32 answer that every instance is compared with."""
    m, n, k, batch = gemm.shape
    sizes = ("m", "n", "k", "a_row", "a_step", "b_step", "b_column")
    build = Build(
        "support",
        "reference_gemm",
        parameters=(
            *(pointer(name, gemm.dtype) for name in "ab"),
            pointer("expected", "fp32"),
            *(Parameter(name, "i64") for name in sizes),
        ),
        constants=(("TILE", _REFERENCE_TILE),),
        warps=8,
    )
    groups = batch * ceil_div(m, _REFERENCE_TILE) * ceil_div(n, _REFERENCE_TILE)
    steps = strides(gemm)
    return Launch(build, groups, ("a", "b", "expected", m, n, k, *steps["a"], *steps["b"]))
