"""Reads each row's problem: from a `problem` column, or from its sizes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from formats import cells
from formats.results import PROBLEM_COLUMNS, problem_columns
from formats.tables import Table
from workloads.errors import TilewrightError
from workloads.ops import parse_op, parse_problem
from workloads.ops.base import Problem
from workloads.ops.gemm import Gemm

DEFAULT_DTYPE, DEFAULT_LAYOUT = "fp16", "rcr"

_TEXT = ("problem", "op", "dtype", "out_dtype", "layout", "scaling")
_SIZES = ("m", "n", "k", "batch")


@dataclass(frozen=True)
class Defaults:
    """What the user gave for rows that leave it out."""

    dtype: str | None = None
    layout: str | None = None


def has_problems(names: Sequence[str]) -> bool:
    return "problem" in names or {"m", "n", "k"} <= set(names)


def read_problems(table: Table, defaults: Defaults) -> tuple[pl.DataFrame, list[str]]:
    """`PROBLEM_COLUMNS` and `fault` for each row, and a notice of whatever had to be assumed."""
    keys = pl.DataFrame(
        [
            *(table.column(name) for name in _TEXT),
            *(cells.integers(table, name) for name in _SIZES),
            cells.booleans(table, "bias"),
            *(table.column(name).alias(f"{name} text") for name in (*_SIZES, "bias")),
        ]
    )
    notices = [
        f"It gives no {name}, so {usual} is assumed. --{name} sets another."
        for name, usual in (("dtype", DEFAULT_DTYPE), ("layout", DEFAULT_LAYOUT))
        if not getattr(defaults, name)
        and (keys[name].is_null() & keys["problem"].is_null() & keys["m"].is_not_null()).any()
    ]
    problems = cells.for_each_distinct(
        keys, lambda row: problem_columns(_problem(row, defaults)), PROBLEM_COLUMNS
    )
    return problems, notices


def _problem(row: dict[str, Any], defaults: Defaults) -> Problem:
    for name in (*_SIZES, "bias"):
        if row[name] is None and (text := row[f"{name} text"]):
            kind = "true or false" if name == "bias" else "a whole number below 2^63"
            raise TilewrightError(f"{name} is {text!r}, not {kind}")
    if row["problem"]:
        problem = parse_problem(row["problem"])
        for name, size in problem.shape._asdict().items():
            if row[name] not in (None, size):
                raise TilewrightError(f"{name} is {row[name]}, but the problem is {problem.key}")
        return problem
    if (op := parse_op(row["op"] or Gemm.op)) != Gemm.op:
        raise TilewrightError(f"m, n and k do not describe a {op}. Give a problem column")
    if missing := [name for name in "mnk" if row[name] is None]:
        raise TilewrightError(f"{missing[0]} is missing")
    return Gemm(
        *(row[name] for name in "mnk"),
        dtype=row["dtype"] or defaults.dtype or DEFAULT_DTYPE,
        layout=row["layout"] or defaults.layout or DEFAULT_LAYOUT,
        batch=1 if row["batch"] is None else row["batch"],
        out_dtype=row["out_dtype"] or "",
        bias=bool(row["bias"]),
        scaling=(row["scaling"] or "none").lower(),
    )
