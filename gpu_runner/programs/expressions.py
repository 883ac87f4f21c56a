"""The two small languages of a program's settings: `{placeholders}` and expressions.

A placeholder's value never splits an argument. Expressions are arithmetic and comparisons, which
are interpreted here and never passed to `eval`.
"""

import ast
import operator
import re
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.core.errors import TilewrightError, unknown_name_error

NamedValues = Mapping[str, Any]

_PLACEHOLDER = re.compile(r"\{\{([^{}]+)\}\}|\{([^{}]+)\}")  # {{name}} is a literal {name}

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


def _is_placeholder(name: str, declared: Container[str]) -> bool:
    """Return False for other text in braces, such as JSON or a shell's `${HOME}`."""
    return name in declared or bool(re.fullmatch(r"[a-z]\w*", name))


def placeholders_in(templates: Iterable[str], declared: Container[str]) -> set[str]:
    """Return the placeholders that are used. `declared` has the user's own names."""
    names = (name for template in templates for _, name in _PLACEHOLDER.findall(template))
    return {name for name in names if _is_placeholder(name, declared)}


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
        if not _is_placeholder(match[1] or match[2], values):
            return match[0]
        if escaped := match[1]:
            return f"{{{escaped}}}"
        text = as_text(values[match[2]])
        return spellings.get(match[2], {}).get(text, text)

    return _PLACEHOLDER.sub(value_of, template)


@dataclass(frozen=True)
class Expression:
    """A parsed rule or count. `names` are the variables that it uses."""

    text: str
    names: frozenset[str]
    evaluate: _Evaluator

    def value(self, values: NamedValues) -> Any:
        try:
            return self.evaluate(values)
        except (ArithmeticError, TypeError) as error:
            raise TilewrightError(f"{self.text!r} cannot be worked out: {error}") from error


def parse_expression(text: str, known: Collection[str], kind: str = "rule") -> Expression:
    try:
        tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval").body
        evaluate = _evaluator(tree)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise TilewrightError(
            f"{text!r} is not a {kind}. Use names, numbers, 'text', (lists), + - * / // %, "
            "comparisons, in, and, or and not"
        ) from error
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - _BOOLEANS.keys()
    for name in sorted(names - set(known)):
        raise unknown_name_error("name", name, known)
    return Expression(text, frozenset(names), evaluate)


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
