"""Converts the rows of a journal, as they are held in memory, for the sampler and the learner."""

from collections.abc import Iterable, Mapping
from typing import Any

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.status import Status
from tilewright.learning.timings import Timing, TimingTable

# It has `problem`, `family`, `config`, `status` and `time_us`, and may have those of `_DETAILS`.
Row = Mapping[str, Any]

_DETAILS = ("programs", "flops", "bytes", "occupancy")


def row_config(row: Row) -> Config:
    """Return a row's config, which may be given by its key or by its axes."""
    config = row["config"]
    return parse_config(config) if isinstance(config, str) else Config.of(config)


def instance_key(row: Row) -> tuple[str, str, str]:
    """Return the `Instance.key` of a row."""
    return row["problem"], row["family"], row_config(row).key


def timing_table(rows: Iterable[Row]) -> TimingTable:
    """Return one family's rows, failures included, as the learner takes them."""
    return TimingTable.of(
        Timing(
            parse_problem(row["problem"]),
            row_config(row),
            row.get("time_us") if row["status"] == Status.OK else None,
            Status(row["status"]),
            **{name: row.get(name) for name in _DETAILS},
        )
        for row in rows
    )
