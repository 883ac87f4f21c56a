"""A description's rules of legality: arithmetic and comparisons, which are read and never run."""

import ast
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from tilewright.core.errors import TilewrightError, unknown
from tilewright.gpu_runner.programs.templates import Values

_Term = Callable[[Values], Any]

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
_WORDS = {"true": True, "false": False}  # as TOML spells them


@dataclass(frozen=True)
class Rule:
    text: str
    names: frozenset[str]
    term: _Term

    def holds(self, values: Values) -> bool:
        try:
            return bool(self.term(values))
        except (ArithmeticError, TypeError) as error:
            raise TilewrightError(f"{self.text!r} cannot be worked out: {error}") from error


def read_rule(text: str, known: Collection[str]) -> Rule:
    try:
        tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body
        term = _term(tree)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise TilewrightError(
            f"{text!r} is not a rule. Use names, numbers, 'text', (lists), + - * / // %, "
            "comparisons, in, and, or and not"
        ) from error
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - _WORDS.keys()
    for name in sorted(names - set(known)):
        raise unknown("name", name, known)
    return Rule(text, frozenset(names), term)


def _term(node: ast.expr) -> _Term:
    match node:
        case ast.Constant(value):
            return lambda values: value
        case ast.Name(name):
            return (lambda values: _WORDS[name]) if name in _WORDS else operator.itemgetter(name)
        case ast.Tuple(items) | ast.List(items):
            parts = list(map(_term, items))
            return lambda values: [part(values) for part in parts]
        case ast.UnaryOp(ast.Not() | ast.USub() as sign, operand):
            inner = _term(operand)
            negate: Any = operator.not_ if isinstance(sign, ast.Not) else operator.neg
            return lambda values: negate(inner(values))
        case ast.BoolOp(word, operands):
            parts, join = list(map(_term, operands)), all if isinstance(word, ast.And) else any
            return lambda values: join(part(values) for part in parts)
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            apply, first, second = _ARITHMETIC[type(sign)], _term(left), _term(right)
            return lambda values: apply(_number(first(values)), _number(second(values)))
        case ast.Compare(left, signs, rest) if all(type(sign) in _COMPARISONS for sign in signs):
            parts = list(map(_term, [left, *rest]))
            links = list(
                zip((_COMPARISONS[type(s)] for s in signs), parts, parts[1:], strict=False)
            )
            return lambda values: all(test(a(values), b(values)) for test, a, b in links)
    raise ValueError


def _number(value: object) -> object:
    if not isinstance(value, int | float):
        raise TypeError(f"{value!r} is not a number")
    return value
