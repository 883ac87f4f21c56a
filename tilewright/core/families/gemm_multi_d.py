"""The families for GEMMs with D tensors."""

from tilewright.core.families.spaces import compact_triton_family, cpu_family

_TILES = ((16, 32), (16, 64), (32, 32), (32, 64), (64, 64), (64, 128), (128, 64), (128, 128))

TRITON_MULTI_D = compact_triton_family("triton_multi_d", "gemm_multi_d", _TILES)
CPU_MULTI_D = cpu_family("cpu_multi_d", "gemm_multi_d")
