"""Checks a policy's tables when they are read, so that no pick can fail or loop for ever."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from tilewright.core.ops.base import MAX_SIZE, Variant
from tilewright.policy import runtime

_POSITIVE, _WEIGHT = (1, MAX_SIZE), (0, 2**28)


def check_tables(tables: Mapping[str, Any], variant: Variant) -> None:
    """Raise a ValueError, or the error of a failed look-up, unless the tables are whole."""
    dims, products = len(variant.dims), tables.get("products", ())
    kernels, branches, leaves = tables["kernels"], tables["branches"], tables["leaves"]
    choices, alternatives = tables.get("choices", ()), tables.get("alternatives", ())
    tiles = [kernel["tile"] for kernel in kernels if "tile" in kernel]
    size_index, kernel_index = (0, dims - 1), (0, len(tiles) - 1)
    _require("products", not products if variant.has_shape else len(products) >= 4)
    _check("products", ([i] for times, over in products for i in (*times, *over)), size_index)
    if tables.get("groups") is not None:
        _require("groups", bool(products))
        _check("groups", [[tables["groups"]]], size_index)
    feature = 0, len(runtime.features([1] * dims, products)) - 1

    _require("ranges", len(tables["ranges"]) == dims)
    _check("ranges", tables["ranges"], _POSITIVE, _POSITIVE)
    _check("device", [[tables["cu_count"], tables["most_groups"]]], _POSITIVE, _POSITIVE)
    first, second = tables.get("terms", runtime.GEMM_TERMS)
    _check("terms", [first, second], feature, (0, 62))

    _require("kernels", all("tile" in kernel for kernel in kernels[: len(tiles)]))
    values = (value for kernel in kernels for value in kernel["config"].values())
    _require("kernels", all(isinstance(value, int | float | str | None) for value in values))
    _check("tiles", ([*tile, 1] if len(tile) == 3 else tile for tile in tiles), *[_POSITIVE] * 4)
    limits = (limit for kernel in kernels for limit in kernel.get("limits", ()))
    _check("limits", limits, size_index, *[_POSITIVE] * 3)

    node = -len(leaves), len(branches) - 1
    _check("branches", branches, feature, (0, MAX_SIZE), node, node)
    _require("branches", not any(0 <= to <= i for i, row in enumerate(branches) for to in row[2:]))
    _require("leaves", bool(leaves) and all(leaves))
    split = _POSITIVE if variant.has_shape else (1, 1)
    _check("leaves", chain(*leaves), kernel_index, split, *[_WEIGHT] * 4)
    _check("choices", choices, kernel_index, split)
    _require("alternatives", not choices or [*map(len, alternatives)] == [*map(len, leaves)])
    _check("alternatives", zip(chain(*chain(*alternatives))), (0, len(choices) - 1))
    _check("winners", tables["winners"], *[_POSITIVE] * dims, (0, len(kernels) - 1), _POSITIVE)


def _check(name: str, rows: Iterable[Sequence[Any]], *bounds: tuple[int, int]) -> None:
    """Require that each column holds whole numbers within its bounds."""
    if columns := list(zip(*rows, strict=True)):
        for column, (low, high) in zip(columns, bounds, strict=True):
            _require(
                name, {*map(type, column)} == {int} and low <= min(column) <= max(column) <= high
            )


def _require(name: str, holds: bool) -> None:
    if not holds:
        raise ValueError(f"a wrong entry in {name}")
