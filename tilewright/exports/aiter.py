"""AITER's tuned CSV, for families imported from it: measured winners, and the policy between."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.gemm import Gemm, GemmPreshuffle
from tilewright.core.status import Status
from tilewright.core.targets import Target
from tilewright.exports import approximation
from tilewright.exports.names import identifier
from tilewright.exports.rendered import Rendered, stamp_text
from tilewright.learning.evaluation.scoring import ConfigTimes, times_by_problem
from tilewright.learning.timings import FamilyTimings
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

# MERGED: One row of AITER's tuned CSV, in the columns that its family has today.

_TORCH_NAMES = {
    "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp4": "float4_e2m1fn_x2",
    "fp8": "float8_e4m3fn", "bf8": "float8_e5m2",
}  # fmt: skip


class _TunedRow(NamedTuple):
    variant: Variant
    shape: Shape
    config: Config
    time_us: float | None  # None unless this very instance was timed


def _file_family(variant: Variant, kernel: Config) -> str:
    """AITER's name for the file, such as `a8w8_blockscale`."""
    types = "bf16" if variant.scaling in ("none", "tensor") else "a8w8"
    parts = {
        "a4w4" if variant.dtype == "fp4" else types: True,
        "blockscale": variant.scaling == "block",
        "bpreshuffle": variant.op == GemmPreshuffle.op,
        "batched": _is_batched(kernel),
    }
    return "_".join(part for part, holds in parts.items() if holds)


def _key_cells(choice: _TunedRow, target: Target) -> dict[str, object]:
    variant, (m, n, k, batch), config, _ = choice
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


def _kernel_cells(choice: _TunedRow) -> dict[str, object]:
    variant, shape, config, time_us = choice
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


_PADDED_MS = [2**exponent for exponent in range(21)]  # AITER's last try is the next power of two
_NO_SCORE = (
    "A table's own efficiency cannot be measured, as it holds the winners that would score it"
)


@dataclass(frozen=True)
class _TunedFile:
    policies: list[VariantPolicy]
    rows: dict[tuple[object, ...], dict[str, object]]  # by key: AITER refuses a repeated one


def applies(heuristic: PolicySet) -> bool:
    return all(
        {"kernel_name", "split_as"} <= set(kernel.axes) and {"kernel_id", "solidx"} & {*kernel.axes}
        for policy in heuristic.policies.values()
        for kernel in policy.kernels
    )


def render(heuristic: PolicySet, timings: FamilyTimings, calls: Mapping[str, float]) -> Rendered:
    """A CSV for each of AITER's families. Its reader takes no comments, so a stamp is beside it."""
    tables: dict[str, _TunedFile] = defaultdict(lambda: _TunedFile([], {}))
    for policy in heuristic.policies.values():
        family = _file_family(policy.variant, policy.kernels[0])
        is_renamed = not f"aiter_{family}".startswith(heuristic.family)
        table = tables[f"{identifier(heuristic.family)}_" * is_renamed + f"{family}_tuned_gemm"]
        table.policies.append(policy)
        for choice in sorted(_tuned_rows(heuristic, policy, timings, calls), key=_row_order):
            key = _key_cells(choice, heuristic.target)
            table.rows.setdefault(tuple(key.values()), key | _kernel_cells(choice))

    files, summaries = {}, []
    for stem, table in tables.items():
        rows = list(table.rows.values())
        guessed = sum(row["us"] is None for row in rows)
        summary = (
            f"{len(rows) - guessed:,} rows are measured winners, and {guessed:,} are picks that "
            f"were not timed, with no us. {_NO_SCORE}"
        )
        kernels = (f"{row['kernelName']} with splitK {row['splitK']}" for row in rows)
        files[f"{stem}.csv"] = _csv_text(rows)
        files[f"{stem}.stamp.txt"] = stamp_text(heuristic, table.policies, [summary], kernels)
        summaries.append(f"{stem}.csv: {summary}.")
    return Rendered(files, "\n".join(summaries))


def _row_order(choice: _TunedRow) -> tuple[int, ...]:
    m, n, k, batch = choice.shape
    return batch, n, k, m


def _tuned_rows(
    heuristic: PolicySet, policy: VariantPolicy, timings: FamilyTimings, calls: Mapping[str, float]
) -> Iterator[_TunedRow]:
    measured = _usable_timings(heuristic, policy, timings)
    winners = {shape: min(times, key=times.__getitem__) for shape, times in measured.items()}
    by_weights: dict[Shape, list[Shape]] = defaultdict(list)
    for shape, winner in winners.items():
        by_weights[shape._replace(m=1)].append(shape)
        yield _TunedRow(policy.variant, shape, winner, measured[shape][winner])

    padded = (
        weights._replace(m=m)
        for weights, shapes in by_weights.items()
        for m in _PADDED_MS
        if min(shapes).m < m < 2 * max(shapes).m
    )
    called = approximation.known_shapes(timings, calls, policy.variant)
    everywhere = dict.fromkeys(config for times in measured.values() for config in times)
    for shape in {*padded, *called} - winners.keys():
        # Most of AITER's kernels do not pad N or K, so one must have run on these, or fit them.
        alike = by_weights.get(shape._replace(m=1), [])
        safe = dict.fromkeys(config for other in alike for config in measured[other])
        known = approximation.configs_by_kernel(
            safe or (c for c in everywhere if _divides_evenly(c, shape)), None
        )
        picks = approximation.snap_to_existing(policy.rank(shape), shape, known)
        nearest = sorted(alike, key=lambda other: max(other.m / shape.m, shape.m / other.m))
        for config in (picks or [winners[other] for other in nearest])[:1]:
            yield _TunedRow(policy.variant, shape, config, None)


def _divides_evenly(config: Config, shape: Shape) -> bool:
    _, tile_n, tile_k = config.tile
    return shape.n % tile_n == 0 and shape.k % (tile_k * config.split_k) == 0


def _usable_timings(
    heuristic: PolicySet, policy: VariantPolicy, timings: FamilyTimings
) -> dict[Shape, ConfigTimes]:
    """Audit problems too: this table is never scored, and without them it would lose winners."""
    failed = timings.failures.filter(pl.col("status") == Status.WRONG.value)
    wrong = {
        parse_config(config).kernel
        for problem, config in failed.select("problem", "config").iter_rows()
        if parse_problem(problem).variant == policy.variant
    }
    limits, kernels = heuristic.limits, set(policy.kernels)

    def is_usable(config: Config) -> bool:
        return (
            config.kernel not in wrong
            and config.split_k <= (limits.max_split_k or config.split_k)
            and (not limits.max_configs or config.kernel in kernels)
        )

    everything = times_by_problem(pl.concat([timings.training, timings.audit]))
    return {
        problem.shape: usable
        for problem, times in everything.items()
        if problem.variant == policy.variant
        if (usable := {config: time for config, time in times.items() if is_usable(config)})
    }


def _csv_text(rows: list[dict[str, object]]) -> str:
    def guarded(cell: object) -> object:
        """A spreadsheet would run text that starts like a formula."""
        return re.sub(r"^(?=[=+\-@])", "'", cell) if isinstance(cell, str) else cell

    text = io.StringIO()
    columns = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: guarded(cell) for name, cell in row.items()} for row in rows)
    return text.getvalue()
