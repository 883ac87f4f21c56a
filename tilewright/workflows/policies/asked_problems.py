"""Turns the sizes, problems and files given to `select` into problems of trained variants."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.log import log
from tilewright.core.ops.base import BareProblem, Problem, Shape, Variant, check_sizes
from tilewright.policy.lookup import (
    Filters,
    fits,
    flag_of,
    matching_variants,
    only_variant,
    trained_variants,
)
from tilewright.policy.policy_set import PolicySet


def of_shape(shape: Shape, policy_sets: Sequence[PolicySet], filters: Filters) -> BareProblem:
    """Return the problem of `--shape`."""
    variants = [v for v in trained_variants(policy_sets) if v.has_shape]
    matches = matching_variants(policy_sets, filters)
    if not any(variant.has_shape for variant in matches):
        raise _size_names_error(matches, "--shape is for GEMMs")
    return BareProblem(shape, only_variant(policy_sets, filters, variants))


def of_sizes(
    given: Mapping[str, str], policy_sets: Sequence[PolicySet], filters: Filters
) -> BareProblem:
    """Return the problem of `--size`, in which tags may stand beside the sizes."""
    trained = trained_variants(policy_sets)
    variants = [
        v
        for v in trained
        if fits(v, filters)
        and {*v.dims[: 3 if v.has_shape else None]} <= given.keys() <= {*v.dims, *v.tags}
    ]
    if not variants:
        matches = matching_variants(policy_sets, filters)
        raise _size_names_error(matches, f"--size gives {', '.join(given)}")
    most = max((variant.dims for variant in variants), key=lambda dims: len(given.keys() & dims))
    tags = {name: value for name, value in given.items() if name not in most}
    variant = only_variant(policy_sets, {**filters, **tags}, variants)
    texts = {name: given.get(name, "1") for name in variant.dims}
    for name, text in texts.items():
        if not re.fullmatch("[0-9]{1,30}", text):
            raise TilewrightError(f"{name} is {text!r}, and a size must be a whole number from 1.")
    sizes = {name: int(text) for name, text in texts.items()}
    check_sizes(sizes)
    return BareProblem(Shape(**sizes) if variant.has_shape else tuple(sizes.values()), variant)


def of_problems(
    problems: Sequence[Problem], policy_sets: Sequence[PolicySet], filters: Filters
) -> list[BareProblem]:
    """Return the problems of `--problem`, and refuse a flag that contradicts one.

    The filters, or the one trained variant, supply the tags that a named problem leaves out.
    """

    @cache
    def trained(stated: Variant) -> Variant:
        fields = {**stated.tags, "op": stated.op}
        for name in filters.keys() & fields.keys():
            if not fits(stated, {name: filters[name]}):
                raise TilewrightError(
                    f"A problem has {name} {fields[name]}, but {flag_of(name).split()[0]} says "
                    f"{filters[name]}. Leave out the flag, or correct it."
                )
        if stated.has_shape:
            return stated
        variants = [v for v in trained_variants(policy_sets) if {*v.dims} == {*stated.dims}]
        if not any(variant.op == stated.op for variant in variants):
            matches = matching_variants(policy_sets, {"op": stated.op})
            raise _size_names_error(matches, f"A problem has {', '.join(stated.dims)}")
        # A tag that no policy of the op tells apart, such as a dtype, changes nothing.
        known = {"op", *(name for v in variants if v.op == stated.op for name in v.tags)}
        tags = {name: value for name, value in fields.items() if name in known}
        return only_variant(policy_sets, {**filters, **tags}, variants)

    return [_in_variant(problem, trained(problem.variant)) for problem in problems]


def of_file(path: Path, policy_sets: Sequence[PolicySet], filters: Filters) -> list[BareProblem]:
    """Read a file of sizes. The filters, or the one trained variant, supply what it omits."""
    from tilewright.formats.problems import ReadOptions
    from tilewright.formats.shapes import read_shapes

    matches = matching_variants(policy_sets, filters)
    built_in = [variant for variant in matches if variant.has_shape]
    only = built_in[0] if len(built_in) == 1 else None
    dtype, layout = (
        getattr(built_in[0], name) if only or (built_in and name in filters) else None
        for name in ("dtype", "layout")
    )
    ops = {variant.op for variant in matches}
    options = ReadOptions(dtype, layout, op=ops.pop() if len(ops) == 1 and not built_in else None)
    shapes = read_shapes(path, options, families=_families_to_read(policy_sets, matches))
    for notice in shapes.notices:
        log.info(f"{path}: {notice}")

    def completed(problem: Problem) -> BareProblem:
        stated = problem.variant
        if stated.op != "gemm" or stated.name != f"{stated.dtype}_{stated.layout}" or not built_in:
            return BareProblem(problem.sizes, stated)
        if only and (only.dtype, only.layout) == (stated.dtype, stated.layout):
            return BareProblem(problem.sizes, only)
        return BareProblem(problem.sizes, replace(stated, op=built_in[0].op))

    # As with a GEMM's dtype, a row's own tag comes before the flag.
    problems = [problem for problem, _ in shapes.entries]
    if shapes.is_model:  # a family seldom runs every layer
        problems = [problem for problem in problems if problem.variant in matches] or problems
        if left_out := len(shapes.entries) - len(problems):
            log.info(f"{path}: {left_out:,} problems are left out, as no policy matches them.")
    named = [problem for problem in problems if not problem.variant.has_shape]
    found: dict[Problem, BareProblem] = {}
    for stated in dict.fromkeys(problem.variant for problem in named):
        rows = [problem for problem in named if problem.variant == stated]
        others = {name: value for name, value in filters.items() if name not in stated.tags}
        found |= zip(rows, of_problems(rows, policy_sets, others), strict=True)
    return [found.get(problem) or completed(problem) for problem in problems]


def _families_to_read(policy_sets: Sequence[PolicySet], matches: Sequence[Variant]) -> list[Family]:
    """Describe the sizes and tags of the named ops that match, so that their columns are found."""
    trained = trained_variants(policy_sets)
    return [
        Family(
            op, op, (), (), dims=dims, tags={n: () for v in trained if v.op == op for n in v.tags}
        )
        for op, dims in dict.fromkeys((v.op, v.dims) for v in matches if not v.has_shape)
    ]


def _in_variant(problem: Problem, variant: Variant) -> BareProblem:
    if variant.has_shape:
        return BareProblem(problem.sizes, variant)
    return BareProblem(tuple(map(problem.dims.__getitem__, variant.dims)), variant)


def _size_names_error(variants: Sequence[Variant], found: str) -> TilewrightError:
    forms = dict.fromkeys(
        f"{v.op} takes --size {','.join(f'{name}=N' for name in v.dims)}" for v in variants
    )
    return TilewrightError(f"{found}, but {'; '.join(forms)}.")
