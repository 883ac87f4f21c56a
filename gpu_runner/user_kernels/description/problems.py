"""A description's `PROBLEMS`. What it leaves out is the plain case, so nothing fused slips in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from tilewright.core.dtypes import default_out_dtype, parse_dtype
from tilewright.core.errors import TilewrightError, unknown
from tilewright.core.ops import OPS, parse_op
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import Gemm, parse_layout

_PLAIN = {"out_dtype": [], "scaling": "none", "bias": False, "batched": False}
_EXAMPLE = '{"op": "gemm", "dtype": ["fp16", "bf16"], "layout": "rcr"}'


@dataclass(frozen=True)
class Problems:
    op: str
    allowed: Mapping[str, set[Any]]

    @classmethod
    def read(cls, given: object) -> Self:
        if not isinstance(given, Mapping) or not {"op", "dtype", "layout"} <= given.keys():
            raise TilewrightError(f"Give the op, the dtype and the layout, as in {_EXAMPLE}")
        op = parse_op(str(given["op"]))
        parsers: dict[str, Callable[[str], object]] = {
            "dtype": parse_dtype,
            "layout": parse_layout if issubclass(OPS[op], Gemm) else str.lower,
            "out_dtype": parse_dtype,
            "scaling": str.lower,
            "bias": _switch,
            "batched": _switch,
        }
        for name in given.keys() - {"op", *parsers}:
            raise unknown("key", str(name), ("op", *parsers))
        allowed = {}
        for name, parse in parsers.items():
            values = given.get(name, _PLAIN.get(name))
            listed = values if isinstance(values, list | tuple | set) else [values]
            allowed[name] = {parse(str(value)) for value in listed}
        return cls(op, allowed)

    def has_variant(self, variant: Variant) -> bool:
        out_dtypes = self.allowed["out_dtype"] or {default_out_dtype(variant.dtype)}
        stated = ("dtype", "layout", "scaling", "bias")
        return variant.out_dtype in out_dtypes and all(
            getattr(variant, name) in self.allowed[name] for name in stated
        )

    def has_batch(self, problem: Problem) -> bool:
        return not isinstance(problem, Gemm) or (problem.batch > 1) in self.allowed["batched"]


def _switch(text: str) -> bool:
    if text not in ("True", "False"):
        raise TilewrightError(f"bias and batched are True, False or a list of both, not {text}")
    return text == "True"
