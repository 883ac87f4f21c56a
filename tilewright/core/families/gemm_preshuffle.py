"""The families for GEMMs on preshuffled weights."""

from tilewright.core.families.spaces import compact_triton_family, cpu_family, is_plain
from tilewright.core.ops.base import Variant

_TILES = (
    (16, 32), (16, 64), (32, 64), (32, 128), (64, 64), (64, 128), (128, 64), (128, 128), (128, 256),
)  # fmt: skip


def _supports(variant: Variant) -> bool:
    # A column-major C is reached by swapping A and B, and only B is packed.
    return is_plain(variant) and variant.layout[2] == "r"


TRITON_PRESHUFFLE = compact_triton_family("triton_preshuffle", "gemm_preshuffle", _TILES, _supports)
# A K step is a whole number of packed blocks, which are 32 deep.
CPU_PRESHUFFLE = cpu_family("cpu_preshuffle", "gemm_preshuffle", _supports, depths=(32, 64, 256))
