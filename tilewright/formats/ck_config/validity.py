"""Which combinations of a Tile Engine config's values Composable Kernel can build.

CK makes further checks for vector loads and for single ops, so it may still refuse a row.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import polars as pl

from tilewright.core.dtypes import element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError

Axes = Mapping[str, Sequence[Any]]
"""The values of each axis, rising."""
Shape = tuple[int, int, int]

_FREE_AXES = ("epilogue", "pad_m", "pad_n", "pad_k", "persistent")
_INTRAWAVE_ONLY = ("compv3", "compv4")
_DOUBLE_BUFFERED = ("compv4", "preshufflev2")
_MAX_SPLITS = 20_000_000

_GFX9_WARPS = ((1, 4, 1), (2, 2, 1), (4, 1, 1))
_GFX12_WARPS = ((2, 4, 1), (1, 8, 1), (8, 1, 1), (4, 2, 1))
_HALF = ((32, 32, 8), (16, 16, 16), (32, 32, 16), (16, 16, 32), (64, 4, 16))
_BYTE_90A = ((32, 32, 16), (32, 32, 32))
_BYTE_942 = (*_BYTE_90A, (16, 16, 32), (16, 16, 64))
_BYTE_950 = (*_BYTE_942, (16, 16, 128), (32, 32, 64))

# LDS in KiB, warp layouts, and the warp tiles of each dtype.
_ARCHITECTURES: Mapping[str, tuple[int, Sequence[Shape], Mapping[str, Sequence[Shape]]]] = {
    "gfx90a": (64, _GFX9_WARPS, {"fp16": _HALF, "bf16": _HALF, "fp8": _BYTE_90A, "bf8": _BYTE_90A}),
    "gfx942": (64, _GFX9_WARPS, {"fp16": _HALF, "bf16": _HALF, "fp8": _BYTE_942, "bf8": _BYTE_942}),
    "gfx950": (
        160, _GFX9_WARPS, {"fp16": _HALF, "bf16": _HALF, "fp8": _BYTE_950, "bf8": _BYTE_950},
    ),
    "gfx1201": (64, _GFX12_WARPS, {"fp16": ((16, 16, 16),)}),
}  # fmt: skip


@dataclass(frozen=True)
class Limits:
    """What one architecture allows for one dtype."""

    arch: str
    dtype: str
    lds_kib: int
    warps: Sequence[Shape]
    warp_tiles: Sequence[Shape]

    def lds_elements(self, pipeline: str) -> int:
        buffers = 2 if pipeline in _DOUBLE_BUFFERED else 1
        return int(self.lds_kib * 1024 / element_bytes(self.dtype)) // buffers


def limits_of(arch: str, dtype: str) -> Limits:
    if arch not in _ARCHITECTURES:
        raise TilewrightError(
            f"CK's validity rules are not known for {arch}. Choose from "
            f"{', '.join(_ARCHITECTURES)}, or name no target to apply only the rules they share."
        )
    lds_kib, warps, warp_tiles = _ARCHITECTURES[arch]
    dtype = parse_dtype(dtype)
    if dtype not in warp_tiles:
        raise TilewrightError(
            f"CK's warp tiles are not known for {dtype} on {arch}. "
            f"Choose from: {', '.join(warp_tiles)}."
        )
    return Limits(arch, dtype, lds_kib, warps, warp_tiles[dtype])


def feasible_factors(axes: Axes, limits: Limits | None) -> list[pl.DataFrame]:
    """Tables whose cross product is the feasible set. Raises if a rule leaves nothing."""
    free = [pl.DataFrame({axis: axes[axis]}) for axis in _FREE_AXES]
    schedules = _schedules(axes)
    if limits is None:
        return [*(_splits(axes, x) for x in "mnk"), schedules, *free]
    geometry = _geometry(axes, schedules["pipeline"].unique().sort().to_list(), limits)
    return [geometry.join(schedules, on="pipeline", maintain_order="left_right"), *free]


def _schedules(axes: Axes) -> pl.DataFrame:
    pairs = [
        {"pipeline": pipeline, "scheduler": scheduler}
        for pipeline, scheduler in product(axes["pipeline"], axes["scheduler"])
        if not (scheduler == "interwave" and pipeline in _INTRAWAVE_ONLY)
    ]
    if not pairs:
        raise _nothing_left(
            "the interwave scheduler works with neither compv3 nor compv4",
            "Add the intrawave scheduler or the mem pipeline",
        )
    return pl.DataFrame(pairs)


def _splits(axes: Axes, x: str) -> pl.DataFrame:
    """The ways in which warps and warp tiles divide the tiles along dimension `x`."""
    tile, warp, warp_tile = names = f"tile_{x}", f"warp_{x}", f"warp_tile_{x}"
    if len(axes[tile]) * len(axes[warp]) * len(axes[warp_tile]) > _MAX_SPLITS:
        raise TilewrightError(
            f"{', '.join(names)} have over {_MAX_SPLITS:,} combinations among themselves. "
            "Raise a step or lower a max."
        )
    tiles, warps, warp_tiles = (pl.LazyFrame({name: axes[name]}) for name in names)
    splits = (
        tiles.join(warps.join(warp_tiles, how="cross"), how="cross")
        .filter(pl.col(tile) % (pl.col(warp) * pl.col(warp_tile)) == 0)
        .sort(names)
        .collect()
    )
    if splits.is_empty():
        raise _nothing_left(f"no {tile} is a multiple of {warp} * {warp_tile}", "Add one that is")
    return splits


def _geometry(axes: Axes, pipelines: Sequence[str], limits: Limits) -> pl.DataFrame:
    """Tiles, warps, warp tiles and pipelines. LDS keeps these few, whatever the config lists."""
    parts = []
    for warps, warp_tile in product(
        _allowed(axes, "warp", limits.warps, limits),
        _allowed(axes, "warp_tile", limits.warp_tiles, limits),
    ):
        sizes = [
            [size for size in axes[f"tile_{x}"] if size % (count * width) == 0]
            for x, count, width in zip("mnk", warps, warp_tile, strict=True)
        ]
        if not all(sizes):
            continue
        fixed = _named("warp", warps) | _named("warp_tile", warp_tile)
        for pipeline in pipelines:
            tiles = list(_fitting(sizes, limits.lds_elements(pipeline)))
            part = pl.DataFrame(tiles, {f"tile_{x}": pl.Int64 for x in "mnk"}, orient="row")
            parts.append(part.join(pl.DataFrame(fixed | {"pipeline": pipeline}), how="cross"))
    if not parts:
        raise _nothing_left(
            f"no tile is a multiple of warps * warp tile, for those that {limits.arch} allows",
            "Add tile sizes that are",
        )
    if all(part.is_empty() for part in parts):
        raise _nothing_left(
            f"no tile fits the {limits.lds_kib} KiB of LDS on {limits.arch} (half for "
            f"{' and '.join(_DOUBLE_BUFFERED)}) with (tile_m + tile_n) * tile_k {limits.dtype} "
            "elements",
            "Add smaller tiles",
        )
    return pl.concat(parts).sort(pl.all())


def _allowed(axes: Axes, part: str, shapes: Sequence[Shape], limits: Limits) -> list[Shape]:
    listed = [
        shape
        for shape in shapes
        if all(value in axes[axis] for axis, value in _named(part, shape).items())
    ]
    if not listed:
        raise _nothing_left(
            f"{limits.arch} allows no listed {part}_m x {part}_n x {part}_k for {limits.dtype}",
            f"Add one of {', '.join('x'.join(map(str, shape)) for shape in shapes)}",
        )
    return listed


def _fitting(sizes: Sequence[Sequence[int]], elements: int) -> Iterator[Shape]:
    ms, ns, ks = sizes
    for k in ks:
        for m in ms[: bisect_right(ms, elements // k)]:
            for n in ns[: bisect_right(ns, elements // k - m)]:
                yield m, n, k


def _named(part: str, shape: Shape) -> dict[str, Any]:
    return {f"{part}_{x}": value for x, value in zip("mnk", shape, strict=True)}


def _nothing_left(rule: str, cure: str) -> TilewrightError:
    return TilewrightError(f"no row is feasible, because {rule}. {cure}.")
