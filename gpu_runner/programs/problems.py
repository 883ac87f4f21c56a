"""Says which problems a program takes, and what their placeholders stand for."""

from dataclasses import fields
from typing import Any

from tilewright.core.dtypes import default_out_dtype, element_bytes, parse_dtype
from tilewright.core.errors import TilewrightError
from tilewright.core.ops import OPS, op_name
from tilewright.core.ops.base import Problem, Shape, Variant
from tilewright.core.ops.fft import Fft
from tilewright.core.ops.gemm import Gemm, parse_layout
from tilewright.gpu_runner.declared_problems import (
    NamedOp,
    OwnSuite,
    checked_count,
    gemm_suite,
    is_built_in,
)
from tilewright.gpu_runner.programs.expressions import Expression, parse_expression
from tilewright.gpu_runner.settings_file import FamilySettings

_BUILT_IN_TAGS = ("dtype", "out_dtype", "layout")


class ProgramProblems:
    """The settings `op`, `dims`, `tags`, `dtypes`, `layouts`, `sizes`, `flops` and `bytes`."""

    def __init__(self, settings: FamilySettings) -> None:
        self._settings, op = settings, settings.get("op", str)
        with settings.locating_errors("op"):
            self.op, has_shape = op_name(op), is_built_in(op, settings.table)
        self.named = None if has_shape else self._parse_named()
        self.named_dims = self.named.dims if self.named else None
        self.dims = self.named_dims or Shape._fields
        self.tags = tuple(self.named.tags) if self.named else _BUILT_IN_TAGS
        self._values = self.named.tag_texts if self.named else self._parse_built_in_tags()
        self.varying_tags = [
            name for name, values in self._values.items() if values[1:] and name != "out_dtype"
        ]
        self._op_fields = _op_fields(self.op) if has_shape else []
        self.placeholders = {"problem", *self.dims, *self.tags, *self._op_fields}
        self.suite = self._parse_suite() if "sizes" in settings.table else None
        self._counts = {
            key: self._parse_count(key) for key in ("flops", "bytes") if key in settings.table
        }

    def has_variant(self, variant: Variant) -> bool:
        if self.named:
            return self.named.has_variant(variant)
        listed = self._values
        return (
            variant.dtype in listed["dtype"]
            and variant.out_dtype in (listed["out_dtype"] or [default_out_dtype(variant.dtype)])
            and variant.layout in (listed["layout"] or [variant.layout])
        )

    def tag_values(self, variant: Variant) -> dict[str, Any]:
        if self.named:
            return self.named.tag_values(variant)
        return {name: getattr(variant, name) for name in self.tags}

    def values(self, problem: Problem) -> dict[str, Any]:
        """Return the value of each of `placeholders`."""
        values = {"problem": problem.key, **problem.dims, **self.tag_values(problem.variant)}
        if isinstance(problem, Gemm):
            m, n, k, _ = problem.shape
            sides = zip("abc", problem.layout, ((m, k), (k, n), (m, n)), strict=True)
            values |= {f"ld{operand}": sizes[order == "r"] for operand, order, sizes in sides}
        return values | {n: getattr(problem, n) for n in self._op_fields if hasattr(problem, n)}

    def flops(self, problem: Problem) -> float:
        return self._count("flops", problem) or problem.flops

    def bytes_moved(self, problem: Problem) -> float:
        return self._count("bytes", problem) or problem.bytes_moved

    def variables(self, variant: Variant, expressions: list[Expression]) -> dict[str, Any]:
        """Return what expressions may read of a variant. Only some dtypes have `dtype_bytes`."""
        values = self.tag_values(variant)
        if any("dtype_bytes" in expression.names for expression in expressions):
            values["dtype_bytes"] = element_bytes(parse_dtype(variant.dtype))
        return values

    def _count(self, key: str, problem: Problem) -> float:
        if not (count := self._counts.get(key)):
            return 0.0
        with self._settings.locating_errors(key):
            values = problem.dims | self.variables(problem.variant, [count])
            return checked_count(count.value(values), problem)

    def _parse_named(self) -> NamedOp:
        settings, table = self._settings, self._settings.table
        tags = settings.get("tags", dict, {})
        if "dtypes" in table:
            tags = {"dtype": settings.strings("dtypes"), **tags}
        with settings.locating_errors(next(k for k in ("dims", "sizes", "op") if k in table)):
            named = NamedOp.parse(self.op, table.get("dims"), tags, table.get("sizes"))
        for key in table.keys() & {"layouts", "out_dtypes"}:
            raise settings.error(f"It is for the built-in ops. List {key[:-1]} under tags", key)
        return named

    def _parse_built_in_tags(self) -> dict[str, tuple[str, ...]]:
        parsed = {}
        has_layout = "gemm" in self.op
        for name, parse, is_required in (
            ("dtype", parse_dtype, True),
            ("out_dtype", parse_dtype, False),
            ("layout", parse_layout if has_layout else str, has_layout),
        ):
            texts = self._settings.strings(f"{name}s", None if is_required else [])
            if is_required and not texts:
                raise self._settings.error("List one or more", f"{name}s")
            with self._settings.locating_errors(f"{name}s"):
                parsed[name] = tuple(dict.fromkeys(map(parse, texts)))
        return parsed

    def _parse_suite(self) -> OwnSuite:
        sizes = self._settings.table["sizes"]
        with self._settings.locating_errors("sizes"):
            return (
                self.named.suite(sizes) if self.named else gemm_suite(self.op, sizes, self._values)
            )

    def _parse_count(self, key: str) -> Expression:
        text = self._settings.get(key, str)
        with self._settings.locating_errors(key):
            if not self.named:
                raise TilewrightError(f"The {key} of {self.op} are known. Leave this out")
            return parse_expression(text, {*self.dims, *self.tags, "dtype_bytes"}, "formula")


def _op_fields(op: str) -> list[str]:
    """Return the placeholders that a built-in op has besides its sizes and types."""
    problem_type: Any = OPS[op]
    if problem_type is Fft:
        return ["token"]
    names = [] if op == "grouped_gemm" else [field.name for field in fields(problem_type)]
    return names + ["lda", "ldb", "ldc"] * issubclass(problem_type, Gemm)
