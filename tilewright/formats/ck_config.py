"""Reads a Composable Kernel (CK) Tile Engine config, and lists the combinations CK can build.

The config is a JSON file with the values of sixteen axes. The feasible set is held as factors:
independent tables whose cross product may be too large to list. CK makes further checks for vector
loads and for single ops, so it may still refuse a row.
"""

import json
import math
import random
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

import polars as pl

from tilewright.core.dtypes import element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError, unknown_name_error

_AxisValues = Mapping[str, Sequence[Any]]  # each axis's values, in ascending order
_Mnk = tuple[int, int, int]

_FREE_AXES = ("epilogue", "pad_m", "pad_n", "pad_k", "persistent")
_INTRAWAVE_ONLY = ("compv3", "compv4")
_DOUBLE_BUFFERED = ("compv4", "preshufflev2")
_MAX_TILINGS = 20_000_000

_GFX9_WARPS = ((1, 4, 1), (2, 2, 1), (4, 1, 1))
_GFX12_WARPS = ((2, 4, 1), (1, 8, 1), (8, 1, 1), (4, 2, 1))
_HALF = ((32, 32, 8), (16, 16, 16), (32, 32, 16), (16, 16, 32), (64, 4, 16))
_BYTE_90A = ((32, 32, 16), (32, 32, 32))
_BYTE_942 = (*_BYTE_90A, (16, 16, 32), (16, 16, 64))
_BYTE_950 = (*_BYTE_942, (16, 16, 128), (32, 32, 64))

# LDS in KiB, warp layouts, and the warp tiles of each dtype.
_ARCHITECTURES: Mapping[str, tuple[int, Sequence[_Mnk], Mapping[str, Sequence[_Mnk]]]] = {
    "gfx90a": (64, _GFX9_WARPS, {"fp16": _HALF, "bf16": _HALF, "fp8": _BYTE_90A, "bf8": _BYTE_90A}),
    "gfx942": (64, _GFX9_WARPS, {"fp16": _HALF, "bf16": _HALF, "fp8": _BYTE_942, "bf8": _BYTE_942}),
    "gfx950": (
        160, _GFX9_WARPS, {"fp16": _HALF, "bf16": _HALF, "fp8": _BYTE_950, "bf8": _BYTE_950},
    ),
    "gfx1201": (64, _GFX12_WARPS, {"fp16": ((16, 16, 16),)}),
}  # fmt: skip

_SECTIONS: Mapping[str, Mapping[str, type]] = {
    "tile_config": {f"{part}_{x}": int for part in ("tile", "warp", "warp_tile") for x in "mnk"},
    "trait_config": {
        "pipeline": str, "epilogue": str, "scheduler": str,
        "pad_m": bool, "pad_n": bool, "pad_k": bool, "persistent": bool,
    },
}  # fmt: skip
CK_AXES = tuple(axis for section in _SECTIONS.values() for axis in section)

_MAX_SIZE = 2**20
_EXPECTED_VALUE: Mapping[type, str] = {
    int: f"a whole number from 1 to {_MAX_SIZE:,}",
    str: "a name in quotes",
    bool: "true or false, without quotes",
}


def _count_rows(factors: Sequence[pl.DataFrame]) -> int:
    return math.prod(len(factor) for factor in factors)


def _sample_rows(factors: Sequence[pl.DataFrame], size: int, seed: int) -> pl.DataFrame:
    """Return `size` distinct rows of the product, plus one for each axis value that those miss.

    The product is cut into `size` equal ranges and each gives one row, so no region is left out.
    """
    count = _count_rows(factors)
    if size >= count:
        return reduce(lambda left, right: left.join(right, how="cross"), factors)
    rng = random.Random(seed)
    # Python's integers, because a row's number can pass 64 bits.
    numbers = [rng.randrange(i * count // size, (i + 1) * count // size) for i in range(size)]
    pool = _rows_at(factors, numbers)
    extra = sorted(set(_rows_of_missing_levels(factors, pool, rng)))
    return pl.concat([pool, _rows_at(factors, extra)])


def _strides(factors: Sequence[pl.DataFrame]) -> Iterator[tuple[pl.DataFrame, int]]:
    for index, factor in enumerate(factors):
        yield factor, _count_rows(factors[index + 1 :])


def _rows_at(factors: Sequence[pl.DataFrame], numbers: Sequence[int]) -> pl.DataFrame:
    columns: list[pl.Series] = []
    for factor, stride in _strides(factors):
        height = len(factor)
        positions = pl.Series([number // stride % height for number in numbers], dtype=pl.Int64)
        columns.extend(factor[positions])
    return pl.DataFrame(columns)


def _rows_of_missing_levels(
    factors: Sequence[pl.DataFrame], pool: pl.DataFrame, rng: random.Random
) -> Iterator[int]:
    count = _count_rows(factors)
    for factor, stride in _strides(factors):
        for axis in factor:
            missing = axis.is_first_distinct() & ~axis.is_in(pool[axis.name].unique().implode())
            for position in missing.arg_true():
                number = rng.randrange(count)
                yield number + (position - number // stride % len(factor)) * stride


@dataclass(frozen=True)
class _ArchLimits:
    """The LDS size, warp layouts and warp tiles that one architecture allows for one dtype."""

    arch: str
    dtype: str
    lds_kib: int
    warps: Sequence[_Mnk]
    warp_tiles: Sequence[_Mnk]

    def lds_elements(self, pipeline: str) -> int:
        buffers = 2 if pipeline in _DOUBLE_BUFFERED else 1
        return int(self.lds_kib * 1024 / element_bytes(self.dtype)) // buffers


def _arch_limits(arch: str, dtype: str) -> _ArchLimits:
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
    return _ArchLimits(arch, dtype, lds_kib, warps, warp_tiles[dtype])


def _feasible_factors(axes: _AxisValues, limits: _ArchLimits | None) -> list[pl.DataFrame]:
    """Return tables whose cross product is the feasible set. Raises if a rule leaves no row."""
    free = [pl.DataFrame({axis: axes[axis]}) for axis in _FREE_AXES]
    schedules = _schedules(axes)
    if limits is None:
        return [*(_tilings(axes, x) for x in "mnk"), schedules, *free]
    geometry = _geometry(axes, schedules["pipeline"].unique().sort().to_list(), limits)
    return [geometry.join(schedules, on="pipeline", maintain_order="left_right"), *free]


def _schedules(axes: _AxisValues) -> pl.DataFrame:
    pairs = [
        {"pipeline": pipeline, "scheduler": scheduler}
        for pipeline, scheduler in product(axes["pipeline"], axes["scheduler"])
        if not (scheduler == "interwave" and pipeline in _INTRAWAVE_ONLY)
    ]
    if not pairs:
        raise _infeasible_error(
            "the interwave scheduler works with neither compv3 nor compv4",
            "Add the intrawave scheduler or the mem pipeline",
        )
    return pl.DataFrame(pairs)


def _tilings(axes: _AxisValues, x: str) -> pl.DataFrame:
    """Return each way in which warps and warp tiles divide a tile along dimension `x`."""
    tile, warp, warp_tile = names = f"tile_{x}", f"warp_{x}", f"warp_tile_{x}"
    if len(axes[tile]) * len(axes[warp]) * len(axes[warp_tile]) > _MAX_TILINGS:
        raise TilewrightError(
            f"{', '.join(names)} have over {_MAX_TILINGS:,} combinations among themselves. "
            "Raise a step or lower a max."
        )
    tiles, warps, warp_tiles = (pl.LazyFrame({name: axes[name]}) for name in names)
    tilings = (
        tiles.join(warps.join(warp_tiles, how="cross"), how="cross")
        .filter(pl.col(tile) % (pl.col(warp) * pl.col(warp_tile)) == 0)
        .sort(names)
        .collect()
    )
    if tilings.is_empty():
        raise _infeasible_error(
            f"no {tile} is a multiple of {warp} * {warp_tile}", "Add one that is"
        )
    return tilings


def _geometry(axes: _AxisValues, pipelines: Sequence[str], limits: _ArchLimits) -> pl.DataFrame:
    """Return the legal tiles, warps, warp tiles and pipelines. The LDS limit keeps them few."""
    parts = []
    for warps, warp_tile in product(
        _allowed_shapes(axes, "warp", limits.warps, limits),
        _allowed_shapes(axes, "warp_tile", limits.warp_tiles, limits),
    ):
        sizes = [
            [size for size in axes[f"tile_{x}"] if size % (count * width) == 0]
            for x, count, width in zip("mnk", warps, warp_tile, strict=True)
        ]
        if not all(sizes):
            continue
        fixed = _as_axes("warp", warps) | _as_axes("warp_tile", warp_tile)
        for pipeline in pipelines:
            tiles = list(_tiles_within_lds(sizes, limits.lds_elements(pipeline)))
            part = pl.DataFrame(tiles, {f"tile_{x}": pl.Int64 for x in "mnk"}, orient="row")
            parts.append(part.join(pl.DataFrame(fixed | {"pipeline": pipeline}), how="cross"))
    if not parts:
        raise _infeasible_error(
            f"no tile is a multiple of warps * warp tile, for those that {limits.arch} allows",
            "Add tile sizes that are",
        )
    if all(part.is_empty() for part in parts):
        raise _infeasible_error(
            f"no tile fits the {limits.lds_kib} KiB of LDS on {limits.arch} (half for "
            f"{' and '.join(_DOUBLE_BUFFERED)}) with (tile_m + tile_n) * tile_k {limits.dtype} "
            "elements",
            "Add smaller tiles",
        )
    return pl.concat(parts).sort(pl.all())


def _allowed_shapes(
    axes: _AxisValues, part: str, shapes: Sequence[_Mnk], limits: _ArchLimits
) -> list[_Mnk]:
    listed = [
        shape
        for shape in shapes
        if all(value in axes[axis] for axis, value in _as_axes(part, shape).items())
    ]
    if not listed:
        raise _infeasible_error(
            f"{limits.arch} allows no listed {part}_m x {part}_n x {part}_k for {limits.dtype}",
            f"Add one of {', '.join('x'.join(map(str, shape)) for shape in shapes)}",
        )
    return listed


def _tiles_within_lds(sizes: Sequence[Sequence[int]], elements: int) -> Iterator[_Mnk]:
    ms, ns, ks = sizes
    for k in ks:
        for m in ms[: bisect_right(ms, elements // k)]:
            for n in ns[: bisect_right(ns, elements // k - m)]:
                yield m, n, k


def _as_axes(part: str, shape: _Mnk) -> dict[str, Any]:
    return {f"{part}_{x}": value for x, value in zip("mnk", shape, strict=True)}


def _infeasible_error(rule: str, advice: str) -> TilewrightError:
    return TilewrightError(f"no row is feasible, because {rule}. {advice}.")


@dataclass(frozen=True)
class FeasibleRows:
    """Every feasible row, or a sample if `count` is larger. Each of `CK_AXES` is a column."""

    rows: pl.DataFrame
    count: int


def read_ck_config(
    path: Path,
    arch: str | None = None,
    dtype: str = "fp16",
    *,
    seed: int = 0,
    max_rows: int = 1_000_000,
    pool_rows: int = 250_000,
) -> FeasibleRows:
    """Return the rows that CK's rules allow. With no `arch`, only the common rules apply.

    A feasible set of over `max_rows` gives a sample of at least `pool_rows`, drawn with `seed`.
    """
    limits = None if arch is None else _arch_limits(arch, dtype)
    try:
        factors = _feasible_factors(_read_axes(_load_json(path)), limits)
    except TilewrightError as error:
        raise TilewrightError(f"{path}: {error}") from error
    count = _count_rows(factors)
    rows = _sample_rows(factors, count if count <= max_rows else pool_rows, seed)
    return FeasibleRows(rows.select(CK_AXES).sort(CK_AXES), count)


def _load_json(path: Path) -> object:
    try:
        # Given bytes, the parser itself detects a BOM, UTF-16 and UTF-32.
        return json.loads(path.read_bytes())
    except OSError as error:
        raise TilewrightError(f"{error.strerror}. Give a CK Tile Engine config file.") from error
    except json.JSONDecodeError as error:
        raise TilewrightError(
            f"line {error.lineno}, column {error.colno} is not valid JSON ({error.msg}). "
            "Check the commas, quotes and brackets there."
        ) from error
    except UnicodeDecodeError as error:
        raise TilewrightError("this is not UTF-8 or UTF-16 text. Save it as UTF-8.") from error


def _read_axes(document: object) -> dict[str, Sequence[Any]]:
    axes = {}
    for name, kinds in _SECTIONS.items():
        section = document.get(name) if isinstance(document, dict) else None
        if not isinstance(section, dict):
            raise TilewrightError(f"there is no {name} section. Add one with {', '.join(kinds)}.")
        for axis, entry in section.items():
            if axis not in kinds and isinstance(entry, dict):
                raise unknown_name_error(f"{name} axis", axis, kinds)
        for axis, kind in kinds.items():
            axes[axis] = _axis_values(f"{name}.{axis}", section.get(axis), kind)
    return axes


def _axis_values(where: str, entry: object, kind: type) -> Sequence[Any]:
    if isinstance(entry, dict) and isinstance(entry.get("values"), list):
        if not entry["values"]:
            raise TilewrightError(f"{where} has no values. List at least one.")
        for value in entry["values"]:
            _check_value(f"a value of {where}", value, kind)
        return sorted(set(entry["values"]))
    if isinstance(entry, dict) and kind is int and {"min", "max"} <= entry.keys():
        return _axis_range(where, entry["min"], entry["max"], entry.get("step", 1))
    found = "missing" if entry is None else json.dumps(entry)
    other = ' or {"min": ..., "max": ..., "step": ...}' if kind is int else ""
    raise TilewrightError(f'{where} is {found}. Write it as {{"values": [...]}}{other}.')


def _axis_range(where: str, low: int, high: int, step: int) -> range:
    for key, value in (("min", low), ("max", high), ("step", step)):
        _check_value(f"{where}.{key}", value, int)
    if low > high:
        raise TilewrightError(f"{where} has min {low} over max {high}. Swap them.")
    return range(low, high + 1, step)


def _check_value(what: str, value: object, kind: type) -> None:
    out_of_range = type(value) is int and not 1 <= value <= _MAX_SIZE
    if type(value) is not kind or out_of_range:
        raise TilewrightError(f"{what} is {json.dumps(value)}. Make it {_EXPECTED_VALUE[kind]}.")
