"""The two small languages of a program's settings: `{placeholders}` and legality rules.

A placeholder's value never splits an argument. Rules are arithmetic and comparisons, which are
interpreted here and never passed to `eval`.
"""

import ast
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops import OPS
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.fft import Fft
from tilewright.core.ops.gemm import Gemm

NamedValues = Mapping[str, Any]

VARIANT_PLACEHOLDERS = ("dtype", "out_dtype", "layout")

_PLACEHOLDER = re.compile(r"\{\{([a-z]\w*)\}\}|\{([a-z]\w*)\}")  # {{name}} is a literal {name}

_Evaluator = Callable[[NamedValues], Any]

_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, among: item in among,
    ast.NotIn: lambda item, among: item not in among,
}
_BOOLEANS = {"true": True, "false": False}  # as TOML spells them


def placeholders_in(templates: Iterable[str]) -> set[str]:
    return {name for template in templates for _, name in _PLACEHOLDER.findall(template) if name}


def as_text(value: object) -> str:
    """Return a value as a program gets it: `3x3` for a tuple, and booleans in lower case."""
    if isinstance(value, tuple):
        return "x".join(map(as_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def fill_template(
    template: str, values: NamedValues, spellings: Mapping[str, Mapping[str, str]]
) -> str:
    """Replace each placeholder with its value, or with the value's entry in `spellings`."""

    def value_of(match: re.Match[str]) -> str:
        if escaped := match[1]:
            return f"{{{escaped}}}"
        text = as_text(values[match[2]])
        return spellings.get(match[2], {}).get(text, text)

    return _PLACEHOLDER.sub(value_of, template)


def variant_values(variant: Variant) -> dict[str, Any]:
    return {name: getattr(variant, name) for name in VARIANT_PLACEHOLDERS}


def problem_placeholders(op: str) -> list[str]:
    """Return the placeholders that `problem_values` fills for an op."""
    problem_type: Any = OPS[op]
    extra = ["lda", "ldb", "ldc"] * issubclass(problem_type, Gemm) + ["token"] * (
        problem_type is Fft
    )
    op_fields = (
        [] if op in ("fft", "grouped_gemm") else [field.name for field in fields(problem_type)]
    )
    return list(
        dict.fromkeys(
            ["problem", "m", "n", "k", "batch", *VARIANT_PLACEHOLDERS, *op_fields, *extra]
        )
    )


def problem_values(problem: Problem) -> dict[str, Any]:
    values = {"problem": problem.key, **problem.shape._asdict(), **variant_values(problem.variant)}
    if isinstance(problem, Gemm):
        m, n, k, _ = problem.shape
        sides = zip("abc", problem.layout, ((m, k), (k, n), (m, n)), strict=True)
        values |= {f"ld{operand}": sizes[order == "r"] for operand, order, sizes in sides}
    names = problem_placeholders(problem.op)
    return values | {name: getattr(problem, name) for name in names if hasattr(problem, name)}


@dataclass(frozen=True)
class LegalityRule:
    """One parsed entry of `rules`. `names` are the variables that it uses."""

    text: str
    names: frozenset[str]
    evaluate: _Evaluator

    def holds(self, values: NamedValues) -> bool:
        try:
            return bool(self.evaluate(values))
        except (ArithmeticError, TypeError) as error:
            raise TilewrightError(f"{self.text!r} cannot be worked out: {error}") from error


def parse_rule(text: str, known: Collection[str]) -> LegalityRule:
    try:
        tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body
        evaluate = _evaluator(tree)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise TilewrightError(
            f"{text!r} is not a rule. Use names, numbers, 'text', (lists), + - * / // %, "
            "comparisons, in, and, or and not"
        ) from error
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - _BOOLEANS.keys()
    for name in sorted(names - set(known)):
        raise unknown_name_error("name", name, known)
    return LegalityRule(text, frozenset(names), evaluate)


def _evaluator(node: ast.expr) -> _Evaluator:
    """Return a function that evaluates `node`. Raise ValueError for any other syntax."""
    match node:
        case ast.Constant(value):
            return lambda values: value
        case ast.Name(name):
            return (
                (lambda values: _BOOLEANS[name]) if name in _BOOLEANS else operator.itemgetter(name)
            )
        case ast.Tuple(items) | ast.List(items):
            parts = list(map(_evaluator, items))
            return lambda values: [part(values) for part in parts]
        case ast.UnaryOp(ast.Not() | ast.USub() as sign, operand):
            inner = _evaluator(operand)
            negate: Any = operator.not_ if isinstance(sign, ast.Not) else operator.neg
            return lambda values: negate(inner(values))
        case ast.BoolOp(word, operands):
            parts, join = list(map(_evaluator, operands)), all if isinstance(word, ast.And) else any
            return lambda values: join(part(values) for part in parts)
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            apply, first, second = _ARITHMETIC[type(sign)], _evaluator(left), _evaluator(right)
            return lambda values: apply(_number(first(values)), _number(second(values)))
        case ast.Compare(left, signs, rest) if all(type(sign) in _COMPARISONS for sign in signs):
            parts = list(map(_evaluator, [left, *rest]))
            comparisons = list(
                zip((_COMPARISONS[type(s)] for s in signs), parts, parts[1:], strict=False)
            )
            return lambda values: all(test(a(values), b(values)) for test, a, b in comparisons)
    raise ValueError


def _number(value: object) -> object:
    if not isinstance(value, int | float):
        raise TypeError(f"{value!r} is not a number")
    return value
