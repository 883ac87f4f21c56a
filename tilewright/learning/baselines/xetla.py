"""XeTLA's tile selection as it was intended: move a requested tile to the nearest that exists."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import TILE_AXES, Config
from tilewright.core.ops.base import Shape


class XetlaTile(NamedTuple):
    """The tile sizes of a workgroup and of a subgroup. N comes first, as in XeTLA."""

    wg_n: int
    wg_m: int
    wg_k: int
    sg_n: int
    sg_m: int


TILES = (
    XetlaTile(256, 256, 32, 32, 64),
    XetlaTile(256, 256, 32, 64, 32),
    XetlaTile(128, 512, 16, 32, 64),
    XetlaTile(512, 128, 16, 64, 32),
    XetlaTile(32, 256, 32, 16, 16),
    XetlaTile(512, 64, 32, 32, 32),
    XetlaTile(64, 64, 32, 16, 8),
)
_SLICED_TILES = {
    2: XetlaTile(128, 64, 32, 32, 16),
    4: XetlaTile(64, 64, 32, 32, 16),
    8: XetlaTile(64, 32, 32, 32, 16),
    16: XetlaTile(64, 16, 32, 32, 16),
}
_AXES_OF_TILE = ("tile_n", "tile_m", "tile_k", "sg_n", "sg_m")


@dataclass(frozen=True)
class XetlaRequest:
    """The input and the output of XeTLA's policy."""

    tile: XetlaTile
    k_slicing: bool = False  # whether that is the dispatch policy
    local_ratio: int = 1  # slices of K within a workgroup
    global_ratio: int = 1  # and across workgroups
    # The architecture, and the dtype, layout and alignment of A, B and C.
    attributes: Mapping[str, object] = field(default_factory=dict)


def l1_distance(first: Sequence[int], second: Sequence[int]) -> int:
    return sum(abs(a - b) for a, b in zip(first, second, strict=True))


def nearest_tile(request: XetlaTile, tiles: Sequence[XetlaTile] = TILES) -> XetlaTile:
    """Return the tile at the least L1 distance from the request; the first one in a tie."""
    return min(tiles, key=lambda tile: l1_distance(request, tile))


def _to_nearest_tile(request: XetlaRequest) -> XetlaRequest:
    return replace(request, tile=nearest_tile(request.tile))


def _to_sliced_tile(request: XetlaRequest) -> XetlaRequest:
    if request.local_ratio not in (1, *_SLICED_TILES):
        raise TilewrightError(
            f"XeTLA has no local k-slicing ratio {request.local_ratio}. Use 1, 2, 4, 8 or 16."
        )
    sliced = _SLICED_TILES.get(request.local_ratio) if request.k_slicing else None
    return replace(request, tile=sliced or request.tile)


def apply_policy(
    request: XetlaRequest,
    rules: Sequence[Callable[[XetlaRequest], XetlaRequest]] = (_to_nearest_tile, _to_sliced_tile),
) -> XetlaRequest:
    """Apply XeTLA's rules, then its fallback, which restores any attribute that they changed."""
    adjusted = request
    for rule in rules:
        adjusted = rule(adjusted)
    return replace(adjusted, attributes=request.attributes)


def parse_tile(text: str) -> dict[str, int]:
    """Parse `128x256x32` as tile_m, tile_n and tile_k, or five numbers as an `XetlaTile`."""
    parts = re.split(r"\s*[x,]\s*", text.lower().strip("() "))
    axes = {len(names): names for names in (TILE_AXES, _AXES_OF_TILE)}.get(len(parts))
    if not axes or not all(re.fullmatch("[1-9][0-9]{0,8}", part) for part in parts):
        raise TilewrightError(
            f"{text!r} is not a tile. Write tile_m x tile_n x tile_k, as in 128x256x32, or "
            "XeTLA's wg_n,wg_m,wg_k,sg_n,sg_m, as in 256,128,32,64,32."
        )
    return dict(zip(axes, map(int, parts), strict=True))


def nearest_kernel(kernels: Sequence[Config], request: Mapping[str, int]) -> Config:
    """Return the first kernel nearest the request. Subgroup sizes count only if all have them."""
    tiled = _tiled_kernels(kernels)
    axes = [a for a in request if a in TILE_AXES or all(type(k.axes.get(a)) is int for k in tiled)]
    wanted = [request[axis] for axis in axes]
    return min(
        tiled, key=lambda kernel: l1_distance(wanted, [kernel.get_int(axis) for axis in axes])
    )


def xetla_pick(kernels: Sequence[Config], shape: Shape) -> Config:
    """Return the kernel nearest to the problem's sizes, clipped to the largest tile.

    XeTLA itself takes a requested tile and never sees a problem.
    """
    largest = map(max, zip(*(kernel.tile for kernel in _tiled_kernels(kernels)), strict=True))
    sizes = map(min, (shape.m, shape.n, shape.k), largest)
    return nearest_kernel(kernels, dict(zip(TILE_AXES, sizes, strict=True)))


def has_tile(kernel: Config) -> bool:
    return "tile_m" in kernel.axes and "tile_n" in kernel.axes


def _tiled_kernels(kernels: Sequence[Config]) -> list[Config]:
    if tiled := list(filter(has_tile, kernels)):
        return tiled
    raise TilewrightError(
        "No kernel has the axes tile_m and tile_n, so none is nearest. Choose a family with tiles."
    )
