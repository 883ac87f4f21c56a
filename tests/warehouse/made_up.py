"""Builds loads of made-up rows, without the cost of reading and validating a file."""

import datetime as dt

import polars as pl

_DEFAULTS = {"target": "h100", "arch": "sm_90", "cu_count": 132, "version": "v1", "family": "toy"}
_DEFAULTS |= {"op": "gemm", "dtype": "fp16", "layout": "rcr", "n": 64, "k": 64, "batch": 1}
_NULLABLE_TYPES = {
    **dict.fromkeys(("host", "method", "raw", "quarantine_reason"), pl.String),
    "measured_at": pl.Datetime,
    "time_us": pl.Float64,
    "samples_us": pl.List(pl.Float64),
}


def row(time_us=5.0, *, day=5, m=8, tile_m=16, split_k=1, **others):
    return {
        **dict.fromkeys(_NULLABLE_TYPES),
        **_DEFAULTS,
        "date": dt.date(2026, 1, day),
        "date_assumed": False,
        "m": m,
        "problem": f"gemm:fp16:rcr:{m}x64x64",
        "flops": 2.0 * m * 64 * 64,
        "tile_m": tile_m,
        "split_k": split_k,
        "config": f'{{"tile_m":{tile_m},"split_k":{split_k}}}',
        "status": "ok",
        "time_us": time_us if others.get("status", "ok") == "ok" else None,
        "disturbed": None,
        **others,
    }


def load_of(*rows, source="/made-up.csv"):
    frame = pl.DataFrame(rows, schema_overrides=_NULLABLE_TYPES | {"disturbed": pl.Boolean})
    return frame.with_columns(source=pl.lit(source), line=pl.int_range(2, len(rows) + 2))
