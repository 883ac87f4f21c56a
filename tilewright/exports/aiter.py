"""Exports AITER's tuned CSV: the measured winners, and the policy's picks for every other M."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import polars as pl

from tilewright.core.families import MAX_WORKGROUPS_PER_CU, tile_count
from tilewright.core.instances import Config, parse_config
from tilewright.core.log import log, pluralise
from tilewright.core.ops.base import Shape, Variant
from tilewright.core.ops.gemm import Gemm, GemmPreshuffle
from tilewright.core.targets import Target
from tilewright.exports import ExportedFamily, ExportOptions, FamilyData, Rendered, aiter_tables
from tilewright.exports.aiter_tables import TABLE_KINDS, Cells, find_row, time_of
from tilewright.exports.approximation import (
    AITER_FOLDER,
    configs_by_kernel,
    known_shapes,
    log_distance,
    snap_to_existing,
    stamp_text,
    wrong_kernels,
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

# These get a row only where it changes AITER's pick. Its second try rounds M up to 16.
_SMALL_MS = (*range(16, 257, 16), *range(1, 16))
# A kernel of these libraries may refuse any size that it has not run, whatever its tile.
_SIZE_SPECIFIC_LIBRARIES = ("hipblaslt", "rocblas", "skinny")
_ANY_SIZE_LIBRARIES = ("torch", "triton")
_UNSTATED_TILE_K = 128  # assembly kernels are named without one
_NEIGHBOURS = 8  # timed shapes whose kernels are tried first, if the policy's cannot run
_KERNEL_COLUMNS = ("libtype", "kernelId", "solidx", "splitK", "kernelName")
_NO_SCORE = (
    "A table's own efficiency cannot be measured, as it holds the winners that would score it"
)
_INSTALL_NOTES = (
    "AITER compiles its CK kernels from this table, so run once with AITER_REBUILD=1. Without "
    "that, a new split runs on the old kernel, or a block-scaled call fails",
    "The variable replaces AITER's own tables, those of model_configs too, so merge them into "
    "this one with --merge",
    "Do not join tables with ':'. If two hold one shape, AITER rewrites them and then fails",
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


def render_families(
    families: Sequence[ExportedFamily], options: ExportOptions
) -> Iterator[Rendered]:
    """Yield a CSV for each of AITER's tables. The bf16 table can hold two policy sets."""
    by_file: dict[tuple[str, str], list[_KernelChooser]] = defaultdict(list)
    for policy_set, inputs, data in families:
        for variant, policy in policy_set.policies.items():
            stored, family = inputs[variant.name], _file_family(variant, policy.kernels[0])
            is_renamed = not f"aiter_{family}".startswith(policy_set.family)
            stem = f"{identifier(policy_set.family)}_" * is_renamed + f"{family}_tuned_gemm"
            shapes = [*map(Shape._make, stored["shapes"]), *options.shapes.get(variant, ())]
            if measured := _usable_timings(policy_set, policy, stored, data):
                by_file[stem, family].append(_KernelChooser(policy_set, policy, measured, shapes))
    return (_render_table(*names, choosers, options.merge) for names, choosers in by_file.items())


def _render_table(
    stem: str, family: str, choosers: Sequence["_KernelChooser"], merge: Sequence[Path]
) -> Rendered:
    """Return one CSV, and a stamp file, since AITER reads no comments."""
    if not (kind := TABLE_KINDS.get(family)):
        return Rendered(
            {}, [f"{stem}.csv: left out, as AITER has no table with these columns."], []
        )
    merged = aiter_tables.tables_to_merge(merge, family)
    if merge and not merged:
        log.warning(f"--merge names no table like {kind.stem}.csv.")
    table = _Table(choosers, merged, pads_m="batched" not in family)
    summary, policies = table.summary(), [(c.policy_set, c.policy) for c in choosers]
    kernels = (f"{row['kernelName']} with splitK {row['splitK']}" for row in table.chosen_rows)
    files = {
        f"{stem}.csv": aiter_tables.csv_text(table.rows()),
        f"{stem}.stamp.txt": stamp_text(policies, [summary, *_INSTALL_NOTES], kernels),
    }
    steps = _install_steps(stem, kind.variable, is_merged=bool(merged))
    return Rendered(files, [f"{stem}.csv: {summary}."], steps)


def _install_steps(stem: str, variable: str, is_merged: bool) -> list[str]:
    unmerged = [
        "# This table hides all of AITER's own. To keep their rows, export again with:",
        f"#   --merge {AITER_FOLDER}/configs",
    ]
    return [
        *([] if is_merged else unmerged),
        f"export {variable}=\"$out/{stem}.csv\"  # alone: do not join tables with ':'",
        "export AITER_REBUILD=1  # for the next run only: kernels are compiled from the table",
    ]


@dataclass
class _KernelChooser:
    """Picks, for any shape of one variant, a timed kernel that is known to be able to run it."""

    policy_set: PolicySet
    policy: VariantPolicy
    measured: Mapping[Shape, ConfigTimes]
    shapes: Sequence[Shape]  # that must get a row, and whose N and K get one for every M
    winners: dict[Shape, Config] = field(init=False)

    def __post_init__(self) -> None:
        self.winners = {s: min(times, key=times.__getitem__) for s, times in self.measured.items()}
        self._configs = list(dict.fromkeys(c for times in self.measured.values() for c in times))
        # For each N and K, the configs that ran with them, and the largest M that each can serve.
        self._max_m: dict[Shape, dict[Config, int]] = defaultdict(dict)
        for shape, times in sorted(self.measured.items()):
            padded_m = aiter_tables.lookup_ms(shape.m, n=1)[-1]
            self._max_m[shape._replace(m=1)] |= dict.fromkeys(times, padded_m)

    def row(self, shape: Shape) -> Cells | None:
        """Return the measured winner's row, or else the policy's, or None if no kernel is safe."""
        if not (config := self.winners.get(shape) or self._pick(shape)):
            return None
        row = _TunedRow(
            self.policy.variant, shape, config, self.measured.get(shape, {}).get(config)
        )
        cells = _key_cells(row, self.policy_set.target) | _kernel_cells(row)
        return {name: "" if cell is None else str(cell) for name, cell in cells.items()}

    def key(self, shape: Shape) -> Cells:
        """Return the cells by which AITER looks the shape up."""
        row = _TunedRow(self.policy.variant, shape, self._configs[0], None)
        return {name: str(cell) for name, cell in _key_cells(row, self.policy_set.target).items()}

    def _pick(self, shape: Shape) -> Config | None:
        ranking = self.policy.contenders(shape)
        kernels = {config.kernel for config in ranking}
        safe = (c for c in self._configs if c.kernel in kernels and self._can_run(c, shape))
        for config in snap_to_existing(ranking, shape, configs_by_kernel(safe, None)):
            return config
        nearest = sorted(self.measured, key=lambda other: log_distance(shape, other))
        timed = [
            config
            for other in nearest[:_NEIGHBOURS]
            for config in sorted(self.measured[other], key=self.measured[other].__getitem__)
        ] + self._configs
        # A kernel whose name holds its split may not exist without one.
        unsplit = (c.with_split(1) for c in timed if "{split_k}" not in str(c.axes["kernel_name"]))
        return next((c for c in chain(timed, unsplit) if self._can_run(c, shape)), None)

    def _can_run(self, config: Config, shape: Shape) -> bool:
        """Return whether the config has run with this N and K, or has a tile that divides them.

        Most of AITER's kernels pad M, but not N or K.
        """
        max_m = self._max_m.get(shape._replace(m=1), {}).get(config, 0)
        library = config.axes.get("libtype")
        if shape.m <= max_m or library in _ANY_SIZE_LIBRARIES:
            return True
        if library in _SIZE_SPECIFIC_LIBRARIES or "tile_n" not in config.axes:
            return False
        workgroups = tile_count(shape, config) * config.split_k
        if (
            config.split_k > 1
            and workgroups > MAX_WORKGROUPS_PER_CU * self.policy_set.target.cu_count
        ):
            return False
        slice_k = int(config.axes.get("tile_k") or _UNSTATED_TILE_K) * config.split_k
        return max_m > 0 or (shape.n % config.tile[1] == 0 and shape.k % slice_k == 0)


class _Table:
    """One tuned CSV: the measured winners, the user's merged rows, and then the policy's picks.

    AITER refuses a repeated key. Of two rows with one key, the faster stays, and the user's on a
    tie. A pick that was not timed never takes an M away from one of the user's rows.
    """

    def __init__(
        self, choosers: Sequence[_KernelChooser], merged: Sequence[Path], pads_m: bool
    ) -> None:
        winners = [row for c in choosers for shape in c.winners if (row := c.row(shape))]
        self._columns = list(dict.fromkeys(name for row in winners for name in row))
        self._key_columns = list(choosers[0].key(Shape(1, 1, 1)))
        self._merged_files, self._pads_m = len(merged), pads_m
        self._rows: dict[tuple[str, ...], dict[int, Cells]] = defaultdict(dict)
        self.chosen_rows: list[Cells] = []  # all but the user's
        self._gaps: set[Shape] = set()
        target = choosers[0].policy_set.target
        for path in merged:
            for row in aiter_tables.read_rows(path, self._key_columns, self._columns, target):
                self._add_if_faster(row)
        self._user_rows = {group: dict(rows) for group, rows in self._rows.items()}
        self.chosen_rows += filter(self._add_if_faster, winners)
        self._winner_count = len(self.chosen_rows)
        for chooser in choosers:
            known_ms = defaultdict(set)
            for shape in chooser.shapes:
                known_ms[shape._replace(m=1)].add(shape.m)
            for shape in sorted(known_ms):
                self._add_picks(chooser, shape, known_ms[shape])

    def rows(self) -> list[Cells]:
        def order(group: tuple[str, ...]) -> list[tuple[int, str]]:
            return [(len(cell), cell) for cell in group]  # numbers by value

        empty = dict.fromkeys(self._columns, "")
        groups = (self._rows[group] for group in sorted(self._rows, key=order))
        return [empty | rows[m] for rows in groups for m in sorted(rows)]

    def summary(self) -> str:
        picks = len(self.chosen_rows) - self._winner_count
        others = sum(map(len, self._rows.values())) - len(self.chosen_rows)
        sentences = [
            f"{self._winner_count:,} rows are measured winners, and {picks:,} are picks that were "
            "not timed, with no us"
        ]
        if self._merged_files:
            sentences.append(
                f"{others:,} more are from {pluralise(self._merged_files, 'merged table')}"
            )
        if self._gaps:
            _, n, k, _ = min(self._gaps)
            sentences.append(
                f"No timed kernel is known to run some M of {len(self._gaps):,} pairs of N and K, "
                f"such as {n} and {k}, so AITER's default serves those"
            )
        return ". ".join([*sentences, _NO_SCORE])

    def _group(self, row: Cells) -> tuple[str, ...]:
        return tuple(row[name] for name in self._key_columns if name != "M")

    def _add_if_faster(self, row: Cells) -> bool:
        rows, m = self._rows[self._group(row)], int(row["M"])
        if is_faster := m not in rows or time_of(row) < time_of(rows[m]):
            rows[m] = row
        return is_faster

    def _add_picks(self, chooser: _KernelChooser, n_and_k: Shape, known_ms: Iterable[int]) -> None:
        """Add rows for the known values of M, and so that AITER finds a row for any other."""
        group, n = self._group(chooser.key(n_and_k)), n_and_k.n
        rows, user_rows = self._rows[group], self._user_rows.get(group, {})
        required = {*known_ms, *(aiter_tables.covering_ms(n) if self._pads_m else ())}
        for m in (*sorted(required, reverse=True), *(_SMALL_MS if self._pads_m else ())):
            if m in rows:
                continue
            current = find_row(rows, m, n)
            if self._pads_m and (user_row := find_row(user_rows, m, n)):
                # An added row for 16 comes before the user's for 8, so repeat theirs.
                if current and time_of(current) == math.inf and not _same_kernel(current, user_row):
                    rows[m] = user_row | {"M": str(m)} | dict.fromkeys(("us", "tflops", "bw"), "")
            elif not (row := chooser.row(n_and_k._replace(m=m))):
                self._gaps |= set() if current and self._pads_m else {n_and_k}
            elif m in required or not (current and _same_kernel(current, row)):
                rows[m] = row
                self.chosen_rows.append(row)


def _same_kernel(first: Cells, second: Cells) -> bool:
    return all(first.get(name, "") == second.get(name, "") for name in _KERNEL_COLUMNS)


def _usable_timings(
    policy_set: PolicySet, policy: VariantPolicy, inputs: _Inputs, data: FamilyData
) -> dict[Shape, ConfigTimes]:
    """Return the timings of the configs that are within the caps and have given no wrong result."""
    wrong = wrong_kernels(data, policy.variant)
    caps, kernels = policy_set.limits, set(policy.kernels)
    usable = {
        index: config
        for index, config in enumerate(map(parse_config, inputs["configs"]))
        if config.kernel not in wrong
        and within_split_cap(config, caps.max_split_k)
        and (not caps.max_configs or config.kernel in kernels)
    }
    return {
        Shape(*sizes): kept
        for sizes, indices, times in inputs["times"]
        if (kept := {usable[i]: t for i, t in zip(indices, times, strict=True) if i in usable})
    }


def _file_family(variant: Variant, kernel: Config) -> str:
    """Return AITER's name for the file, such as `a8w8_blockscale`."""
    types = "bf16" if variant.scaling in ("none", "tensor") else "a8w8"
    parts = {
        "a4w4" if variant.dtype == "fp4" else types: True,
        "blockscale": variant.scaling == "block",
        "bpreshuffle": variant.op == GemmPreshuffle.op and types != "bf16",  # there, it is a column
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
    by_index, name = "solidx" in axes, str(axes["kernel_name"]).replace("{split_k}", str(split_k))
    problem = Gemm(*shape[:3], variant.dtype, batch=shape.batch, out_dtype=variant.out_dtype)
    written = {"log2": split_k.bit_length() - 1, "count": split_k}.get(str(axes["split_as"]), 0)
    return {
        # Files from before that column held only CK's kernels. The a4w4 files never had it.
        **({} if variant.dtype == "fp4" else {"libtype": axes.get("libtype", "ck")}),
        **({"solidx": axes["solidx"]} if by_index else {"kernelId": axes["kernel_id"]}),
        "splitK": written,
        "us": time_us,
        "kernelName": re.sub(r"^(?=[=+\-@])", "'", name),  # or a spreadsheet would run it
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
