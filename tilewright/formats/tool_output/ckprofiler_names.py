"""What the name of one of Composable Kernel's device operations says."""

import re

from tilewright.core.instances import TILE_AXES

_SIZE = r"(\d{1,5})"
# Each gives M, N, and K either whole or as K0 and K1. The first that matches counts.
_TILES = [
    re.compile(pattern.replace("#", _SIZE))
    for pattern in (
        r"BlkTile: #x#x#",
        r"_#x#x#x#\b",
        r"BwdWeight(?:TwoStage\w*|\w*V3)<[^,]*, #, #, #,",
        r"BwdWeight\w*<\d+, #, #, #, [A-Z]\w*, #",
        r"Gemm(?:Xdl|Dl|MultipleD_Dl|XdlSplitKCShuffle\w*)<\d+, #, #, #, #",
        r"(?:Gemm(?:Xdl|Dl|XdlSplitK\w*)|BwdWeight\w*)<\d+, #, #, \d",  # K1 is not printed
        r"Gemm\w*<(?:[A-Z]\w*, )?\d+, #, #, #",
    )
]
_PLAIN_GEMM = re.compile(
    r"(Device)?(Batched)?Gemm_?(Xdl|Wmma|Dl|Dpp)|DeviceBatchedGemmMultipleD_Dl"
)


def tile_axes(name: str) -> dict[str, int]:
    match = next(filter(None, (pattern.search(name) for pattern in _TILES)), None)
    sizes = list(map(int, match.groups())) if match else []
    if len(sizes) > len(TILE_AXES):
        sizes[2:] = [sizes[2] * sizes[3]]
    return dict(zip(TILE_AXES, sizes, strict=False))


def is_plain_gemm(name: str) -> bool:
    return bool(_PLAIN_GEMM.match(name))
