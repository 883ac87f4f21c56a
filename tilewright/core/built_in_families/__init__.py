"""The built-in kernel families: their axes and their legality. The runner builds them."""

import re
from collections.abc import Callable, Sequence

from tilewright.core.dtypes import default_out_dtype, element_bytes
from tilewright.core.families import Axis, Family
from tilewright.core.instances import Config
from tilewright.core.ops.base import Variant
from tilewright.core.targets import Target

# MERGED: The variants, axes and legality rules that the tiled families share.

WIDE_FLOATS = ("fp16", "bf16", "fp32")
NARROW_FLOATS = ("fp8", "bf8")
GPU_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128)
# Options of Triton's AMD compiler.
AMD_AXES = (
    Axis("matrix_instr_nonkdim", (16, 32), backend="hip"),  # the side of a matrix instruction
    Axis("waves_per_eu", (0, 2, 4), backend="hip"),  # spill until so many waves fit; 0 never does
    Axis("kpack", (1, 2), backend="hip"),  # instructions fed by one read of shared memory
)

_NARROW_FLOAT_ARCHS = re.compile(r"gfx942|gfx950|gfx12\w\w|sm_(89|90|1\d\d)")


def is_plain(variant: Variant, dtypes: Sequence[str] = WIDE_FLOATS + NARROW_FLOATS) -> bool:
    """Whether a variant is in one of `dtypes`, with the usual output and nothing fused."""
    return (
        variant.dtype in dtypes
        and variant.out_dtype == default_out_dtype(variant.dtype)
        and not variant.bias
        and variant.scaling == "none"
    )


def is_plain_and_wide(variant: Variant) -> bool:
    return is_plain(variant, WIDE_FLOATS)


def triton_allows(kernel: Config, variant: Variant, target: Target) -> bool:
    tile_m, tile_n, tile_k = kernel.tile
    warps, stages = kernel.get_int("warps"), kernel.get_int("stages")
    area = tile_m * tile_n
    on_amd = target.backend == "hip"
    buffers = stages - 1 if on_amd else stages  # AMD's last stage lives in registers
    shared = (tile_m + tile_n) * tile_k * element_bytes(variant.dtype) * buffers
    depths: tuple[int, ...]
    if variant.dtype == "fp32":
        # Full-precision products may be unrolled FMAs: deep or large tiles spill.
        depths, largest = (32,), 128 * 128
    elif variant.dtype in NARROW_FLOATS:
        # Each step's sum needs registers of its own before it is added in fp32.
        depths, largest = (64, 128) if _NARROW_FLOAT_ARCHS.fullmatch(target.arch) else (), 128 * 128
    else:
        # Small tiles need depth to hide the loads; large ones have no room for it.
        depths, largest = (64, 128) if area < 128 * 128 else (32, 64), 128 * 256
    return (
        shared <= target.shared_bytes
        and stages in ((2, 3) if on_amd else (3, 5))
        and tile_k in depths
        and area <= largest
        and max(tile_m, tile_n) <= 4 * min(tile_m, tile_n)
        and (area >= 64 * 128 if warps == 8 else area <= 128 * 128)
    )


def amd_allows(kernel: Config, variant: Variant, target: Target) -> bool:
    """A level is offered only where it can change the code, so that no kernel is built twice."""
    if target.backend != "hip":
        return True
    side, waves, kpack = (kernel.get_int(axis.name) for axis in AMD_AXES)
    tile_m, tile_n, _ = kernel.tile
    per_lane = tile_m * tile_n // (64 * kernel.get_int("warps"))  # registers that hold the sum
    has_mfma = target.arch.startswith("gfx9")
    return (
        (side == 16 or (has_mfma and min(tile_m, tile_n) >= 64))
        and (kpack == 1 or (has_mfma and target.arch != "gfx950" and variant.dtype != "fp32"))
        and waves in (0, 2 if per_lane >= 64 else 4 if per_lane >= 32 else 0)
    )


def compact_triton_family(
    name: str,
    op: str,
    tiles: Sequence[tuple[int, int]],
    supports: Callable[[Variant], bool] = is_plain,
    splits: tuple[int, ...] = GPU_SPLITS,
) -> Family:
    """A few chosen tiles, each with one count of warps, so that a day's builds stay few."""

    def allows(kernel: Config, variant: Variant, target: Target) -> bool:
        tile_m, tile_n, _ = kernel.tile
        return (
            (tile_m, tile_n) in tiles
            and kernel.get_int("warps") == (8 if tile_m * tile_n >= 128 * 128 else 4)
            and triton_allows(kernel, variant, target)
        )

    axes = (
        Axis("tile_m", tuple(sorted({rows for rows, _ in tiles}))),
        Axis("tile_n", tuple(sorted({columns for _, columns in tiles}))),
        Axis("tile_k", (32, 64, 128)),
        Axis("stages", (2, 3, 5)),
        Axis("warps", (4, 8)),
        Axis("split_k", splits, build_time=False),
    )
    return Family(name, op, ("hip", "cuda"), axes, supports, allows)


def cpu_family(
    name: str,
    op: str,
    supports: Callable[[Variant], bool] = is_plain,
    depths: tuple[int, ...] = (16, 64, 256),
) -> Family:
    axes = (
        Axis("tile_m", (16, 64, 256), build_time=False),
        Axis("tile_n", (16, 64, 256), build_time=False),
        Axis("tile_k", depths, build_time=False),
        Axis("split_k", (1, 2, 4, 8), build_time=False),
    )
    return Family(name, op, ("cpu",), axes, supports)


# MERGED: The GEMM families.

TRITON_SPLITK = Family(
    name="triton_splitk",
    op="gemm",
    backends=("hip", "cuda"),
    axes=(
        Axis("tile_m", (16, 32, 64, 128, 256)),
        Axis("tile_n", (16, 32, 64, 128, 256)),
        Axis("tile_k", (32, 64, 128)),
        Axis("stages", (2, 3, 5)),
        Axis("warps", (4, 8)),
        *AMD_AXES,
        Axis("split_k", GPU_SPLITS, build_time=False),
    ),
    supports_variant=is_plain,
    is_legal_config=lambda *choice: triton_allows(*choice) and amd_allows(*choice),
)
CPU_SPLITK = cpu_family("cpu_splitk", "gemm")

# Their fp8 products are in other libraries, cuBLASLt and hipBLASLt.
VENDOR_CUBLAS = Family("vendor_cublas", "gemm", ("cuda",), (), is_plain_and_wide)
VENDOR_HIPBLAS = Family("vendor_hipblas", "gemm", ("hip",), (), is_plain_and_wide)


# MERGED: The families for GEMMs on preshuffled weights.

_PRESHUFFLE_TILES = (
    (16, 32), (16, 64), (32, 64), (32, 128), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256),
)  # fmt: skip


def _supports_preshuffle(variant: Variant) -> bool:
    # A column-major C is reached by swapping A and B, and only B is packed.
    return is_plain(variant) and variant.layout[2] == "r"


TRITON_PRESHUFFLE = compact_triton_family(
    "triton_preshuffle", "gemm_preshuffle", _PRESHUFFLE_TILES, _supports_preshuffle
)
# A K step is a whole number of packed blocks, which are 32 deep.
CPU_PRESHUFFLE = cpu_family(
    "cpu_preshuffle", "gemm_preshuffle", _supports_preshuffle, depths=(32, 64, 256)
)


# MERGED: The families for GEMMs with D tensors.

_MULTI_D_TILES = (
    (16, 32),
    (16, 64),
    (32, 32),
    (32, 64),
    (64, 64),
    (64, 128),
    (128, 64),
    (128, 128),
)

TRITON_MULTI_D = compact_triton_family("triton_multi_d", "gemm_multi_d", _MULTI_D_TILES)
CPU_MULTI_D = cpu_family("cpu_multi_d", "gemm_multi_d")


# MERGED: The families for grouped GEMMs.

_TILES = (
    (16, 32), (16, 64), (32, 64), (32, 128), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256),
)  # fmt: skip

TRITON_GROUPED = compact_triton_family("triton_grouped", "grouped_gemm", _TILES)
CPU_GROUPED = cpu_family("cpu_grouped", "grouped_gemm")


# MERGED: The families for a convolution's weight gradient.

_CONV_TILES = ((16, 16), (16, 64), (32, 32), (64, 32), (64, 64), (64, 128), (128, 64), (128, 128))
_SPLITS = (*GPU_SPLITS, 256)  # a weight gradient often has one tile and a very long sum


def _supports_conv(variant: Variant) -> bool:
    return is_plain_and_wide(variant) and variant.layout == "crr"  # channels last


TRITON_CONV_BWD_WEIGHT = compact_triton_family(
    "triton_conv_bwd_weight", "conv_bwd_weight", _CONV_TILES, _supports_conv, _SPLITS
)
CPU_CONV_BWD_WEIGHT = cpu_family("cpu_conv_bwd_weight", "conv_bwd_weight", _supports_conv)


# MERGED: The FFT families. They are the vendors' own: timed for regressions, with nothing to tune.


def _supports_fft(variant: Variant) -> bool:
    return variant.dtype in ("fp32", "fp64")


VENDOR_CUFFT = Family("vendor_cufft", "fft", ("cuda",), (), _supports_fft)
VENDOR_HIPFFT = Family("vendor_hipfft", "fft", ("hip",), (), _supports_fft)
VENDOR_SCIPY_FFT = Family("vendor_scipy_fft", "fft", ("cpu",), (), _supports_fft)


BUILT_IN_FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        *(CPU_SPLITK, TRITON_SPLITK, VENDOR_CUBLAS, VENDOR_HIPBLAS),
        *(CPU_PRESHUFFLE, TRITON_PRESHUFFLE),
        *(CPU_MULTI_D, TRITON_MULTI_D),
        *(CPU_GROUPED, TRITON_GROUPED),
        *(CPU_CONV_BWD_WEIGHT, TRITON_CONV_BWD_WEIGHT),
        *(VENDOR_SCIPY_FFT, VENDOR_CUFFT, VENDOR_HIPFFT),
    )
}


def families_for(target: Target) -> list[Family]:
    return [family for family in BUILT_IN_FAMILIES.values() if target.backend in family.backends]
