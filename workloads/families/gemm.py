"""The GEMM families."""

from workloads.dtypes import element_bytes
from workloads.families.base import Axis, Family
from workloads.instances import Config
from workloads.ops.base import Variant
from workloads.targets import Target


def _is_plain(variant: Variant) -> bool:
    return (
        variant.dtype in ("fp16", "bf16", "fp32")
        and variant.out_dtype == variant.dtype
        and not variant.bias
        and variant.scaling == "none"
    )


def _triton_allows(kernel: Config, variant: Variant, target: Target) -> bool:
    tile_m, tile_n, tile_k = kernel.tile
    warps, stages = kernel.count("warps"), kernel.count("stages")
    area = tile_m * tile_n
    on_amd = target.backend == "hip"
    buffers = stages - 1 if on_amd else stages  # AMD's last stage lives in registers
    shared = (tile_m + tile_n) * tile_k * element_bytes(variant.dtype) * buffers
    depths: tuple[int, ...]
    if variant.dtype == "fp32":
        # Full-precision products may be unrolled FMAs: deep or large tiles spill.
        depths, largest = (32,), 128 * 128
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
        Axis("split_k", (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128), build_time=False),
    ),
    supports=_is_plain,
    allows=_triton_allows,
)

CPU_SPLITK = Family(
    name="cpu_splitk",
    op="gemm",
    backends=("cpu",),
    axes=(
        Axis("tile_m", (16, 64, 256), build_time=False),
        Axis("tile_n", (16, 64, 256), build_time=False),
        Axis("tile_k", (16, 64, 256), build_time=False),
        Axis("split_k", (1, 2, 4, 8), build_time=False),
    ),
    supports=_is_plain,
)

VENDOR_CUBLAS = Family("vendor_cublas", "gemm", ("cuda",), (), _is_plain)
VENDOR_HIPBLAS = Family("vendor_hipblas", "gemm", ("hip",), (), _is_plain)
