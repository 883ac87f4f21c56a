"""The other names that people give the native table's columns."""

import re
from collections.abc import Sequence

from tilewright.formats.problems import has_problems

PROBLEM_ALIASES = {
    **{size: (f"size_{size}", f"{size}_size", f"dim_{size}", f"gemm_{size}") for size in "mnk"},
    "shape": ("mnk", "mxnxk"),
    "batch": ("batch_count", "batch_size", "b"),
    "dtype": ("a_type", "datatype", "precision", "in_dtype", "input_dtype", "a_dtype", "dtype_a"),
    "out_dtype": ("d_type", "output_dtype", "c_dtype", "dtype_c"),
    "trans_a": ("op_a", "transpose_a"),
    "trans_b": ("op_b", "transpose_b"),
    "function": ("rocblas_function", "routine"),
}
_ALIASES = {
    **PROBLEM_ALIASES,
    **{f"tile_{x}": (f"block_{x}", f"block_size_{x}", f"{x}_per_block", f"b{x}") for x in "mnk"},
    "b_dtype": ("b_type", "dtype_b"),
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
# Ours, by any spelling less its underscores: splitK is split_k.
_OURS = {
    spelling.replace("_", ""): ours
    for ours, others in _ALIASES.items()
    for spelling in (*others, ours)
} | {"dtype": "dtype"}
_MEASURED = re.compile(
    r"(^|_)(gbs|gbps|[gt]b_s|bw|bandwidth|[gt]?flops|throughput|gain|speedup|efficiency|std|stddev"
    r"|err|reps|repeats|iters|iterations|warmup|clk|clock|power|temp|flag|nsol|nrot|comments?|remarks?)(_|$)"
)


def our_name(column: str) -> str:
    # hipBLASLt's d_type is that of D, the output.
    return "out_dtype" if column == "d_type" else _OURS.get(column.replace("_", ""), column)


def renamings(columns: Sequence[str], taken: Sequence[str] = ()) -> dict[str, str]:
    """Our name for each column that has one, unless another column has that name already."""
    found: dict[str, str] = {}
    for column in columns:
        if (ours := our_name(column)) not in (*columns, *taken, *found.values()):
            found[column] = ours
    return found


def has_sizes(columns: Sequence[str]) -> bool:
    ours = [our_name(column) for column in columns]
    return has_problems(ours) or "shape" in ours


def is_measured(column: str) -> bool:
    """Whether a column tells how a run went or was timed, and not which config it ran."""
    return bool(_MEASURED.search(column))
