"""What every reader of results gives: one row for each row of the file, in these columns."""

from dataclasses import dataclass

import polars as pl

from formats.tables import Table
from workloads.ops.base import Problem

PROBLEM_COLUMNS = pl.Schema(
    {
        **dict.fromkeys(("problem", "op", "dtype", "out_dtype", "layout", "scaling"), pl.String),
        "bias": pl.Boolean,
        **dict.fromkeys(("m", "n", "k", "batch"), pl.Int64),
        **dict.fromkeys(("flops", "bytes_moved"), pl.Float64),
    }
)
CONFIG_COLUMNS = pl.Schema(
    {"config": pl.String, **dict.fromkeys(("tile_m", "tile_n", "tile_k", "split_k"), pl.Int64)}
)
TEXT_COLUMNS = (
    "target", "arch", "device", "host", "driver", "compiler", "version", "family",
    "error", "method", "notes",
)  # fmt: skip


def problem_columns(problem: Problem) -> dict[str, object]:
    return {
        "problem": problem.key,
        **vars(problem.variant),
        **problem.shape._asdict(),
        "flops": problem.flops,
        "bytes_moved": problem.bytes_moved,
    }


@dataclass(frozen=True)
class Results:
    """A file of results, read but not yet judged.

    Besides the columns above, `frame` has `line`, `date`, `measured_at`, `cu_count`, `status`,
    `time_us`, `samples_us`, `rel_error`, `occupancy`, and `fault`: why a row could not be read.
    What the file does not state is null.
    """

    frame: pl.DataFrame
    table: Table  # the same rows as the file had them
    axes: tuple[str, ...]
    notices: tuple[str, ...]  # what was assumed, for the user to see
