"""A table of shapes: m, n and k (or `problem`), with optional dtype, layout and counts."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.formats import cells
from tilewright.formats.custom_tables.names import PROBLEM_ALIASES, has_sizes, our_name
from tilewright.formats.custom_tables.sizes import is_other_routine, with_layout, with_sizes
from tilewright.formats.problems import Gaps, read_problems
from tilewright.formats.shapes import aiter
from tilewright.formats.tables import FAULT, Table, find_header, read_table

_NEEDS = "the columns m, n and k (or problem)"
_OR_ELSE = "A list of MxNxK, or a log of hipBLASLt, rocBLAS, MIOpen or AITER calls, will also do."
_UNHEADED = ("m", "n", "k", "count")
_COUNTS = ("count", "counts", "call_count", "calls", "num_calls", "occurrences")
_WEIGHTS = ("weight", "weights", "frequency", "freq")
_USED = {"problem", "op", "layout", "bias", "scaling", *aiter.COLUMNS, *PROBLEM_ALIASES}


def has_header(head: Sequence[str], within: int) -> bool:
    """Whether one of the first `within` lines is the header."""
    header = find_header(head, has_sizes)
    return header is not None and header.rows_from <= within


def read(path: Path, gaps: Gaps) -> Iterable[tuple[Problem, float]]:
    table = read_table(path, has_sizes, _NEEDS, _UNHEADED, _OR_ELSE)
    weight = next((name for name in (*_WEIGHTS, *_COUNTS) if name in table.columns), "weight")
    for notice in table.notices:
        gaps.note(notice)
    if unused := [
        table.headers[c] for c in table.columns if not {c, our_name(c)} & {*_USED, weight}
    ]:
        gaps.note(f"These columns are not used: {', '.join(unused)}.")
    table.refuse(table.frame[FAULT])
    table = with_layout(with_sizes(_with_usual_names(table)), gaps, "add a layout column")
    table = aiter.translated(table, gaps)
    _refuse_other_routines(table)
    problems = read_problems(table, gaps)
    table.refuse(problems["fault"])
    return zip(map(parse_problem, problems["problem"]), _weights(table, weight, gaps), strict=True)


def _with_usual_names(table: Table) -> Table:
    spellings = {
        ours: sorted((name for name in table.columns if our_name(name) == ours), key=ours.__ne__)
        for ours in PROBLEM_ALIASES
    }
    return table.with_columns(
        **{ours: pl.coalesce(map(table.column, them)) for ours, them in spellings.items() if them}
    )


def _refuse_other_routines(table: Table) -> None:
    names = table.column("function")
    for row in is_other_routine(names).arg_true()[:1]:
        raise TilewrightError(f"{table.where(row)}: {names[row]} is not a GEMM. Remove that row.")


def _weights(table: Table, name: str, gaps: Gaps) -> list[float]:
    text = table.column(name)
    read_cells = cells.numbers if name in _WEIGHTS else cells.integers
    weights = read_cells(table, name).cast(pl.Float64)
    usable = weights.is_between(0, 2.0**63).fill_null(False) | text.is_null()
    kind = "a number" if name in _WEIGHTS else "a whole number"
    table.refuse((f"{name} is '" + text + "'").set(usable, None), f"Give {kind}, 0 or more.")
    if name in table.columns and text.has_nulls():
        gaps.note(f"Rows with no {name} weigh 1.")
    return weights.fill_null(1.0).to_list()
