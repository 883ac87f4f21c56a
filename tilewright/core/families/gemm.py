"""The GEMM families."""

from tilewright.core.families.base import Axis, Family
from tilewright.core.families.spaces import (
    AMD_AXES,
    GPU_SPLITS,
    amd_allows,
    cpu_family,
    is_plain,
    is_plain_and_wide,
    triton_allows,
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
        *AMD_AXES,
        Axis("split_k", GPU_SPLITS, build_time=False),
    ),
    supports=is_plain,
    allows=lambda *choice: triton_allows(*choice) and amd_allows(*choice),
)
CPU_SPLITK = cpu_family("cpu_splitk", "gemm")

# Their fp8 products are in other libraries, cuBLASLt and hipBLASLt.
VENDOR_CUBLAS = Family("vendor_cublas", "gemm", ("cuda",), (), is_plain_and_wide)
VENDOR_HIPBLAS = Family("vendor_hipblas", "gemm", ("hip",), (), is_plain_and_wide)
