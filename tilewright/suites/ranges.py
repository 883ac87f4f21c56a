"""Draws a suite from a range or a list of choices for each size."""

import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.ops import OPS
from tilewright.core.ops.base import BUILT_IN_TAGS, Problem, Shape, check_sizes
from tilewright.core.ops.gemm import Gemm
from tilewright.core.ops.named import NamedProblem

DEFAULT_COUNT = 400

Sizes = Mapping[str, Any] | Sequence[Mapping[str, Any]]
MakeProblem = Callable[[str, Mapping[str, int], Mapping[str, Any]], Problem]

# Real sizes are often round, and a kernel's best config depends on that. Each entry gives the
# share of draws that are rounded to a multiple. None stands for a power of two.
_ALIGNMENTS = {None: 0.25, 128: 0.25, 16: 0.2, 8: 0.05, 1: 0.25}
_DRAWS_PER_PROBLEM = 50  # after this many, a small space is taken to be used up
_FORMS = "Give a size, a list of sizes, or a range such as {min = 1, max = 4096, multiple_of = 8}."


def draw_problems(
    op: str,
    sizes: Sizes,
    tags: Mapping[str, Any] | None = None,
    count: int = DEFAULT_COUNT,
    seed: int = 0,
    make: MakeProblem = NamedProblem.of,
) -> dict[Problem, float]:
    """Return `count` distinct problems, each of weight 1, or fewer if there are no more.

    Each of `sizes` is a number, a list of choices, a pair `(low, high)`, a `range`, or a mapping of
    `min`, `max` and optionally `multiple_of`. `sizes` may instead list whole sets of sizes, which
    are then all taken. Each tag is a value or a list of choices. A larger `count` only adds
    problems.
    """
    choices = {name: _as_list(name, value) for name, value in (tags or {}).items()}
    if not isinstance(sizes, Mapping):
        return {
            make(op, row, dict(zip(choices, values, strict=True))): 1.0
            for row in _table_rows(sizes)
            for values in itertools.product(*choices.values())
        }
    if not sizes or not all(isinstance(name, str) for name in sizes):
        raise TilewrightError(f"The sizes need names, as in rows = [1, 8, 64]. {_FORMS}")
    drawers = {name: _parse_size(name, spec) for name, spec in sizes.items()}
    rng, problems = random.Random(seed), dict[Problem, float]()
    for _ in range(_DRAWS_PER_PROBLEM * count):
        drawn = {name: drawer(rng) for name, drawer in drawers.items()}
        problems[make(op, drawn, {name: rng.choice(found) for name, found in choices.items()})] = (
            1.0
        )
        if len(problems) == count:
            break
    return problems


def problem_of(op: str, sizes: Mapping[str, int], tags: Mapping[str, Any]) -> Problem:
    """Return a built-in GEMM if the op and the names of the sizes are one's, or a named problem."""
    op_type = OPS.get(op, NamedProblem)
    if not (issubclass(op_type, Gemm) and {*"mnk"} <= sizes.keys() <= {*Shape._fields}):
        return NamedProblem.of(op, sizes, tags)
    for name, value in tags.items():
        if name not in BUILT_IN_TAGS:
            raise unknown_name_error(f"tag of {op}", name, BUILT_IN_TAGS)
        if not isinstance(value, bool if name == "bias" else str):
            raise TilewrightError(f"{name} cannot be {value!r}.")
    return op_type(**{**sizes, **tags})


def _draw_from_range(levels: range, rng: random.Random) -> int:
    """Return a level that is uniform in its logarithm, and often round."""
    first, last, step = levels[0], levels[-1], levels.step
    size = math.exp(rng.uniform(math.log(first), math.log(last)))
    [multiple] = rng.choices(list(_ALIGNMENTS), list(_ALIGNMENTS.values()))
    if multiple is None:
        rounded: int = 2 ** round(math.log2(size))
    else:  # a small size is rounded less, so that it moves by a quarter at most
        grain: int = min(multiple, 2 ** max(0, int(math.log2(size)) - 1))
        rounded = grain * round(size / grain)
    if rounded in levels:
        return rounded
    return min(first + step * max(0, round((size - first) / step)), last)


def _table_rows(rows: object) -> list[dict[str, int]]:
    """Return each row's sizes, in the order of the first row's."""
    if not (isinstance(rows, Sequence) and rows and all(isinstance(r, Mapping) for r in rows)):
        raise TilewrightError("Give the sizes by name, or a list in which each entry names them.")
    for row in rows:
        if not row or row.keys() != rows[0].keys():
            raise TilewrightError(f"Every entry needs the same sizes, but one is {dict(row)}.")
    return [{name: _whole(name, row[name]) for name in rows[0]} for row in rows]


def _as_list(name: str, value: Any) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values:
        raise TilewrightError(f"The list for {name} is empty. Give at least one value.")
    return values


def _parse_size(name: str, spec: Any) -> Callable[[random.Random], int]:
    if isinstance(spec, tuple) and len(spec) == 2:
        spec = {"min": spec[0], "max": spec[1]}
    if isinstance(spec, Mapping):
        if not {"min", "max"} <= spec.keys() <= {"min", "max", "multiple_of"}:
            raise TilewrightError(f"{name} is {dict(spec)}. {_FORMS}")
        low, high, step = (_whole(name, spec.get(key, 1)) for key in ("min", "max", "multiple_of"))
        if not (levels := range(step * -(-low // step), high + 1, step)):
            multiple = f" that is a multiple of {step}" if step > 1 else ""
            raise TilewrightError(f"{name} has no size from {low} to {high}{multiple}.")
        return partial(_draw_from_range, levels)
    if isinstance(spec, range):
        if not spec:
            raise TilewrightError(f"{name} is {spec}, which is empty.")
        levels = spec if spec.step > 0 else spec[::-1]
        for end in (levels[0], levels[-1]):
            check_sizes({name: end})
        return partial(_draw_from_range, levels)
    values = [_whole(name, value) for value in _as_list(name, spec)]
    return lambda rng: rng.choice(values)


def _whole(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TilewrightError(f"{name} is {value!r}, which is not a whole number. {_FORMS}")
    check_sizes({name: int(value)})
    return int(value)
