"""The families for grouped GEMMs."""

from tilewright.core.families.spaces import compact_triton_family, cpu_family

_TILES = (
    (16, 32), (16, 64), (32, 64), (32, 128), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256),
)  # fmt: skip

TRITON_GROUPED = compact_triton_family("triton_grouped", "grouped_gemm", _TILES)
CPU_GROUPED = cpu_family("cpu_grouped", "grouped_gemm")
