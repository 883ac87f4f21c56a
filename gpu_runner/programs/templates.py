"""The `{placeholders}` in a description, and their values. A value never splits an argument."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from tilewright.core.ops import OPS
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.fft import Fft
from tilewright.core.ops.gemm import Gemm

Values = Mapping[str, Any]

OF_VARIANT = ("dtype", "out_dtype", "layout")

_PLACEHOLDER = re.compile(r"\{\{([a-z]\w*)\}\}|\{([a-z]\w*)\}")  # the first is an escape


def named_in(templates: Iterable[str]) -> set[str]:
    return {name for each in templates for _, name in _PLACEHOLDER.findall(each) if name}


def as_text(value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def fill(template: str, values: Values, spellings: Mapping[str, Mapping[str, str]]) -> str:
    def value_of(match: re.Match[str]) -> str:
        if escaped := match[1]:
            return f"{{{escaped}}}"
        text = as_text(values[match[2]])
        return spellings.get(match[2], {}).get(text, text)

    return _PLACEHOLDER.sub(value_of, template)


def variant_values(variant: Variant) -> dict[str, Any]:
    return {name: getattr(variant, name) for name in OF_VARIANT}


def problem_names(op: str) -> list[str]:
    """The placeholders that `problem_values` fills for an op."""
    kind: Any = OPS[op]
    extra = ["lda", "ldb", "ldc"] * issubclass(kind, Gemm) + ["token"] * (kind is Fft)
    own = [] if op in ("fft", "grouped_gemm") else [field.name for field in fields(kind)]
    return list(dict.fromkeys(["problem", "m", "n", "k", "batch", *OF_VARIANT, *own, *extra]))


def problem_values(problem: Problem) -> dict[str, Any]:
    values = {"problem": problem.key, **problem.shape._asdict(), **variant_values(problem.variant)}
    if isinstance(problem, Gemm):
        m, n, k, _ = problem.shape
        sides = zip("abc", problem.layout, ((m, k), (k, n), (m, n)), strict=True)
        values |= {f"ld{operand}": sizes[order == "r"] for operand, order, sizes in sides}
    names = problem_names(problem.op)
    return values | {name: getattr(problem, name) for name in names if hasattr(problem, name)}
