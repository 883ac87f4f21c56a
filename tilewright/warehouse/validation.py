"""The rules that each row must pass to be stored, and the rule that rejects a whole load."""

import datetime as dt
import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from tilewright.core.ops.conv_bwd_weight import ConvBwdWeight
from tilewright.core.status import FIRST_DATE, Status
from tilewright.core.targets import peak_tflops
from tilewright.formats.cells import map_distinct_rows
from tilewright.warehouse.expectations import ExpectedRange, rows_out_of_range

SPEED_COLUMNS = ("arch", "cu_count", "op", "dtype", "layout", "flops", "bytes_moved", "time_us")
_MIN_TIME_US, _MAX_TIME_US = 1e-3, 1e11  # a nanosecond; more than a day
_MIN_ROWS_TO_REJECT = 20
# Rounding and other ways to count operations stay well inside this. A wrong unit is 1,000 out.
_MAX_TFLOPS_MISMATCH = 5
_VALIDATED_COLUMNS = (
    *SPEED_COLUMNS, "fault", "status", "stated_tflops", "date", "measured_at",
    "tile_m", "tile_n", "tile_k", "split_k", "occupancy", "programs",
)  # fmt: skip

# The speed limits are generous: they must catch a wrong unit, and never a fast kernel.
_CLOCK_HEADROOM = 1.25  # for clocks above the data sheet's
_WINOGRAD_SAVING = 4  # a convolution may do only a quarter of the operations that we count
# The limits of one CU: a rate for unknown devices, and an L1 cache of 128 B a cycle at 3 GHz.
_MAX_TFLOPS_PER_CU = 200.0
_MAX_BYTES_PER_US_PER_CU = 128 * 3e3


def fractions_of_peak(rows: pl.DataFrame) -> pl.DataFrame:
    """Return each row's speed as fractions of its device's arithmetic and bandwidth limits."""
    keys = rows.select("arch", "cu_count", "op", "dtype", "layout")
    limit = map_distinct_rows(keys, _max_tflops, {"tflops": pl.Float64})["tflops"]
    return rows.select(
        of_arithmetic=pl.col("flops") / pl.col("time_us") / 1e6 / limit,
        of_bandwidth=pl.col("bytes_moved")
        / pl.col("time_us")
        / pl.col("cu_count")
        / _MAX_BYTES_PER_US_PER_CU,
    )


def _max_tflops(row: dict[str, Any]) -> dict[str, float | None]:
    if not (row["cu_count"] and row["op"]):
        return {"tflops": None}
    # A named problem has no layout, and its dtype need not be the type that it computes in.
    peak = peak_tflops(row["arch"], row["cu_count"], row["dtype"] if row["layout"] else "fp4")
    peak = peak or _MAX_TFLOPS_PER_CU * row["cu_count"]
    saving = _WINOGRAD_SAVING if row["op"] == ConvBwdWeight.op else 1
    return {"tflops": peak * _CLOCK_HEADROOM * saving}


@dataclass(frozen=True)
class _Rule:
    """A value computed for each row, and the range that it must lie in. Null passes."""

    reason: str
    value: pl.Expr
    minimum: float
    maximum: float


def _must_be_true(reason: str, condition: pl.Expr) -> _Rule:
    return _Rule(reason, condition.cast(pl.Float64), 1, 1)


def _rules(today: dt.date) -> Iterator[_Rule]:
    timed = pl.col("status") == Status.OK.value
    yield _must_be_true("the row could not be read", pl.col("fault").is_null())
    yield _must_be_true(
        f"status is not one of {', '.join(Status)}",
        pl.col("status").is_in([status.value for status in Status]),
    )
    yield _must_be_true("the time is missing", ~timed | pl.col("time_us").is_not_null())
    # A range lets NaN through, so NaN is made to fail it.
    time_us = pl.when(timed).then(pl.col("time_us").fill_nan(-1))
    yield _Rule("the time is not a positive, finite number", time_us, _MIN_TIME_US, _MAX_TIME_US)
    for name, column in (("flops", "flops"), ("bytes", "bytes_moved"), ("programs", "programs")):
        count = pl.col(column).cast(pl.Float64).fill_nan(-1)
        yield _Rule(f"{name} is negative or not finite", count, 0, sys.float_info.max)
    is_stated = timed & (pl.col("stated_tflops") > 0)  # a small speed is often printed as 0.00
    yield _Rule(
        "the stated TFLOPS is far from what the time gives (a wrong unit?)",
        pl.when(is_stated).then(pl.col("stated_tflops") * time_us * 1e6 / pl.col("flops")),
        1 / _MAX_TFLOPS_MISMATCH,
        _MAX_TFLOPS_MISMATCH,
    )
    for share, what in (("of_arithmetic", "compute"), ("of_bandwidth", "read its operands")):
        reason = f"the speed is beyond the device's peak: it cannot {what} so fast (a wrong unit?)"
        yield _Rule(reason, pl.when(timed).then(share), 0, 1)
    for axis in ("tile_m", "tile_n", "tile_k"):
        yield _Rule(f"{axis} is below 1", pl.col(axis), 1, 2**31)
    yield _Rule("split_k is below 1 (it counts slices)", pl.col("split_k"), 1, 2**31)
    yield _Rule("occupancy is negative or absurd", pl.col("occupancy"), 0, 2**16)
    for name in ("date", "measured_at"):
        days = (pl.col(name).cast(pl.Date) - pl.lit(FIRST_DATE)).dt.total_days()
        latest = (today - FIRST_DATE).days + 1  # it is already tomorrow somewhere
        yield _Rule(f"{name} is before {FIRST_DATE.year} or in the future", days, 0, latest)


def quarantine_reasons(files: Sequence[pl.DataFrame]) -> list[pl.Series]:
    """Return, for each row of each file, the first rule that it breaks, or null."""
    rows = pl.concat([file.select(_VALIDATED_COLUMNS) for file in files], how="vertical_relaxed")
    rows = rows.with_columns(*fractions_of_peak(rows))
    rules = list(_rules(dt.date.today()))
    values = rows.select(**{rule.reason: rule.value.cast(pl.Float64) for rule in rules})
    broken = rows_out_of_range(
        {r.reason: ExpectedRange(values[r.reason].to_numpy(), r.minimum, r.maximum) for r in rules}
    )
    reasons = pl.Series("quarantine_reason", [], pl.String).extend_constant(None, len(rows))
    for rule in reversed(rules):
        reasons.scatter(broken[rule.reason], rule.reason)
    reasons = rows["fault"].fill_null(reasons).alias(reasons.name)
    ends = itertools.accumulate(map(len, files))
    return [reasons[end - len(file) : end] for file, end in zip(files, ends, strict=True)]


def rejection_reason(load: pl.DataFrame) -> str | None:
    """Return why a validated load must not be stored at all, or None.

    When most rows are bad the file was probably misread, and the rest cannot be trusted either.
    """
    bad = load.filter(pl.col("quarantine_reason").is_not_null())
    if 2 * len(bad) <= len(load) or len(bad) < len(load) < _MIN_ROWS_TO_REJECT:
        return None
    examples = bad.unique("quarantine_reason", maintain_order=True, keep="first").head(3)
    causes = "".join(
        f"\n  line {line}: {reason}"
        for line, reason in examples.select("line", "quarantine_reason").iter_rows()
    )
    return (
        f"{load['source'][0]}: {len(bad):,} of {len(load):,} rows failed validation, "
        f"so none was stored. Correct the file, or remove it.{causes}"
    )
