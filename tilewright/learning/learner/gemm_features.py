"""The features of an op with a GEMM's shape: its roofline time, and how it fills the device."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from tilewright.core.dtypes import element_bytes
from tilewright.core.gemm_tiles import has_fused_reduction
from tilewright.core.instances import Config
from tilewright.core.ops.base import ProblemLike, Variant
from tilewright.learning.candidates import CandidateSet, tile_and_split_table
from tilewright.learning.learner.features import Features
from tilewright.learning.timings import Floats, Indices, InstanceBatch

_EXPLAINED_FEATURES = (
    *("roofline_us", "compute_share", "memory_share", "occupancy", "tiles_per_cu"),
    *("workgroups_per_cu", "waves", "tile_m_granularity", "tile_n_granularity", "cu_granularity"),
    *("wave_granularity", "k_steps_per_slice", "useful_work"),
)
_VARIANT_FEATURES = (
    "turned",
    "a_by_row",
    "b_by_row",
    "bias",
    "scaled",
    "peak_flops",
    "output_bytes",
)


@dataclass(frozen=True)
class Roofline:
    """A lower bound on a problem's time. The model predicts times as multiples of it.

    It is fitted to the best rates that the family reached, so it needs no data sheet.
    """

    flops_per_us: Mapping[str, float]  # by dtype
    bytes_per_us: float
    floor_us: float

    @classmethod
    def fit(cls, problems: Sequence[ProblemLike], best_us: Floats) -> Self:
        flops: dict[str, float] = {}
        for problem, time in zip(problems, best_us.tolist(), strict=True):
            dtype = problem.variant.dtype
            flops[dtype] = max(flops.get(dtype, 0.0), _flops(problem) / time)
        moved = np.array([_bytes_moved(problem) for problem in problems])
        return cls(flops, float((moved / best_us).max()), float(best_us.min()))

    def peak_flops(self, dtype: str) -> float:
        """Return a dtype's rate. One that was never timed gets the highest of the others."""
        return self.flops_per_us.get(dtype) or max(self.flops_per_us.values())

    def compute_us(self, problem: ProblemLike) -> float:
        return _flops(problem) / self.peak_flops(problem.variant.dtype)

    def memory_us(self, problem: ProblemLike) -> float:
        return _bytes_moved(problem) / self.bytes_per_us

    def time_us(self, problem: ProblemLike) -> float:
        return self.floor_us + max(self.compute_us(problem), self.memory_us(problem))


def _flops(problem: ProblemLike) -> float:
    return 2.0 * math.prod(problem.shape)


def _bytes_moved(problem: ProblemLike) -> float:
    (m, n, k, batch), variant = problem.shape, problem.variant
    inputs = (m + n) * k * element_bytes(variant.dtype)
    return float(batch * (inputs + m * n * element_bytes(variant.out_dtype)))


@dataclass(frozen=True)
class GemmEncoder:
    """Computes the features of instances on one device."""

    cu_count: int
    roofline: Roofline
    # By kernel, from any variant or from a prior, for a kernel that a variant has not timed.
    occupancies: Mapping[str, int] = field(default_factory=dict)

    def encode(
        self, instances: InstanceBatch, candidates: Mapping[Variant, CandidateSet]
    ) -> "GemmBatch":
        rows = [self._problem_features(problem) for problem in instances.problems]
        problem_features = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
        configs, config_index = _row_major_configs(instances)
        tiles_and_splits = tile_and_split_table(configs)
        occupancy = _occupancies(instances, candidates, self.occupancies)
        return GemmBatch(
            self,
            problem_features,
            instances.problem_index,
            configs,
            tiles_and_splits,
            np.array([c.split_k > 1 and has_fused_reduction(c) for c in configs], float),
            config_index,
            occupancy,
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        return cls(
            document["cu_count"], Roofline(**document["roofline"]), document.get("occupancies", {})
        )

    def _problem_features(self, problem: ProblemLike) -> dict[str, float]:
        m, n, k, batch = problem.shape
        variant, roofline = problem.variant, self.roofline
        a_by_row, b_by_row = variant.layout[0] == "r", variant.layout[1] == "r"
        if is_column_major(variant):
            m, n, a_by_row, b_by_row = n, m, not b_by_row, not a_by_row
        roofline_us = roofline.time_us(problem)
        flags = {
            "turned": is_column_major(variant),
            "a_by_row": a_by_row,
            "b_by_row": b_by_row,
            "bias": variant.bias,
            "scaled": variant.scaling != "none",
            "k_fills_cache_lines": k % 64 == 0,
        }
        return {
            "m": m,
            "n": n,
            "k": k,
            "batch": batch,
            **{name: 1 + flag for name, flag in flags.items()},
            "input_bytes": element_bytes(variant.dtype),
            "output_bytes": element_bytes(variant.out_dtype),
            "peak_flops": roofline.peak_flops(variant.dtype),
            "roofline_us": roofline_us,
            "compute_share": roofline.compute_us(problem) / roofline_us,
            "memory_share": roofline.memory_us(problem) / roofline_us,
            # Alignment limits the width of each operand's vector loads.
            "a_alignment": math.gcd(k if a_by_row else m, 16),
            "b_alignment": math.gcd(n if b_by_row else k, 16),
            "c_alignment": math.gcd(n, 16),
            "k_alignment": math.gcd(k, 256),
        }


@dataclass(frozen=True)
class GemmBatch:
    """Encoded instances, kept by problem and config since all features may not fit in memory."""

    encoder: GemmEncoder
    problem_features: Features
    problem_index: Indices
    configs: Sequence[Config]  # transposed for a column-major problem
    tiles_and_splits: Floats  # a row for each config
    is_fused: Floats  # for each config: 1 if its own launch sums its slices
    config_index: Indices
    occupancy: Floats

    @property
    def base_us(self) -> Floats:
        return self.problem_features["roofline_us"]

    @property
    def kernels(self) -> list[str]:
        return [config.kernel.key for config in self.configs]

    @property
    def coordinates(self) -> Floats:
        sizes = [np.log2(self.problem_features[name]) for name in ("m", "n", "k", "batch")]
        variants = [10 * np.log2(self.problem_features[name]) for name in _VARIANT_FEATURES]
        return np.column_stack([*sizes, *variants])

    def explain(self) -> dict[str, float]:
        features = {name: float(values[0]) for name, values in self.features(slice(1)).items()}
        if features["turned"] > 1:  # undo the transposition of a column-major problem
            m, n = "tile_m_granularity", "tile_n_granularity"
            features[m], features[n] = features[n], features[m]
        return {name: features[name] for name in _EXPLAINED_FEATURES}

    def features(self, rows: slice) -> Features:
        """Compute all the features of these rows."""
        index = self.problem_index[rows]
        problem = {name: values[index] for name, values in self.problem_features.items()}
        m, n, k, batch = (problem[name] for name in ("m", "n", "k", "batch"))
        tile_m, tile_n, tile_k, split = self.tiles_and_splits[self.config_index[rows]].T
        is_fused = self.is_fused[self.config_index[rows]]
        cu_count, occupancy = self.encoder.cu_count, self.occupancy[rows]

        tiles_m, tiles_n, k_steps = np.ceil(m / tile_m), np.ceil(n / tile_n), np.ceil(k / tile_k)
        steps = np.ceil(k_steps / split)
        workgroups = tiles_m * tiles_n * batch * split
        per_cu, waves = workgroups / cu_count, workgroups / (cu_count * occupancy)
        useful = m * n * k * batch / (workgroups * steps * tile_m * tile_n * tile_k)
        cu_granularity = per_cu / np.ceil(per_cu)
        step_bytes = (tile_m + tile_n) * tile_k * problem["input_bytes"]
        rows_in_tile, columns_in_tile = np.minimum(m, tile_m), np.minimum(n, tile_n)
        real_bytes = (rows_in_tile + columns_in_tile) * tile_k * problem["input_bytes"]
        roofline_bytes = self.encoder.roofline.bytes_per_us * problem["roofline_us"]
        busiest_steps = np.ceil(per_cu) * cu_count * steps
        return problem | {
            "tile_m": tile_m,
            "tile_n": tile_n,
            "tile_k": tile_k,
            "split_k": split,
            "occupancy": occupancy,
            "tiles_m": tiles_m,
            "tiles_n": tiles_n,
            "tiles_per_cu": per_cu / split,
            "workgroups_per_cu": per_cu,
            "waves": waves,
            "tile_m_granularity": m / (tiles_m * tile_m),
            "tile_n_granularity": n / (tiles_n * tile_n),
            "k_granularity": k / (steps * split * tile_k),
            "cu_granularity": cu_granularity,
            "wave_granularity": waves / np.ceil(waves),
            "useful_work": useful,
            "k_steps_per_slice": steps,
            "busy_slices": np.ceil(k_steps / steps) / split,
            "even_k": 1.0 + (k % tile_k == 0),
            "split_alignment": np.gcd(split.astype(np.int64), 16).astype(float),
            "rows_in_tile": rows_in_tile,
            "columns_in_tile": columns_in_tile,
            "step_bytes": step_bytes,
            # What one workgroup sums alone in a fused reduction, in tiles of 64 x 64.
            "fused_sums": 1 + is_fused * split * rows_in_tile * columns_in_tile / 4096,
            # The time if each resource were the bottleneck, divided by the roofline time.
            "latency_bound": np.ceil(waves) * steps / problem["roofline_us"],
            "compute_bound": problem["compute_share"] / useful / cu_granularity,
            "traffic_bound": workgroups * steps * step_bytes / roofline_bytes,
            "busiest_cu_bound": busiest_steps * real_bytes / roofline_bytes,
            "workspace_bound": 0.05 + (split > 1) * split * 8 * m * n * batch / roofline_bytes,
        }


def is_column_major(variant: Variant) -> bool:
    """Return whether C is column-major.

    Such a problem is encoded as C^T = B^T A^T, which is the same work, so that layouts share data.
    """
    return variant.layout[2:] == "c"


def _row_major_configs(instances: InstanceBatch) -> tuple[list[Config], Indices]:
    """Return the configs, transposed for column-major problems, and each row's index into them."""
    column_major = np.array([is_column_major(p.variant) for p in instances.problems])
    codes = 2 * instances.config_index + column_major[instances.problem_index]
    used = np.bincount(codes) > 0
    configs = [
        instances.configs[code // 2].transposed() if code % 2 else instances.configs[code // 2]
        for code in np.flatnonzero(used).tolist()
    ]
    return configs, (np.cumsum(used) - 1)[codes]


def _occupancies(
    instances: InstanceBatch,
    candidate_sets: Mapping[Variant, CandidateSet],
    others: Mapping[str, int],
) -> Floats:
    """Return each row's occupancy from the candidates, since a pick has not been built yet."""
    position: dict[Variant, int] = {}
    variants = np.array([position.setdefault(p.variant, len(position)) for p in instances.problems])
    table = np.ones((len(position), len(instances.configs)))
    for variant, index in position.items():
        known = {kernel.config.key: kernel.occupancy for kernel in candidate_sets.get(variant, ())}
        known = {**others, **known}
        table[index] = [known.get(config.kernel.key, 1) for config in instances.configs]
    occupancies: Floats = table[variants[instances.problem_index], instances.config_index]
    return occupancies
