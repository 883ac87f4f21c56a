"""Recognises other names for the native columns, and the columns that hold times.

A time's unit is never guessed.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from tilewright.core.errors import TilewrightError
from tilewright.formats.tables import PARSE_ERROR, TextTable

PROBLEM_ALIASES = {
    **{size: (f"size_{size}", f"{size}_size", f"dim_{size}", f"gemm_{size}") for size in "mnk"},
    "shape": ("mnk", "mxnxk"),
    "batch": ("batch_count", "batch_size", "b"),
    "dtype": ("a_type", "datatype", "precision", "in_dtype", "input_dtype", "a_dtype", "dtype_a"),
    "b_dtype": ("b_type", "dtype_b"),
    "out_dtype": ("d_type", "output_dtype", "c_dtype", "dtype_c"),
    "trans_a": ("op_a", "transpose_a"),
    "trans_b": ("op_b", "transpose_b"),
    "function": ("rocblas_function", "routine"),
}
_ALIASES = {
    **PROBLEM_ALIASES,
    **{f"tile_{x}": (f"block_{x}", f"block_size_{x}", f"{x}_per_block", f"b{x}") for x in "mnk"},
    "tile": ("tile_size", "tile_shape", "macro_tile"),
    "split_k": ("k_split", "num_ksplit", "k_batch", "gsu", "splits", "num_splits"),
    "solution_id": ("sol", "sol_id", "sol_idx", "solution_idx", "solution_index"),
    "kernel_name": ("solution_name",),
    "device": ("device_name", "gpu", "gpu_name", "gpu_model", "hardware"),
    "arch": ("architecture", "gfx", "gcn_arch", "gpu_arch"),
    "cu_count": ("cu_num", "cus", "num_cu", "num_cus", "sm_count", "num_sms"),
    "host": ("hostname",),
    "date": ("day", "run_date"),
    "measured_at": ("timestamp", "datetime"),
    "version": ("rocm_version", "rocm", "library_version", "commit", "git_sha"),
    "family": ("library",),
    "passed": ("pass", "correct", "valid", "verified", "validation", "check"),
    "tflops": ("tflop_s", "tflops_s"),
    "gflops": ("gflop_s", "gflops_s"),
    "unit": ("units", "time_unit"),
}
# The native name for each spelling without its underscores, so splitK gives split_k.
_NATIVE_NAMES = {
    spelling.replace("_", ""): native
    for native, others in _ALIASES.items()
    for spelling in (*others, native)
} | {"dtype": "dtype"}
_METRIC_NAME = re.compile(
    r"(^|_)(gbs|gbps|[gt]b_s|bw|bandwidth|[gt]?flops|throughput|gain|speedup|efficiency|std|stddev"
    r"|err|reps|repeats|iters|iterations|warmup|clk|clock|power|temp|flag|nsol|nrot|comments?|remarks?)(_|$)"
)

US_PER_UNIT = {"time_us": 1.0, "time_ms": 1e3, "time_s": 1e6, "time_ns": 1e-3}

_UNITS = {
    spelling: f"time_{unit}"
    for unit, word in {"ns": "nano", "us": "micro", "ms": "milli", "s": ""}.items()
    for spelling in (unit, f"{unit}ec", f"{unit}ecs", f"{word}second", f"{word}seconds")
} | {"millis": "time_ms", "micros": "time_us", "nanos": "time_ns"}
_TIME_WORDS = "time|timing|latency|duration|elapsed|runtime"
_GENERIC_WORDS = {
    *_TIME_WORDS.split("|"), "t", "kernel", "gpu", "device", "exec", "execution", "run", "in",
    "per", "call", "iter",
}  # fmt: skip
# A time that is named for one of these is not that of one run of the kernel.
_OTHER_TIME = re.compile(
    r"compil|build|jit|tun(e|ing)|search|wall|cpu|host|total|sum|init|setup|warm|launch|overhead"
    r"|copy|h2d|d2h|load|verif|check|std|dev|var|err|diff|delta|saved|start|end$|limit|budget"
)
# Of several statistics of one timing, the first of these is taken.
_STATISTICS = ("", "median", "p50", "mean", "avg", "average", "best", "min")
_BASELINES = ("def", "default", "baseline")
_JOINED_WORD = re.compile(
    rf"({_TIME_WORDS}|{'|'.join(_STATISTICS[1:])})(?=[a-z])(?!stamp|out|ute|imum)"
)
_RATE_NAME = re.compile(r"(^|_)([kmgt]i?b|[gt]?flops?|[gt]ops|bytes|tokens|per)_(s|sec|second)$")


def native_name(column: str) -> str:
    """Return the native name of a column, or its own name if it has none."""
    # hipBLASLt's d_type is that of D, the output.
    return "out_dtype" if column == "d_type" else _NATIVE_NAMES.get(column.replace("_", ""), column)


def native_renames(columns: Sequence[str], taken: Sequence[str] = ()) -> dict[str, str]:
    """Map each column to its native name, unless another column already has that name."""
    renames: dict[str, str] = {}
    for column in columns:
        if (native := native_name(column)) not in (*columns, *taken, *renames.values()):
            renames[column] = native
    return renames


def has_sizes(columns: Sequence[str]) -> bool:
    return "problem" in columns or has_gemm_sizes(columns)


def has_gemm_sizes(columns: Sequence[str]) -> bool:
    native = set(map(native_name, columns))
    return native >= set("mnk") or "shape" in native


def is_metric(column: str) -> bool:
    """Return whether a column describes a run, such as its bandwidth, and so is not an axis."""
    return bool(_METRIC_NAME.search(column))


@dataclass(frozen=True)
class TimeColumn:
    column: str
    unit: str | None  # one of `US_PER_UNIT`, if the name gives it
    stem: str  # distinguishes it from the row's other times: `best` in `best_ms`


def has_time_word(column: str) -> bool:
    """Return whether a column's name has a word such as `time` or `latency`."""
    return bool(re.search(rf"(^|_)({_TIME_WORDS})(_|$)", _JOINED_WORD.sub(r"\1_", column)))


def as_time_column(column: str) -> TimeColumn | None:
    """Return the unit and stem in a column's name, or None if it does not name a time."""
    words = _JOINED_WORD.sub(r"\1_", column).split("_")
    units = [_UNITS[word] for word in words if word in _UNITS and (word != "s" or words[1:])]
    if _RATE_NAME.search(column) or not (units or has_time_word(column)):
        return None
    stem = "_".join(word for word in words if word not in _UNITS and word not in _GENERIC_WORDS)
    return (
        None
        if native_name(column) != column
        else TimeColumn(column, units[0] if units else None, stem)
    )


def find_time_columns(columns: Sequence[str]) -> list[TimeColumn]:
    return [timed for timed in map(as_time_column, columns) if timed]


def choose_time_columns(table: TextTable, found: Sequence[TimeColumn]) -> list[TimeColumn]:
    """Return the column that is clearly the time, or a best time and its baselines."""
    found = [timed for timed in found if timed.unit] or found
    stems = [timed.stem for timed in found]
    if "best" in stems and (baselines := [timed for timed in found if timed.stem in _BASELINES]):
        return [found[stems.index("best")], *baselines]
    for statistic in _STATISTICS:
        if stems.count(statistic) == 1:
            return [found[stems.index(statistic)]]
        if statistic in stems:
            break
    kernel_times = [timed for timed in found if not _OTHER_TIME.search(timed.stem)]
    if len(kernel_times) == 1:
        return kernel_times
    names = ", ".join(table.headers[timed.column] for timed in found)
    doubt = f"it is not plain which of its columns is the kernel's time ({names})"
    if len(found) == 1:
        doubt = f"its only time, {names}, does not seem to be the kernel's"
    raise TilewrightError(
        f"{table.path}: {doubt}. "
        f"Name each with its unit, as in --map {found[0].unit or 'time_ms'}={found[0].column}."
    )


def native_time_columns(table: TextTable, timed: TimeColumn) -> dict[str, pl.Series]:
    """Return the native time columns. The unit is in the name, the cells or a `unit` column."""
    text = table.column(timed.column)
    parts = text.str.extract_groups(r"^(.*\d)\s*(\p{L}+)$").struct.unnest()
    in_cells = _parse_units(parts["2"])
    if timed.unit and in_cells.is_null().all():
        return {timed.unit: text}
    units = in_cells.fill_null(timed.unit or _parse_units(table.column("unit")))
    if units.is_null().all():
        raise TilewrightError(
            f"{table.path}: {table.headers[timed.column]} does not say its unit, and none is "
            f"guessed. Give it, as in --map time_ms={timed.column} or --map time_us={timed.column}."
        )
    numbers = parts["1"].zip_with(in_cells.is_not_null(), text)
    no_unit = pl.when(units.is_null() & text.is_not_null()).then(pl.lit("the time has no unit"))
    return {
        PARSE_ERROR: pl.select(pl.coalesce(table.frame[PARSE_ERROR], no_unit)).to_series(),
        **{unit: numbers.set(units.ne_missing(unit), None) for unit in units.drop_nulls().unique()},
    }


def _parse_units(text: pl.Series) -> pl.Series:
    spelled = text.str.to_lowercase().str.replace("[µμ]", "u")
    return spelled.replace_strict(_UNITS, default=None, return_dtype=pl.String)
