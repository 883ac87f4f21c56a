"""What every reader of results gives: one row for each row of the file, in these columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.core.ops.base import Problem
from tilewright.formats.tables import TextTable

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
# `stated_tflops` is the speed that the file gives beside the time. It is checked, and not stored.
OPTIONAL_COLUMNS = pl.Schema({"stated_tflops": pl.Float64, "disturbed": pl.Boolean})


class NotResultsError(TilewrightError):
    """A sound file of another kind, such as a list of shapes. In a folder it is passed over."""


def problem_columns(problem: Problem) -> dict[str, object]:
    return {
        "problem": problem.key,
        **vars(problem.variant),
        **problem.shape._asdict(),
        "flops": problem.flops,
        "bytes_moved": problem.bytes_moved,
    }


@dataclass(frozen=True)
class ParsedResults:
    """A file of results, read but not yet judged.

    Besides the columns above, `frame` has `line`, `date`, `measured_at`, `cu_count`, `status`,
    `time_us`, `samples_us`, `rel_error`, `occupancy`, and `fault`: why a row could not be read.
    What the file does not state is null. It may also have `OPTIONAL_COLUMNS`.
    """

    frame: pl.DataFrame
    table: TextTable  # the same rows as the file had them
    axes: tuple[str, ...]
    notices: tuple[str, ...]  # what was assumed, for the user to see
    omitted: Mapping[str, int] = field(default_factory=dict)  # rows not in `frame`, by kind
    format: str = "table"  # as a message names it
