"""Defines the columns that every reader of results returns, with one row for each result."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import in_axis_order
from tilewright.core.ops.base import Problem
from tilewright.formats.tables import TextTable

PROBLEM_COLUMNS = pl.Schema(
    {
        **dict.fromkeys(("problem", "op", "dtype", "out_dtype", "layout", "scaling"), pl.String),
        "bias": pl.Boolean,
        **dict.fromkeys(("m", "n", "k", "batch"), pl.Int64),
        **dict.fromkeys(("flops", "bytes_moved"), pl.Float64),
        **dict.fromkeys(("dims", "tags"), pl.String),  # JSON, and only for a named problem
    }
)
CONFIG_COLUMNS = pl.Schema(
    {"config": pl.String, **dict.fromkeys(("tile_m", "tile_n", "tile_k", "split_k"), pl.Int64)}
)
TEXT_COLUMNS = (
    "target", "arch", "device", "host", "driver", "compiler", "version", "family",
    "error", "method", "notes",
)  # fmt: skip
DETAIL_COLUMNS: dict[str, pl.DataType] = {
    "date": pl.Date(),
    "measured_at": pl.Datetime("us"),
    **dict.fromkeys(("cu_count", "occupancy"), pl.Int64()),
    "rel_error": pl.Float64(),
    "samples_us": pl.List(pl.Float64),
}
# What a file may say of the work that an instance does.
WORK_COLUMNS = pl.Schema({"programs": pl.Int64, "flops": pl.Float64, "bytes": pl.Float64})
# An export of a view has these columns. An import sets them anew.
EXPORTED_COLUMNS = ("time_error_us", "source", "line", "load_id", "date_assumed")
# `stated_tflops` is the speed that the file gives beside the time. It is checked, and not stored.
OPTIONAL_COLUMNS = pl.Schema(
    {
        "stated_tflops": pl.Float64,
        "disturbed": pl.Boolean,
        "programs": pl.Int64,
        "branch": pl.String,
    }
)


class NotResultsError(TilewrightError):
    """The file is valid but of another kind, such as a list of shapes. A folder import skips it."""


def journal_columns(table: TextTable) -> set[str]:
    """Return the names that the runner's output reserves. Elsewhere, `branch` is an axis."""
    return {"format", "format_version", *["branch"] * ("format_version" in table.columns)}


def problem_columns(problem: Problem) -> dict[str, object]:
    """Return those `PROBLEM_COLUMNS` that apply to the problem."""
    if not (variant := problem.variant).has_shape:
        return {
            "problem": problem.key,
            "op": problem.op,
            "dtype": variant.dtype or None,
            "dims": _compact_json(problem.dims),
            "tags": _compact_json(variant.tags),
        }
    return {
        "problem": problem.key,
        **variant.to_json(),
        **problem.shape._asdict(),
        "flops": problem.flops,
        "bytes_moved": problem.bytes_moved,
    }


def _compact_json(values: Mapping[str, object]) -> str:
    return json.dumps(values, separators=(",", ":"), ensure_ascii=False)


def work_columns(flops: pl.Expr, bytes_moved: pl.Expr) -> list[pl.Expr]:
    """Return `flops` and `bytes_moved`: a built-in op's own, or else the row's, unless it is 0."""
    stated = {"flops": flops, "bytes_moved": bytes_moved}
    return [pl.coalesce(name, value.replace(0, None)) for name, value in stated.items()]


def axis_names(configs: pl.Series) -> tuple[str, ...]:
    """Return every axis that a `config` column uses, in the usual order."""
    names = {name for key in configs.drop_nulls().unique() for name in json.loads(key)}
    return tuple(in_axis_order(names))


@dataclass(frozen=True)
class ParsedResults:
    """The results of one file, parsed but not yet validated.

    `frame` has `line`, `PROBLEM_COLUMNS`, `CONFIG_COLUMNS`, `TEXT_COLUMNS`, `DETAIL_COLUMNS`,
    `status`, `time_us` and `fault`, which says why a row could not be parsed. It may also have
    `OPTIONAL_COLUMNS`. Whatever the file does not state is null.
    """

    frame: pl.DataFrame
    table: TextTable  # the same rows as the file had them
    axes: tuple[str, ...]
    notices: tuple[str, ...]  # what was assumed, for the user to see
    omitted: Mapping[str, int] = field(default_factory=dict)  # rows not in `frame`, by kind
    format: str = "table"  # the format's name, for messages

    def filter(self, kept: pl.Series, omitted: Mapping[str, int] | None = None) -> Self:
        """Return only the `kept` rows. `omitted` counts the others, by kind."""
        table, omitted = self.table.filter(kept), {**self.omitted, **(omitted or {})}
        return replace(self, frame=self.frame.filter(kept), table=table, omitted=omitted)
