"""The families for a convolution's weight gradient."""

from tilewright.core.families.spaces import (
    GPU_SPLITS,
    compact_triton_family,
    cpu_family,
    is_plain_and_wide,
)
from tilewright.core.ops.base import Variant

_TILES = ((16, 16), (16, 64), (32, 32), (64, 32), (64, 64), (64, 128), (128, 64), (128, 128))
_SPLITS = (*GPU_SPLITS, 256)  # a weight gradient often has one tile and a very long sum


def _supports(variant: Variant) -> bool:
    return is_plain_and_wide(variant) and variant.layout == "crr"  # channels last


TRITON_CONV_BWD_WEIGHT = compact_triton_family(
    "triton_conv_bwd_weight", "conv_bwd_weight", _TILES, _supports, _SPLITS
)
CPU_CONV_BWD_WEIGHT = cpu_family("cpu_conv_bwd_weight", "conv_bwd_weight", _supports)
