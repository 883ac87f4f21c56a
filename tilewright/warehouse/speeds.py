"""How fast a device could possibly be. The limits catch a wrong unit, never a good kernel."""

from typing import Any

import polars as pl

from tilewright.core.peaks import peak_tflops
from tilewright.formats.cells import for_each_distinct

SPEED_COLUMNS = ("arch", "cu_count", "op", "dtype", "flops", "bytes_moved", "time_us")

_HEADROOM = 1.25  # for clocks above the data sheet's
_WINOGRAD = 4  # a convolution can take this many times fewer operations than it is credited with
# For one CU: a device that has no data sheet here, and a first-level cache of 128 B/cycle at 3 GHz.
_TFLOPS_OF_ANY_CU = 200.0
_BYTES_PER_US_OF_A_CU = 128 * 3e3


def shares_of_limits(rows: pl.DataFrame) -> pl.DataFrame:
    """Each row's speed over its device's limit: `of_arithmetic`, and `of_bandwidth`."""
    keys = rows.select("arch", "cu_count", "op", "dtype")
    limit = for_each_distinct(keys, _limit, {"tflops": pl.Float64})["tflops"]
    return rows.select(
        of_arithmetic=pl.col("flops") / pl.col("time_us") / 1e6 / limit,
        of_bandwidth=pl.col("bytes_moved")
        / pl.col("time_us")
        / pl.col("cu_count")
        / _BYTES_PER_US_OF_A_CU,
    )


def _limit(row: dict[str, Any]) -> dict[str, float | None]:
    if not (row["cu_count"] and row["dtype"]):
        return {"tflops": None}
    peak = peak_tflops(row["arch"], row["cu_count"], row["dtype"])
    peak = peak or _TFLOPS_OF_ANY_CU * row["cu_count"]
    return {"tflops": peak * _HEADROOM * (_WINOGRAD if "conv" in row["op"] else 1)}
