"""Composable Kernel's Tile Engine config: a JSON file with the values of sixteen axes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tilewright.core.errors import TilewrightError, unknown
from tilewright.formats.ck_config.factors import count_rows, pool_of_rows
from tilewright.formats.ck_config.validity import feasible_factors, limits_of

_SECTIONS: Mapping[str, Mapping[str, type]] = {
    "tile_config": {f"{part}_{x}": int for part in ("tile", "warp", "warp_tile") for x in "mnk"},
    "trait_config": {
        "pipeline": str, "epilogue": str, "scheduler": str,
        "pad_m": bool, "pad_n": bool, "pad_k": bool, "persistent": bool,
    },
}  # fmt: skip
AXES = tuple(axis for section in _SECTIONS.values() for axis in section)

_MAX_SIZE = 2**20
_WANTED: Mapping[type, str] = {
    int: f"a whole number from 1 to {_MAX_SIZE:,}",
    str: "a name in quotes",
    bool: "true or false, without quotes",
}


@dataclass(frozen=True)
class FeasibleRows:
    rows: pl.DataFrame
    """One column for each of `AXES`. Every feasible row, or a pool of them if `count` is more."""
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
    """The rows that CK's rules allow; with no `arch`, the rules that hold on every device.

    A feasible set of over `max_rows` gives a pool of at least `pool_rows`, drawn with `seed`.
    """
    limits = None if arch is None else limits_of(arch, dtype)
    try:
        factors = feasible_factors(_axes(_load(path)), limits)
    except TilewrightError as error:
        raise TilewrightError(f"{path}: {error}") from error
    count = count_rows(factors)
    rows = pool_of_rows(factors, count if count <= max_rows else pool_rows, seed)
    return FeasibleRows(rows.select(AXES).sort(AXES), count)


def _load(path: Path) -> object:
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


def _axes(document: object) -> dict[str, Sequence[Any]]:
    axes = {}
    for name, kinds in _SECTIONS.items():
        section = document.get(name) if isinstance(document, dict) else None
        if not isinstance(section, dict):
            raise TilewrightError(f"there is no {name} section. Add one with {', '.join(kinds)}.")
        for axis, entry in section.items():
            if axis not in kinds and isinstance(entry, dict):
                raise unknown(f"{name} axis", axis, kinds)
        for axis, kind in kinds.items():
            axes[axis] = _values(f"{name}.{axis}", section.get(axis), kind)
    return axes


def _values(where: str, entry: object, kind: type) -> Sequence[Any]:
    if isinstance(entry, dict) and isinstance(entry.get("values"), list):
        if not entry["values"]:
            raise TilewrightError(f"{where} has no values. List at least one.")
        for value in entry["values"]:
            _check(f"a value of {where}", value, kind)
        return sorted(set(entry["values"]))
    if isinstance(entry, dict) and kind is int and {"min", "max"} <= entry.keys():
        return _range(where, entry["min"], entry["max"], entry.get("step", 1))
    found = "missing" if entry is None else json.dumps(entry)
    other = ' or {"min": ..., "max": ..., "step": ...}' if kind is int else ""
    raise TilewrightError(f'{where} is {found}. Write it as {{"values": [...]}}{other}.')


def _range(where: str, low: int, high: int, step: int) -> range:
    for key, value in (("min", low), ("max", high), ("step", step)):
        _check(f"{where}.{key}", value, int)
    if low > high:
        raise TilewrightError(f"{where} has min {low} over max {high}. Swap them.")
    return range(low, high + 1, step)


def _check(what: str, value: object, kind: type) -> None:
    out_of_range = type(value) is int and not 1 <= value <= _MAX_SIZE
    if type(value) is not kind or out_of_range:
        raise TilewrightError(f"{what} is {json.dumps(value)}. Make it {_WANTED[kind]}.")
