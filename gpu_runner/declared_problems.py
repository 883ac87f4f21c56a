"""Checks the problems that a user's kernel or program declares: its op, sizes and tags."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeGuard

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops import OPS, op_name
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.ops.gemm import Gemm
from tilewright.core.ops.named import NamedProblem, tag_text
from tilewright.suites.ranges import draw_problems, problem_of

OwnSuite = Callable[[], Mapping[Problem, float]]


@dataclass(frozen=True)
class NamedOp:
    """An op that is not built in, with the names of its sizes and the values of its tags."""

    op: str
    dims: tuple[str, ...]
    tags: Mapping[str, Mapping[str, Any]]  # each value as it was declared, by its stored spelling

    @classmethod
    def parse(cls, op: str, dims: object, tags: object, sizes: object) -> Self:
        """Check a declaration. `dims` may be None if `sizes` names them."""
        if dims is None and sizes is None:
            error = unknown_name_error("op", op, OPS)
            raise TilewrightError(f"{error} For an op of your own, name its sizes in dims")
        if dims is None:
            dims = next(iter(draw_problems(op, _checked(sizes), count=1))).variant.dims
        if not _is_list(dims) or not dims or not all(isinstance(name, str) for name in dims):
            raise TilewrightError('Give dims as a list of names, as ["rows", "cols"]')
        if not isinstance(tags, Mapping) or not all(isinstance(name, str) for name in tags):
            raise TilewrightError("Give the tags by name, each with a value or a list of them")
        values = {name: _tag_values(name, given) for name, given in tags.items()}
        # A problem refuses names that are empty or repeated.
        NamedProblem(op, tuple((name, 1) for name in dims), tuple((name, "x") for name in tags))
        return cls(op_name(op), tuple(dims), values)

    @property
    def tag_texts(self) -> dict[str, tuple[str, ...]]:
        return {name: tuple(values) for name, values in self.tags.items()}

    def has_variant(self, variant: Variant) -> bool:
        tags = variant.tags
        return tags.keys() == self.tags.keys() and all(tags[n] in self.tags[n] for n in tags)

    def tag_values(self, variant: Variant) -> dict[str, Any]:
        """Return a variant's tags as the user declared them: `True` and `8`, and not as text."""
        return {name: self.tags[name][text] for name, text in variant.named_tags}

    def suite(self, sizes: object) -> OwnSuite:
        """Check a table or ranges of sizes, and return a function that lists their problems."""
        tags = {name: list(values) for name, values in self.tags.items()}
        draw = partial(draw_problems, self.op, _checked(sizes), tags, make=self._problem)
        draw(count=1)
        return draw

    def _problem(self, op: str, sizes: Mapping[str, int], tags: Mapping[str, Any]) -> Problem:
        if sizes.keys() != {*self.dims}:
            raise TilewrightError(f"It must give {', '.join(self.dims)}, not {', '.join(sizes)}")
        return NamedProblem.of(op, sizes, tags).in_order(self.dims)


def is_built_in(op: str, stated: Collection[str]) -> bool:
    """Return whether an op is built in. Raise if `stated` has a key that only other ops take."""
    if op_name(op) in OPS and (keys := [key for key in ("dims", "tags") if key in stated]):
        raise TilewrightError(
            f"{op} is built in and has its own {keys[0]}. To name them yourself, rename the op"
        )
    return op_name(op) in OPS


def gemm_suite(op: str, sizes: object, fields: Mapping[str, Collection[Any]]) -> OwnSuite:
    """Return the suite of a GEMM, whose `fields` list its dtypes, layouts and so on."""
    tags = {name: sorted(values) for name, values in fields.items() if values}
    draw = partial(draw_problems, op, _checked(sizes), tags, make=problem_of)
    if not isinstance(next(iter(draw(count=1))), Gemm):
        raise TilewrightError("Only a GEMM's sizes can be given here, as m, n, k and perhaps batch")
    return draw


def checked_count(count: object, problem: Problem) -> float:
    """Return a user's count of a problem's flops or bytes, or raise if it is not one."""
    if not isinstance(count, numbers.Real) or not 0 <= float(count) < math.inf:
        raise TilewrightError(f"It gives {count!r:.60} for {problem.key}. Give a number from 0 up")
    return float(count)


def _checked(sizes: object) -> Any:
    if not sizes or not (isinstance(sizes, Mapping) or _is_list(sizes)):
        raise TilewrightError("Give a range or a list for each size by name, or a list of problems")
    return sizes


def _is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, list | tuple)


def _tag_values(name: str, given: object) -> dict[str, Any]:
    values = given if _is_list(given) else [given]
    if not values or not all(isinstance(value, str | int | float) for value in values):
        raise TilewrightError(f"The tag {name} needs text, a number, a boolean or a list of those")
    return {tag_text(name, value): value for value in values}
