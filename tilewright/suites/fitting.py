"""Restates a suite's named problems in the form that the families and the warehouse have."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tilewright.core.families import Family
from tilewright.core.ops.base import Problem
from tilewright.core.ops.named import NamedProblem
from tilewright.suites import SuiteSource

DimOrders = Mapping[tuple[str, frozenset[str]], tuple[str, ...]]  # by the op and its sizes' names


def fit_to_families(source: SuiteSource, families: Sequence[Family]) -> SuiteSource:
    """Give each named problem the sizes and tags of a family that takes it. Others stay.

    A log may know more sizes and tags than the family does, and a table of sizes may leave out a
    tag. Then the problem's weight is shared among the values that the family declares.
    """
    if source.entries is None:
        return source
    entries = []
    for problem, weight in source.entries:
        forms = itertools.chain.from_iterable(_forms(problem, family) for family in families)
        problems = dict.fromkeys(forms) or [problem]
        entries += [(each, weight / len(problems)) for each in problems]
    return replace(source, entries=tuple(entries))


def _forms(problem: Problem, family: Family) -> Iterator[Problem]:
    if not isinstance(problem, NamedProblem) or not family.dims:
        return
    # The decorator names a kernel's op by its package, file and function, joined by dots.
    if family.op not in (problem.op, *problem.op.split(".")):
        return
    sizes, stated = problem.dims, dict(problem.named_tags)
    if not sizes.keys() >= set(family.dims):
        return
    tags = {
        name: [stated[name]] if name in stated else declared
        for name, declared in family.tags.items()
    } or {name: [value] for name, value in stated.items()}
    for values in itertools.product(*tags.values()):
        kept = {name: sizes[name] for name in family.dims}
        form = NamedProblem.of(family.op, kept, dict(zip(tags, values, strict=True)))
        if family.serves(form.variant):
            yield form


def in_stored_order(problem: Problem, orders: DimOrders) -> Problem:
    """Return the same problem, with its sizes in the order in which its op's are stored."""
    if isinstance(problem, NamedProblem):
        return problem.in_order(orders.get((problem.op, frozenset(problem.dims)), [*problem.dims]))
    return problem
