"""A user's table of shapes: m, n and k (or `problem`), with optional dtype, layout and counts."""

from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from formats import cells
from formats.problems import Defaults, has_problems, read_problems
from formats.tables import FAULT, Table, read_table
from workloads.errors import TilewrightError
from workloads.ops import parse_problem
from workloads.ops.base import Problem

_WEIGHTS = ("weight", "count", "call_count", "calls")
_ALIASES = {
    "batch_count": "batch", "outdtype": "out_dtype",
    "opa": "trans_a", "op_a": "trans_a", "transa": "trans_a",
    "opb": "trans_b", "op_b": "trans_b", "transb": "trans_b",
}  # fmt: skip


@dataclass(frozen=True)
class Shapes:
    entries: tuple[tuple[Problem, float], ...]  # each with its weight, in the file's order
    notices: tuple[str, ...]


def read_shapes(path: Path, defaults: Defaults) -> Shapes:
    table = read_table(path, has_problems, "m, n and k (or problem)", ("m", "n", "k", "count"))
    table = _with_usual_names(table)
    problems, notices = read_problems(table, defaults)
    faults = table.frame[FAULT].fill_null(problems["fault"])
    for row in faults.is_not_null().arg_true()[:1]:
        raise TilewrightError(f"{table.where(row)}: {faults[row]}.")
    entries = zip(map(parse_problem, problems["problem"]), _weights(table), strict=True)
    return Shapes(tuple(entries), tuple(notices))


def _with_usual_names(table: Table) -> Table:
    frame = table.frame
    for alias, name in _ALIASES.items():
        if alias in frame.columns and name not in frame.columns:
            frame = frame.rename({alias: name})
    if {"trans_a", "trans_b"} <= set(frame.columns) and "layout" not in frame.columns:
        frame = frame.with_columns(layout=pl.col("trans_a") + pl.col("trans_b"))
    return replace(table, frame=frame)


def _weights(table: Table) -> list[float]:
    name = next((name for name in _WEIGHTS if name in table.columns), _WEIGHTS[0])
    text = table.column(name)
    read = cells.numbers if name == "weight" else cells.integers
    weights = read(table, name).cast(pl.Float64)
    usable = (weights.is_finite() & (weights >= 0)).fill_null(False) | text.is_null()
    for row in (~usable).arg_true()[:1]:
        raise TilewrightError(f"{table.where(row)}: {name} is {text[row]!r}. Give 0 or more.")
    return weights.fill_null(1.0).to_list()
