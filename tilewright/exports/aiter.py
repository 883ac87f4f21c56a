"""Exports AITER's tuned CSV: the measured winners, and the policy's picks for M between them."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import polars as pl

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.gemm import Gemm, GemmPreshuffle
from tilewright.core.targets import Target
from tilewright.exports import FamilyData, Rendered
from tilewright.exports.approximation import (
    configs_by_kernel,
    known_shapes,
    snap_to_existing,
    stamp_text,
)
from tilewright.exports.names import identifier
from tilewright.learning.candidates import within_split_cap
from tilewright.learning.evaluation.scoring import ConfigTimes, times_by_problem
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

_TORCH_NAMES = {
    "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp4": "float4_e2m1fn_x2",
    "fp8": "float8_e4m3fn", "bf8": "float8_e5m2",
}  # fmt: skip

_PADDED_MS = [2**exponent for exponent in range(21)]  # AITER's last try is the next power of two
_NO_SCORE = (
    "A table's own efficiency cannot be measured, as it holds the winners that would score it"
)


class _Inputs(TypedDict):
    shapes: list[list[int]]  # that were timed or are called
    configs: list[str]  # keys
    times: list[list[Any]]  # for each problem: its shape, indices into `configs`, and their times


class _TunedRow(NamedTuple):
    variant: Variant
    shape: Shape
    config: Config
    time_us: float | None  # None unless this very instance was timed


@dataclass(frozen=True)
class _TunedFile:
    policies: list[VariantPolicy]
    rows: dict[tuple[object, ...], dict[str, object]]  # by key: AITER refuses a repeated one


def accepts(op: str, kernel: Config) -> bool:
    axes = set(kernel.axes)
    return {"kernel_name", "split_as"} <= axes and bool({"kernel_id", "solidx"} & axes)


def collect_inputs(policy: VariantPolicy, data: FamilyData) -> _Inputs:
    """Return the variant's known shapes and all its timings.

    Audit problems are included: this table is never scored, and would otherwise lose their winners.
    """
    measured = times_by_problem(pl.concat([data.timings.training, data.timings.audit]))
    index_of: dict[str, int] = {}
    rows: list[list[Any]] = []
    for problem, times in measured.items():
        if problem.variant == policy.variant:
            indices = [index_of.setdefault(config.key, len(index_of)) for config in times]
            rows.append([list(problem.shape), indices, list(times.values())])
    shapes = [list(shape) for shape in known_shapes(data, policy.variant)]
    return {"shapes": shapes, "configs": list(index_of), "times": rows}


def render_family(
    policy_set: PolicySet, inputs: Mapping[str, _Inputs], data: FamilyData
) -> Rendered:
    """Return a CSV for each AITER family, and a stamp file, since AITER reads no comments."""
    tables: dict[str, _TunedFile] = defaultdict(lambda: _TunedFile([], {}))
    for policy in policy_set.policies.values():
        family = _file_family(policy.variant, policy.kernels[0])
        is_renamed = not f"aiter_{family}".startswith(policy_set.family)
        table = tables[f"{identifier(policy_set.family)}_" * is_renamed + f"{family}_tuned_gemm"]
        table.policies.append(policy)
        stored = inputs[policy.variant.name]
        measured = _usable_timings(policy_set, policy, stored, data.timings.wrong)
        shapes = map(Shape._make, stored["shapes"])
        for row in sorted(_tuned_rows(policy, measured, shapes), key=_row_order):
            key = _key_cells(row, policy_set.target)
            table.rows.setdefault(tuple(key.values()), key | _kernel_cells(row))

    files, summaries = {}, []
    for stem, table in tables.items():
        rows = list(table.rows.values())
        untimed = sum(row["us"] is None for row in rows)
        summary = (
            f"{len(rows) - untimed:,} rows are measured winners, and {untimed:,} are picks that "
            f"were not timed, with no us. {_NO_SCORE}"
        )
        kernels = (f"{row['kernelName']} with splitK {row['splitK']}" for row in rows)
        files[f"{stem}.csv"] = _csv_text(rows)
        files[f"{stem}.stamp.txt"] = stamp_text(policy_set, table.policies, [summary], kernels)
        summaries.append(f"{stem}.csv: {summary}.")
    return Rendered(files, summaries)


def _row_order(row: _TunedRow) -> tuple[int, ...]:
    m, n, k, batch = row.shape
    return batch, n, k, m


def _tuned_rows(
    policy: VariantPolicy, measured: Mapping[Shape, ConfigTimes], known: Iterable[Shape]
) -> Iterator[_TunedRow]:
    """Yield each measured winner, and the policy's pick for each padded M and known shape."""
    winners = {shape: min(times, key=times.__getitem__) for shape, times in measured.items()}
    by_n_and_k: dict[Shape, list[Shape]] = defaultdict(list)
    for shape, winner in winners.items():
        by_n_and_k[shape._replace(m=1)].append(shape)
        yield _TunedRow(policy.variant, shape, winner, measured[shape][winner])

    padded = (
        n_and_k._replace(m=m)
        for n_and_k, shapes in by_n_and_k.items()
        for m in _PADDED_MS
        if min(shapes).m < m < 2 * max(shapes).m
    )
    all_configs = dict.fromkeys(config for times in measured.values() for config in times)
    for shape in {*padded, *known} - winners.keys():
        # Most of AITER's kernels do not pad N or K, so one must have run on these, or divide them.
        same_n_and_k = by_n_and_k.get(shape._replace(m=1), [])
        safe = dict.fromkeys(config for other in same_n_and_k for config in measured[other])
        existing = configs_by_kernel(
            safe or (c for c in all_configs if _divides_evenly(c, shape)), None
        )
        picks = snap_to_existing(policy.rank(shape), shape, existing)
        nearest = sorted(same_n_and_k, key=lambda other: max(other.m / shape.m, shape.m / other.m))
        for config in (picks or [winners[other] for other in nearest])[:1]:
            yield _TunedRow(policy.variant, shape, config, None)


def _divides_evenly(config: Config, shape: Shape) -> bool:
    _, tile_n, tile_k = config.tile
    return shape.n % tile_n == 0 and shape.k % (tile_k * config.split_k) == 0


def _usable_timings(
    policy_set: PolicySet, policy: VariantPolicy, inputs: _Inputs, wrong: Iterable[tuple[str, str]]
) -> dict[Shape, ConfigTimes]:
    """Return the timings of the configs that are within the caps and have given no wrong result."""
    wrong_kernels = {
        parse_config(config).kernel
        for problem, config in wrong
        if parse_problem(problem).variant == policy.variant
    }
    caps, kernels = policy_set.limits, set(policy.kernels)
    usable = {
        index: config
        for index, config in enumerate(map(parse_config, inputs["configs"]))
        if config.kernel not in wrong_kernels
        and within_split_cap(config, caps.max_split_k)
        and (not caps.max_configs or config.kernel in kernels)
    }
    return {
        Shape(*sizes): kept
        for sizes, indices, times in inputs["times"]
        if (kept := {usable[i]: t for i, t in zip(indices, times, strict=True) if i in usable})
    }


def _csv_text(rows: list[dict[str, object]]) -> str:
    def guarded(cell: object) -> object:
        """Quote text that a spreadsheet would run as a formula."""
        return re.sub(r"^(?=[=+\-@])", "'", cell) if isinstance(cell, str) else cell

    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: guarded(cell) for name, cell in row.items()} for row in rows)
    return text.getvalue()


def _file_family(variant: Variant, kernel: Config) -> str:
    """Return AITER's name for the file, such as `a8w8_blockscale`."""
    types = "bf16" if variant.scaling in ("none", "tensor") else "a8w8"
    parts = {
        "a4w4" if variant.dtype == "fp4" else types: True,
        "blockscale": variant.scaling == "block",
        "bpreshuffle": variant.op == GemmPreshuffle.op,
        "batched": _is_batched(kernel),
    }
    return "_".join(part for part, holds in parts.items() if holds)


def _key_cells(row: _TunedRow, target: Target) -> dict[str, object]:
    """Return the columns by which AITER looks a row up."""
    variant, (m, n, k, batch), config, _ = row
    cells: dict[str, object] = {"gfx": target.arch, "cu_num": target.cu_count}
    if _is_batched(config) or batch > 1:
        cells["B"] = batch
    cells |= {"M": m, "N": n, "K": k}
    if "solidx" in config.axes:
        cells |= {
            "bias": variant.bias,
            "dtype": _torch_dtype(variant.dtype, target),
            "outdtype": _torch_dtype(variant.out_dtype, target),
            "scaleAB": variant.scaling != "none",
            "bpreshuffle": variant.op == GemmPreshuffle.op,
        }
    elif variant.scaling == "rowwise":
        cells["q_dtype_w"] = _torch_dtype(variant.dtype, target)
    return cells


def _kernel_cells(row: _TunedRow) -> dict[str, object]:
    """Return the columns that name a row's kernel and give its speed."""
    variant, shape, config, time_us = row
    axes, split_k = config.axes, config.split_k
    by_index = "solidx" in axes
    problem = Gemm(*shape[:3], variant.dtype, batch=shape.batch, out_dtype=variant.out_dtype)
    written = {"log2": split_k.bit_length() - 1, "count": split_k}.get(str(axes["split_as"]), 0)
    return {
        # Files from before that column held only CK's kernels. The a4w4 files never had it.
        **({} if variant.dtype == "fp4" else {"libtype": axes.get("libtype", "ck")}),
        **({"solidx": axes["solidx"]} if by_index else {"kernelId": axes["kernel_id"]}),
        "splitK": written,
        "us": time_us,
        "kernelName": str(axes["kernel_name"]).replace("{split_k}", str(split_k)),
        "tflops": time_us and round(problem.flops / time_us / 1e6, 2),
        "bw": time_us and round(problem.bytes_moved / time_us / 1e3, 2),
        "err_ratio" if by_index else "errRatio": None,  # an import keeps only the verdict
    }


def _is_batched(kernel: Config) -> bool:
    return "batched" in str(kernel.axes["kernel_name"])


def _torch_dtype(dtype: str, target: Target) -> str:
    name = f"torch.{_TORCH_NAMES.get(dtype, dtype)}"
    is_fnuz = dtype in ("fp8", "bf8") and target.arch == "gfx942"
    return name.removesuffix("fn") + "fnuz" if is_fnuz else name
