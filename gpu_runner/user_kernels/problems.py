"""Checks a description's `PROBLEMS`, which says what its kernel takes."""

from collections.abc import Callable, Mapping
from typing import Any

from tilewright.core.dtypes import default_out_dtype, parse_dtype
from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops import OPS, op_name
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import Gemm, parse_layout
from tilewright.gpu_runner.declared_problems import NamedOp, OwnSuite, gemm_suite, is_built_in

_DEFAULTS = {"out_dtype": [], "scaling": "none", "bias": False, "batched": False}
_EXAMPLES = (
    'Give the op, the dtype and the layout, as in {"op": "gemm", "dtype": ["fp16", "bf16"], '
    '"layout": "rcr"}, or your own op and its sizes, as in {"op": "rmsnorm", "dims": ["rows"]}'
)


class SupportedProblems:
    """The problems that a kernel takes. A GEMM's bias, scaling and batches are off by default."""

    def __init__(self, declared: object) -> None:
        if not isinstance(declared, Mapping) or "op" not in declared:
            raise TilewrightError(_EXAMPLES)
        self.op = op_name(str(declared["op"]))
        self.named = None if is_built_in(self.op, declared) else _parse_named(self.op, declared)
        self._allowed = {} if self.named else _parse_built_in(self.op, declared)
        self.suite = self._parse_suite(declared["sizes"]) if "sizes" in declared else None

    def has_variant(self, variant: Variant) -> bool:
        if self.named:
            return self.named.has_variant(variant)
        out_dtypes = self._allowed["out_dtype"] or {default_out_dtype(variant.dtype)}
        keys = ("dtype", "layout", "scaling", "bias")
        return variant.out_dtype in out_dtypes and all(
            getattr(variant, name) in self._allowed[name] for name in keys
        )

    def has_batch(self, problem: Problem) -> bool:
        return not isinstance(problem, Gemm) or (problem.batch > 1) in self._allowed["batched"]

    def _parse_suite(self, sizes: object) -> OwnSuite:
        if self.named:
            return self.named.suite(sizes)
        fields = {name: values for name, values in self._allowed.items() if name != "batched"}
        return gemm_suite(self.op, sizes, fields)


def _parse_named(op: str, declared: Mapping[Any, Any]) -> NamedOp:
    tags = declared.get("tags", {})
    if "dtype" in declared and isinstance(tags, Mapping):
        tags = {"dtype": declared["dtype"], **tags}
    named = NamedOp.parse(op, declared.get("dims"), tags, declared.get("sizes"))
    for name in declared.keys() - (keys := ("op", "dims", "sizes", "tags", "dtype")):
        raise unknown_name_error("key", str(name), keys)
    return named


def _parse_built_in(op: str, declared: Mapping[Any, Any]) -> dict[str, set[Any]]:
    if not {"dtype", "layout"} <= declared.keys():
        raise TilewrightError(_EXAMPLES)
    parsers: dict[str, Callable[[str], object]] = {
        "dtype": parse_dtype,
        "layout": parse_layout if issubclass(OPS[op], Gemm) else str.lower,
        "out_dtype": parse_dtype,
        "scaling": str.lower,
        "bias": _parse_bool,
        "batched": _parse_bool,
    }
    for name in declared.keys() - {"op", "sizes", *parsers}:
        raise unknown_name_error("key", str(name), ("op", "sizes", *parsers))
    allowed = {}
    for name, parse in parsers.items():
        values = declared.get(name, _DEFAULTS.get(name))
        listed = values if isinstance(values, list | tuple | set) else [values]
        allowed[name] = {parse(str(value)) for value in listed}
    return allowed


def _parse_bool(text: str) -> bool:
    if text not in ("True", "False"):
        raise TilewrightError(f"bias and batched are True, False or a list of both, not {text}")
    return text == "True"
