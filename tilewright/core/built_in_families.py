"""Defines the built-in families' axes and legality rules. Their kernels are in the runner."""

import re
from collections.abc import Callable, Sequence

from tilewright.core.amd_kernels import (
    CACHE_AXES,
    COMPILER_AXES,
    MATRIX_INSTRUCTION,
    fits_on_amd,
    gemm_kernels,
    instruction_sides,
)
from tilewright.core.dtypes import default_out_dtype, element_bytes
from tilewright.core.families import Axis, Family, grid
from tilewright.core.gemm_tiles import (
    FUSED_REDUCTION,
    suits_fused_reduction,
    takes_two_blocks,
    why_no_gemm_kernel,
    with_fused_reduction,
)
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.solutions import SOLUTION_FAMILIES, has_solutions
from tilewright.core.targets import Target

_WIDE_FLOATS = ("fp16", "bf16", "fp32")
_NARROW_FLOATS = ("fp8", "bf8")
_GPU_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)
_MAX_AMD_GEMM_BUILDS = 1000  # in a day
_NARROW_FLOAT_ARCHS = r"gfx942|gfx950|gfx12\w\w|sm_(89|90|1\d\d)"

_WIDE_TILES = (
    (16, 32), (16, 64), (32, 64), (32, 128), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256),
)  # fmt: skip
_MULTI_D_TILES = (
    (16, 32), (16, 64), (32, 32), (32, 64), (64, 64), (64, 128), (128, 64), (128, 128),
)  # fmt: skip
_CONV_TILES = ((16, 16), (16, 64), (32, 32), (64, 32), (64, 64), (64, 128), (128, 64), (128, 128))
_GEMM_SIDES = (4, 8, 16, 32, 64, 80, 96, 128, 144, 160, 192, 256, 288, 320)
_NVIDIA_GEMM_AXES = (
    Axis("tile_m", (16, 32, 64, 128, 256)),
    Axis("tile_n", (16, 32, 64, 128, 256)),
    Axis("tile_k", (32, 64, 128)),
    Axis("stages", (3, 5)),
    Axis("warps", (4, 8)),
)
# More 16-bit GEMM kernels: two sides, either way round, then tile_k, stages and warps. Sides of two
# blocks fill the CUs more evenly, and Hopper's deep pipelines hide the latency of cold loads.
_TWO_BLOCK_SHAPES = ((128, 160, 64, 3, 8), (128, 192, 64, 3, 8))
_HOPPER_SHAPES = (
    (16, 64, 256, 5, 4), (32, 64, 256, 3, 4), (64, 64, 128, 7, 4), (64, 80, 64, 6, 4),
    (64, 80, 128, 6, 4), (64, 96, 128, 5, 4), (64, 128, 64, 7, 4), (64, 128, 128, 4, 4),
    (64, 160, 64, 4, 4), (64, 192, 64, 6, 4), (80, 128, 64, 8, 4), (96, 128, 64, 7, 4),
    (128, 128, 64, 6, 4), (128, 144, 64, 5, 4), (128, 144, 64, 6, 4), (128, 160, 64, 3, 4),
    (128, 160, 64, 5, 4), (128, 192, 64, 4, 4), (128, 256, 64, 4, 8), (128, 288, 64, 4, 8),
    (128, 320, 64, 4, 8), (192, 256, 64, 4, 8),
)  # fmt: skip
_CONV_SPLITS = (*_GPU_SPLITS, 256)  # a weight gradient often has one tile and a very long sum


def _is_plain(variant: Variant, dtypes: Sequence[str] = _WIDE_FLOATS + _NARROW_FLOATS) -> bool:
    """Return whether a variant is in one of `dtypes`, with the default output and nothing fused."""
    return (
        variant.dtype in dtypes
        and variant.out_dtype == default_out_dtype(variant.dtype)
        and not variant.bias
        and variant.scaling == "none"
    )


def _supports_epilogue(variant: Variant) -> bool:
    """Return whether the Triton GEMMs have a variant's dtypes, bias and scales."""
    is_scaled = variant.scaling != "none"
    if variant.dtype == "int8":  # an unscaled sum overflows fp16
        outputs: Sequence[str] = _WIDE_FLOATS if is_scaled else ("int32", "fp32", "bf16")
    else:
        outputs = _WIDE_FLOATS if variant.dtype in _WIDE_FLOATS + _NARROW_FLOATS else ()
    has_blocks = variant.scaling == "block" and element_bytes(variant.dtype) == 1
    return variant.out_dtype in outputs and (
        has_blocks or variant.scaling in ("none", "tensor", "rowwise")
    )


def _is_plain_and_wide(variant: Variant) -> bool:
    return _is_plain(variant, _WIDE_FLOATS)


def _has_dtype(variant: Variant, target: Target) -> bool:
    return variant.dtype not in _NARROW_FLOATS or bool(
        re.fullmatch(_NARROW_FLOAT_ARCHS, target.arch)
    )


def _is_legal_in_triton(kernel: Config, variant: Variant, target: Target) -> bool:
    tile_m, tile_n, tile_k = kernel.tile
    warps, stages = kernel.get_int("warps"), kernel.get_int("stages")
    area, size = tile_m * tile_n, element_bytes(variant.dtype)
    depths: tuple[int, ...]
    if variant.dtype == "fp32":
        # Full-precision products may be unrolled FMAs: deep or large tiles spill.
        depths, max_area = (32,), 128 * 128
    elif size == 1:
        # Each step's sum needs registers of its own before it is added in fp32.
        depths, max_area = (SCALE_BLOCK,) if variant.scaling == "block" else (64, 128), 128 * 128
    else:
        # Small tiles need depth to hide the loads; large ones have no room for it.
        depths, max_area = (64, 128) if area < 128 * 128 else (32, 64), 128 * 256
    if target.backend == "hip":
        suits_device = (
            stages in (2, 3)
            and fits_on_amd(kernel, variant, target)
            and kernel.get_int(MATRIX_INSTRUCTION.name) in instruction_sides(kernel, target)
        )
    else:
        shared_bytes = (tile_m + tile_n) * tile_k * size * stages
        suits_device = stages in (3, 5) and shared_bytes <= target.shared_bytes
    return (
        suits_device
        and _has_dtype(variant, target)
        and tile_k in depths
        and area <= max_area
        and max(tile_m, tile_n) <= 4 * min(tile_m, tile_n)
        and (area >= 64 * 128 if warps == 8 else area <= 128 * 128)
    )


def _gemm_kernels(variant: Variant, target: Target) -> list[Config]:
    if target.backend == "hip":
        return list(gemm_kernels(variant, target)) if _has_dtype(variant, target) else []
    legal = (k for k in grid(_NVIDIA_GEMM_AXES) if _is_legal_in_triton(k, variant, target))
    kernels = [kernel for kernel in legal if not _seldom_wins(kernel, variant)]
    if target.arch != "sm_90":  # there, the reduction's launch is hidden, which is faster still
        small = filter(suits_fused_reduction, kernels)
        kernels += [with_fused_reduction(k) for k in small if k.get_int("stages") == 5]
    if target.arch == "sm_90" and _is_plain(variant, ("fp16", "bf16")):
        kernels += _kernels_of(_HOPPER_SHAPES, target)
    elif takes_two_blocks(variant):
        kernels += _kernels_of(_TWO_BLOCK_SHAPES, target)
    return kernels


def _seldom_wins(kernel: Config, variant: Variant) -> bool:
    """Return whether a GEMM kernel was almost never near the best, in a dense sweep on an H100."""
    tile_m, tile_n, tile_k = kernel.tile
    stages, warps = kernel.get_int("stages"), kernel.get_int("warps")
    if {tile_m, tile_n} == {64, 256}:
        return (tile_k * element_bytes(variant.dtype), stages, warps) != (128, 5, 8)
    return tile_m * tile_n <= 32 * 64 and (tile_k, stages) == (64, 3)


def _kernels_of(shapes: Sequence[tuple[int, int, int, int, int]], target: Target) -> list[Config]:
    """Return the 16-bit kernels of these shapes that fit the shared memory."""
    return [
        Config.of({"tile_m": m, "tile_n": n, "tile_k": k, "stages": stages, "warps": warps})
        for first, second, k, stages, warps in shapes
        for m, n in dict.fromkeys([(first, second), (second, first)])
        if 2 * (m + n) * k * stages <= target.shared_bytes
    ]


def _triton_family(
    name: str,
    op: str,
    tiles: Sequence[tuple[int, int]],
    supports_variant: Callable[[Variant], bool] = _is_plain,
    splits: tuple[int, ...] = _GPU_SPLITS,
) -> Family:
    """Return a family with only `tiles`, each at one warp count, so that it needs few builds."""

    def is_legal_config(kernel: Config, variant: Variant, target: Target) -> bool:
        tile_m, tile_n, _ = kernel.tile
        return (
            (tile_m, tile_n) in tiles
            and kernel.get_int("warps") == (8 if tile_m * tile_n >= 128 * 128 else 4)
            and _is_legal_in_triton(kernel, variant, target)
        )

    axes = (
        Axis("tile_m", tuple(sorted({rows for rows, _ in tiles}))),
        Axis("tile_n", tuple(sorted({columns for _, columns in tiles}))),
        Axis("tile_k", (32, 64, 128)),
        Axis("stages", (2, 3, 5)),
        Axis("warps", (4, 8)),
        MATRIX_INSTRUCTION,
        Axis("split_k", splits, build_time=False),
    )
    return Family(name, op, ("hip", "cuda"), axes, supports_variant, is_legal_config)


def _cpu_family(
    name: str,
    op: str,
    supports_variant: Callable[[Variant], bool] = _is_plain,
    depths: tuple[int, ...] = (16, 64, 256),
) -> Family:
    axes = (
        Axis("tile_m", (16, 64, 256), build_time=False),
        Axis("tile_n", (16, 64, 256), build_time=False),
        Axis("tile_k", depths, build_time=False),
        Axis("split_k", (1, 2, 4, 8), build_time=False),
    )
    return Family(name, op, ("cpu",), axes, supports_variant)


def _supports_preshuffle(variant: Variant) -> bool:
    # A column-major C is computed by swapping A and B, but only B is packed.
    return _supports_epilogue(variant) and variant.layout[2] == "r"


def _supports_plain_preshuffle(variant: Variant) -> bool:
    return _is_plain(variant) and _supports_preshuffle(variant)


def _supports_conv(variant: Variant) -> bool:
    return _is_plain_and_wide(variant) and variant.layout == "crr"  # channels last


def _supports_blaslt(variant: Variant) -> bool:
    if variant.dtype in _NARROW_FLOATS:
        return variant.out_dtype in _WIDE_FLOATS and variant.scaling in (
            "none",
            "tensor",
            "rowwise",
        )
    outputs = (variant.dtype, "fp32") if variant.dtype in _WIDE_FLOATS else ()
    return variant.out_dtype in outputs and variant.scaling == "none"


def _has_one_epilogue(problem: Problem, _: Target) -> bool:
    """Return False for a batch with a bias or scales, since the libraries share one of each."""
    variant = problem.variant
    return problem.shape.batch == 1 or not (variant.bias or variant.scaling != "none")


def _supports_fft(variant: Variant) -> bool:
    return variant.dtype in ("fp32", "fp64")


_TRITON_SPLITK = Family(
    name="triton_splitk",
    op="gemm",
    backends=("hip", "cuda"),
    axes=(
        Axis("tile_m", _GEMM_SIDES),
        Axis("tile_n", _GEMM_SIDES),
        Axis("tile_k", (32, 64, 128, 256, 512, 1024)),
        Axis("stages", (1, 2, 3, 4, 5, 6, 7, 8)),
        Axis("warps", (1, 2, 4, 8)),
        *COMPILER_AXES,
        *CACHE_AXES,
        FUSED_REDUCTION,
        Axis("split_k", _GPU_SPLITS, build_time=False),
    ),
    supports_variant=_supports_epilogue,
    list_kernels=_gemm_kernels,
    why_not_combined=why_no_gemm_kernel,
)
# Only the library on a device can list these families' configs, so the runner's registry adds that.
_SOLUTION_FAMILIES = [
    Family(
        name,
        "gemm",
        (backend,),
        (),
        _supports_blaslt,
        supports_problem=_has_one_epilogue,
        list_configs=lambda *_: (),
    )
    for backend, name in SOLUTION_FAMILIES.items()
]
VENDOR_CUBLAS = Family("vendor_cublas", "gemm", ("cuda",), (), _is_plain_and_wide)
VENDOR_HIPBLAS = Family("vendor_hipblas", "gemm", ("hip",), (), _is_plain_and_wide)
# FFTs have only the vendors' libraries. They are timed to find regressions, not to be tuned.
VENDOR_CUFFT = Family("vendor_cufft", "fft", ("cuda",), (), _supports_fft)
VENDOR_HIPFFT = Family("vendor_hipfft", "fft", ("hip",), (), _supports_fft)
VENDOR_SCIPY_FFT = Family("vendor_scipy_fft", "fft", ("cpu",), (), _supports_fft)

BUILT_IN_FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        _cpu_family("cpu_splitk", "gemm"),
        _TRITON_SPLITK,
        VENDOR_CUBLAS,
        VENDOR_HIPBLAS,
        *_SOLUTION_FAMILIES,
        # A K step must be a whole number of packed blocks, which are 32 deep.
        _cpu_family("cpu_preshuffle", "gemm_preshuffle", _supports_plain_preshuffle, (32, 64, 256)),
        _triton_family("triton_preshuffle", "gemm_preshuffle", _WIDE_TILES, _supports_preshuffle),
        _cpu_family("cpu_multi_d", "gemm_multi_d"),
        _triton_family("triton_multi_d", "gemm_multi_d", _MULTI_D_TILES),
        _cpu_family("cpu_grouped", "grouped_gemm"),
        _triton_family("triton_grouped", "grouped_gemm", _WIDE_TILES),
        _cpu_family("cpu_conv_bwd_weight", "conv_bwd_weight", _supports_conv),
        _triton_family(
            "triton_conv_bwd_weight", "conv_bwd_weight", _CONV_TILES, _supports_conv, _CONV_SPLITS
        ),
        VENDOR_SCIPY_FFT,
        VENDOR_CUFFT,
        VENDOR_HIPFFT,
    )
}


def default_build_caps(target: Target, budget: int | None) -> dict[str, int]:
    """Return the most builds in a day, for each family with more than a day should compile.

    A sweep, which has no budget, builds everything, and a small budget cannot reach the cap.
    """
    needs_cap = target.backend == "hip" and (budget or 0) > _MAX_AMD_GEMM_BUILDS
    return {_TRITON_SPLITK.name: _MAX_AMD_GEMM_BUILDS} if needs_cap else {}


def families_for(target: Target) -> list[Family]:
    """Return the built-in families that a run on the target samples, unless it names others."""
    return [
        family
        for family in BUILT_IN_FAMILIES.values()
        if target.backend in family.backends and not has_solutions(family.name)
    ]
