"""Reads AITER's tables of fused-MoE shapes, such as `untuned_fmoe.csv`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tilewright.core.dtypes import parse_dtype
from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops.base import Problem
from tilewright.core.ops.gemm import SCALE_BLOCK
from tilewright.core.serving_layers import Experts
from tilewright.formats import cells
from tilewright.formats.custom_tables.derived_columns import without_totals
from tilewright.formats.problems import ReadContext
from tilewright.formats.tables import PARSE_ERROR, read_table

_SIZES = ("token", "expert", "topk", "inter_dim", "model_dim")
_TYPES = ("q_dtype_w", "dtype", "q_type")
# The scaling and the block of each of AITER's QuantType members.
_SCALINGS = {
    "no": ("none", SCALE_BLOCK),
    "per_tensor": ("tensor", SCALE_BLOCK),
    "per_token": ("rowwise", SCALE_BLOCK),
    "per_1x32": ("block", 32),
    "per_1x128": ("block", SCALE_BLOCK),
    "per_128x128": ("block", SCALE_BLOCK),
}


def is_header(names: Sequence[str]) -> bool:
    return {"model_dim", "inter_dim"} <= set(names)


def read(path: Path, context: ReadContext) -> Iterator[tuple[Problem, float]]:
    """Yield each row's problem. The activation is no part of it, as it is not in the GEMMs."""
    table = read_table(
        path, lambda names: {*_SIZES} <= {*names}, f"the columns {', '.join(_SIZES)}"
    )
    table = without_totals(table, context)
    table.raise_first_error(table.frame[PARSE_ERROR])
    for notice in table.notices:
        context.note(notice)
    if unused := [table.headers[name] for name in table.columns if name not in _SIZES + _TYPES]:
        context.note(f"These columns are not used: {', '.join(unused)}.")
    sizes = zip(*(cells.parse_integers(table, name) for name in _SIZES), strict=True)
    types = zip(*map(table.column, _TYPES), strict=True)
    for row, (numbers, (weights, dtype, quant_type)) in enumerate(zip(sizes, types, strict=True)):
        try:
            for name, size in zip(_SIZES, numbers, strict=True):
                if size is None or size < 1:
                    text = table.column(name)[row] or ""
                    raise TilewrightError(f"{name} is {text!r}, not a whole number from 1.")
            kind = (quant_type or "no").lower().removeprefix("quanttype.")
            if kind not in _SCALINGS:
                raise unknown_name_error("q_type", quant_type, _SCALINGS)
            tokens, experts, top_k, width, hidden = numbers
            name = context.dtype(weights or dtype, "bf16").lower().removeprefix("torch.")
            name = name if name == "int4" else parse_dtype(name)
            yield (
                Experts(experts, top_k, width, hidden, name, *_SCALINGS[kind]).problem(tokens),
                1.0,
            )
        except TilewrightError as error:
            raise TilewrightError(f"{table.location(row)}: {error}") from error
