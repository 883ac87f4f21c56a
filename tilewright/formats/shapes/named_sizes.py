"""Reads the problems of a table whose sizes are named by `--dims`, a family or a key."""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.core.errors import TilewrightError
from tilewright.core.families import Family
from tilewright.core.ops import OPS, is_named_key, op_name, parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.ops.named import NamedProblem
from tilewright.formats.custom_tables import named_columns
from tilewright.formats.custom_tables.column_names import has_gemm_sizes
from tilewright.formats.problems import ReadContext, ReadOptions, read_named_problems
from tilewright.formats.tables import PARSE_ERROR, TextTable, column_name


def expected_forms(options: ReadOptions, families: Sequence[Family]) -> list[ReadOptions]:
    """Return the ops, sizes and tags that a table may have, those with most sizes first."""
    named = [family for family in families if family.dims]
    if options.dims:
        ops = {family.op for family in named if {*family.dims} <= {*options.dims}}
        op = options.op or (ops.pop() if len(ops) == 1 else None)
        return [] if options.allows_gemm and (op or "gemm") in OPS else [replace(options, op=op)]
    forms = (replace(options, op=f.op, dims=f.dims, tags=tuple(f.tags)) for f in named)
    return sorted(dict.fromkeys(forms), key=lambda form: -len(form.dims))


def has_columns(columns: Sequence[str], form: ReadOptions) -> bool:
    return {*map(column_name, form.dims)} <= {*columns}


def form_of(
    table: TextTable, options: ReadOptions, forms: Sequence[ReadOptions]
) -> ReadOptions | None:
    """Return how to read a table of named problems, or None if it holds those of built-in ops."""
    keys = table.column("problem").drop_nulls().unique()
    if any(map(is_named_key, keys)) and "problem" not in (*options.dims, *options.tags):
        return replace(options, dims=(), tags=())
    if options.dims:
        return forms[0] if forms and keys.is_empty() else None
    ops = {*map(op_name, [options.op] if options.op else table.column("op").drop_nulls().unique())}
    found = [form for form in forms if has_columns(table.columns, form)]
    if len(keys) or (has_gemm_sizes(table.columns) and not any(form.op in ops for form in found)):
        return None
    found = [form for form in found if form.op in ops] or found
    rivals = sorted({str(form.op) for form in found if len(form.dims) == len(found[0].dims)})
    if len(rivals) > 1 and not ops:
        raise TilewrightError(f"{table.path} suits {' and '.join(rivals)}. Choose one with --op.")
    if not found:
        return None
    return replace(found[0], tags=tuple(filter(table.find_column, found[0].tags)))


def read_problems(table: TextTable, form: ReadOptions, op: str | None) -> list[Problem]:
    """Return each row's problem. If all are of one op, `op` is the user's name for it."""
    table = named_columns.with_problem_keys(table, ReadContext(form), {})
    table.raise_first_error(table.frame[PARSE_ERROR])
    found = read_named_problems(table)
    table.raise_first_error(found["fault"])
    problems = list(map(parse_problem, found["problem"]))
    if op and found["op"].n_unique() == 1:
        return [replace(p, op=op) if isinstance(p, NamedProblem) else p for p in problems]
    return problems
