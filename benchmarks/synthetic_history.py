"""Generates a history for the warehouse's benchmarks: three targets, each with 8,000 rows a day.

A tenth of a day's rows are the same sentinels every day, and one in a hundred of those slows down
for good on some day. The rest are drawn from 6,000 problems and 2,700 configs, so most are new, and
the problems change about yearly. The kernel's version never changes, which is the hard case:
every row stays current.
"""

import datetime as dt
import itertools
import json
from functools import cache

import numpy as np
import polars as pl

from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.warehouse import record
from tilewright.warehouse.home import Home

TARGETS = [BUILT_IN_TARGETS[name] for name in ("gfx942", "gfx950", "h100")]
DAILY, SENTINELS, PROBLEMS, SAMPLES = 8_000, 800, 6_000, 5
_ERA_DAYS = 400  # how long one set of problems is in use
_AXES = {
    "tile_m": (16, 32, 64, 128, 256),
    "tile_n": (16, 32, 64, 128, 256),
    "tile_k": (32, 64, 128),
    "stages": (2, 3, 4),
    "warps": (4, 8),
    "split_k": (1, 2, 3, 4, 8, 16),
}


@cache
def _problems(era: int) -> pl.DataFrame:
    rng = np.random.default_rng(era)
    sizes = {name: 8 * (2 ** rng.uniform(0, 11, 2 * PROBLEMS)).astype(int) for name in "mnk"}
    m, n, k = pl.col("m"), pl.col("n"), pl.col("k")
    return (
        pl.DataFrame(sizes)
        .unique(maintain_order=True)
        .head(PROBLEMS)
        .with_columns(
            dtype=pl.Series(rng.choice(["fp16", "bf16"], PROBLEMS)),
            layout=pl.Series(rng.choice(["rcr", "rrr", "ccr"], PROBLEMS)),
        )
        .with_columns(
            problem=pl.format("gemm:{}:{}:{}x{}x{}", "dtype", "layout", m, n, k),
            op=pl.lit("gemm"),
            out_dtype="dtype",
            bias=False,
            batch=pl.lit(1, pl.Int64),
            flops=2.0 * m * n * k,
            bytes_moved=2.0 * (m * k + k * n + m * n),
        )
    )


@cache
def _configs() -> pl.DataFrame:
    """Return every config, with the vendor's library first."""
    rows = [dict(zip(_AXES, values, strict=True)) for values in itertools.product(*_AXES.values())]
    keys = [json.dumps(row, separators=(",", ":")) for row in rows]
    tiled = pl.DataFrame(rows).drop("stages", "warps")
    tiled = tiled.with_columns(config=pl.Series(keys), family=pl.lit("synthetic"))
    vendor = pl.DataFrame({"config": ["{}"], "family": ["vendor_synthetic"]})
    return pl.concat([vendor, tiled], how="diagonal")


def load(target_index: int, date: dt.date, count: int = DAILY) -> pl.DataFrame:
    """Return one day's validated load. The same arguments give the same rows."""
    target, day = TARGETS[target_index], date.toordinal()
    fixed, rng = np.random.default_rng(target_index), np.random.default_rng([target_index, day])

    def draw(choices: int) -> np.typing.NDArray[np.int64]:
        parts = [fixed.integers(1, choices, SENTINELS), rng.integers(1, choices, count)]
        return np.concatenate(parts)[:count]

    problems, configs = draw(PROBLEMS), draw(len(_configs()))
    is_sentinel = np.arange(count) < SENTINELS
    configs[~is_sentinel & (rng.random(count) < 0.02)] = 0
    slow_since = dt.date.today().toordinal() - np.resize(
        fixed.integers(0, 36_500, SENTINELS), count
    )
    is_slow = is_sentinel & (slow_since > dt.date.today().toordinal() - 365) & (day >= slow_since)
    era = max(0, (dt.date.today() - date).days // _ERA_DAYS)
    shapes = pl.concat([_problems(0)[problems[:SENTINELS]], _problems(era)[problems[SENTINELS:]]])
    rows = pl.concat([shapes, _configs()[configs]], how="horizontal")
    typical = rows.select(_time_us(target.cu_count)).to_series().to_numpy()
    typical = typical * np.where(is_slow, 1.1, 1) * rng.normal(1, 0.005, count)
    samples = (typical[:, None] * rng.normal(1, 0.004, (count, SAMPLES))).round(3)
    is_timed = pl.Series(is_sentinel | (rng.random(count) > 0.02))
    is_vendor = pl.col("family") == "vendor_synthetic"
    return rows.with_columns(
        source=pl.lit(f"/synthetic/{target.name}/{date}.jsonl"),
        line=pl.int_range(1, count + 1),
        date=date,
        date_assumed=False,
        measured_at=dt.datetime.combine(date, dt.time(2))
        + pl.duration(milliseconds=pl.int_range(count)),
        target=pl.lit(target.name),
        arch=pl.lit(target.arch),
        cu_count=pl.lit(target.cu_count, pl.Int64),
        device=pl.lit(f"synthetic {target.name}"),
        host=pl.lit("synthetic"),
        version=pl.when(is_vendor).then(pl.lit(f"{date:%Y.%m}")).otherwise(pl.lit("1")),
        status=pl.when(is_timed).then(pl.lit("ok")).otherwise(pl.lit("unsupported")),
        time_us=pl.when(is_timed).then(pl.Series(np.median(samples, axis=1))),
        samples_us=pl.when(is_timed).then(pl.Series(samples).arr.to_list()),
        method=pl.lit("cold"),
        disturbed=False,
        quarantine_reason=pl.lit(None, pl.String),
        raw=pl.lit(None, pl.String),
    )


def _time_us(cu_count: int) -> pl.Expr:
    """Return a toy cost: waves of tiles times the steps of each, plus a split-K reduction."""
    tile_m, tile_n = (pl.col(axis).fill_null(128) for axis in ("tile_m", "tile_n"))
    split = pl.col("split_k").fill_null(1)
    waves = (
        (pl.col("m") / tile_m).ceil() * (pl.col("n") / tile_n).ceil() * split / cu_count
    ).ceil()
    step = 0.02 + (tile_m * tile_n + 40 * (tile_m + tile_n)) * 2e-5
    reduction = (split > 1) * (1 + pl.col("m") * pl.col("n") * split * 2e-6)
    return 3 + waves * (pl.col("k") / 32 / split).ceil() * step + reduction


def write_record(home: Home, dates: list[dt.date]) -> None:
    """Write a record file for each target and day, as daily runs do. No database is built."""
    rng = np.random.default_rng(0)
    for date, index in itertools.product(dates, range(len(TARGETS))):
        moment = record.utc_now()
        row_ids = np.frombuffer(rng.bytes(16 * DAILY).hex().encode(), "S32")
        rows = load(index, date).with_columns(
            row_id=pl.Series(row_ids).cast(pl.String),
            load_id=pl.lit(record.timestamp_id(moment)),
            loaded_at=moment,
        )
        record.append(home, "measurements", rows)
