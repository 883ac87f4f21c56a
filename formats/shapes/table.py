"""A table of shapes: m, n and k (or `problem`), with optional dtype, layout and counts."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import polars as pl

from formats import cells
from formats.problems import Gaps, has_problems, read_problems
from formats.shapes import aiter
from formats.shapes.listed import SHAPE
from formats.tables import FAULT, Table, find_header, read_table
from workloads.errors import TilewrightError
from workloads.ops import parse_problem
from workloads.ops.base import Problem

_NEEDS = "the columns m, n and k (or problem)"
_OR_ELSE = "A list of MxNxK, or a log of hipBLASLt, rocBLAS, MIOpen or AITER calls, will also do."
_UNHEADED = ("m", "n", "k", "count")
_COUNTS = ("count", "counts", "call_count", "calls", "num_calls", "occurrences")
_WEIGHTS = ("weight", "weights", "frequency", "freq")
_ALIASES = {
    "shape": ("mnk", "mxnxk"),
    "batch": ("batch_count", "b"),
    "dtype": ("a_type", "datatype", "data_type", "precision"),
    "out_dtype": ("outdtype", "d_type"),
    "trans_a": ("transa", "opa", "op_a", "transposea"),
    "trans_b": ("transb", "opb", "op_b", "transposeb"),
    "function": ("rocblas_function", "routine"),
}
_USED = {
    *"mnk", "problem", "op", "layout", "bias", "scaling", *aiter.COLUMNS,
    *_ALIASES, *(alias for aliases in _ALIASES.values() for alias in aliases),
}  # fmt: skip


def _is_header(names: Sequence[str]) -> bool:
    return has_problems(names) or not {"shape", *_ALIASES["shape"]}.isdisjoint(names)


def has_header(head: Sequence[str], within: int) -> bool:
    """Whether one of the first `within` lines is the header."""
    header = find_header(head, _is_header)
    return header is not None and header.rows_from <= within


def read(path: Path, gaps: Gaps) -> Iterable[tuple[Problem, float]]:
    table = read_table(path, _is_header, _NEEDS, _UNHEADED, _OR_ELSE)
    weight = next((name for name in (*_WEIGHTS, *_COUNTS) if name in table.columns), "weight")
    for notice in table.notices:
        gaps.note(notice)
    if unused := [table.headers[name] for name in table.columns if name not in {*_USED, weight}]:
        gaps.note(f"These columns are not used: {', '.join(unused)}.")
    table.refuse(table.frame[FAULT])
    table = aiter.translated(_with_layout(_with_sizes(_with_usual_names(table)), gaps), gaps)
    _refuse_other_routines(table)
    problems = read_problems(table, gaps)
    table.refuse(problems["fault"])
    return zip(map(parse_problem, problems["problem"]), _weights(table, weight, gaps), strict=True)


def _with_usual_names(table: Table) -> Table:
    return table.with_columns(
        **{
            name: pl.coalesce(table.column(spelling) for spelling in (name, *aliases))
            for name, aliases in _ALIASES.items()
        }
    )


def _with_sizes(table: Table) -> Table:
    """A `shape` or `problem` cell may be MxNxK."""
    text = table.column("problem").fill_null(table.column("shape"))
    sizes = text.str.extract_groups(f"^{SHAPE}$").struct.unnest()
    is_shape = sizes.to_series().is_not_null()
    # Beside m, n and k, a `shape` column is only a label.
    problem = table.column("problem") if "m" in table.columns else text
    return table.with_columns(
        problem=problem.set(is_shape, None),
        **{name: table.column(name).fill_null(s) for name, s in zip("mnk", sizes, strict=True)},
    )


def _with_layout(table: Table, gaps: Gaps) -> Table:
    a, b = (table.column(f"trans_{x}").str.to_lowercase() for x in "ab")
    letters = {"true": "t", "false": "n", "1": "t", "0": "n", "c": "t"}
    pair = a.replace(letters).fill_null("") + b.replace(letters).fill_null("")
    pair = pair.replace("", None)
    if (pair.is_not_null() & table.column("layout").is_null()).any():
        gaps.note(
            "Its transposes are read as in BLAS, with column-major matrices: NT is crc. "
            "For row-major ones, add a layout column."
        )
    return table.with_columns(layout=table.column("layout").fill_null(pair))


def _refuse_other_routines(table: Table) -> None:
    for row, name in enumerate(table.column("function")):
        if name and not re.search(r"gemm(?!t)|matmul", name, re.IGNORECASE):
            raise TilewrightError(f"{table.where(row)}: {name} is not a GEMM. Remove that row.")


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
