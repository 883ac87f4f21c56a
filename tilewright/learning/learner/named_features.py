"""The features of an op with named sizes, which need no knowledge of its kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import MAX_SIZE, ProblemLike, Variant
from tilewright.learning.candidates import CandidateSet
from tilewright.learning.learner.ensemble import AxisEncoder
from tilewright.learning.learner.features import Features
from tilewright.learning.learner.formula_search import FormulaSearch
from tilewright.learning.learner.formulas import Formula, Tiling
from tilewright.learning.timings import Floats, Indices, InstanceBatch, TimingTable

# Options of Triton's compiler, which are never a tile's side or a factor of the grid.
_COMPILER_OPTIONS = frozenset(
    ("num_warps", "num_stages", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
)
_SEARCH_PROBLEMS, _SEARCH_ROWS = 200, 2000  # that the search for formulas looks at
_OCCUPANCIES = (1, 2, 3, 4)  # the nets learn which of these a config has
_VECTOR_WIDTH = 16  # Triton compiles wide loads only for a size that is a multiple of this
_MISALIGNED = 0.03  # small, so that the nets heed it only where it has a clear effect


@dataclass(frozen=True)
class NamedEncoder:
    """Computes the features of instances on one device."""

    cu_count: int
    dims: Sequence[str]
    tags: Sequence[Sequence[str]]  # the name and value of each tag that was seen
    axes: Sequence[str]  # those that may be a tile's side or a count
    base: Sequence[float]  # a power of each size, and a constant: a rough log time
    formulas: Mapping[str, Formula]  # for "programs", and for "flops" and "bytes" if reported
    loops: Sequence[Tiling] = ()

    @classmethod
    def fit(cls, timed: TimingTable, cu_count: int, effort: float, grid: Formula | None) -> Self:
        """Find the kernel's grid and loops. `grid` is that of an earlier model."""
        instances = timed.instances
        variants = sorted({problem.variant for problem in instances.problems})
        dims = list(dict.fromkeys(dim for variant in variants for dim in variant.dims))
        tags = sorted({tag for variant in variants for tag in variant.named_tags})
        names = sorted({name for c in instances.configs for name in c.axes} - _COMPILER_OPTIONS)
        axes = [name for name in names if _axis_values(instances.configs, name).max() > 1]
        logs = np.log(_size_table(instances.problems, dims))
        design = np.column_stack([logs - logs.mean(axis=0), np.ones(len(logs))])
        base = np.linalg.lstsq(design, np.log(timed.best_us), rcond=1e-2)[0]
        base[-1] -= logs.mean(axis=0) @ base[:-1]
        encoder = cls(cu_count, dims, tags, axes, base.tolist(), {})

        formulas, is_exact = {}, False
        for name in ("bytes", "flops", "programs"):
            if (is_reported := timed.observed[name] > 0).any():
                rows = _search_sample(timed.take(is_reported))
                formulas[name], is_exact = encoder._search(rows, effort).match(rows.observed[name])
        rows = _search_sample(timed)
        search = encoder._search(rows, effort)
        index, configs = rows.instances.problem_index, rows.instances.configs
        columns = AxisEncoder.fit(configs, []).columns(configs)[rows.instances.config_index]
        regression = search.regression(index, columns, rows.time_us, rows.efficiency)
        # A reported grid may be only a bound, or the fixed grid of a persistent kernel.
        reported = formulas.get("programs")
        if not (reported and is_exact and reported.dims):
            starts = [f for f in (reported, grid) if f and f.is_over(dims, axes)]
            formulas["programs"] = search.grid(regression, cu_count, starts)
        loops = search.loops(regression, formulas["programs"], cu_count)
        return replace(encoder, formulas=formulas, loops=loops)

    def _search(self, rows: TimingTable, effort: float) -> FormulaSearch:
        sizes, axes = self.encode(rows.instances, {}).columns(slice(None))
        return FormulaSearch(sizes, axes, len(rows), effort)

    def encode(
        self, instances: InstanceBatch, candidates: Mapping[Variant, CandidateSet]
    ) -> "NamedBatch":
        problems = instances.problems
        tags = [[tuple(tag) in p.variant.named_tags for tag in self.tags] for p in problems]
        return NamedBatch(
            self,
            _size_table(problems, self.dims),
            np.array(tags, float),
            instances.problem_index,
            instances.configs,
            {name: _axis_values(instances.configs, name) for name in self.axes},
            instances.config_index,
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        formulas = {name: Formula.from_json(each) for name, each in document["formulas"].items()}
        loops = [*map(Tiling.from_json, document.get("loops", ()))]
        return cls(**{**document, "formulas": formulas, "loops": loops})


def _search_sample(timed: TimingTable) -> TimingTable:
    """Return few enough rows to search on. Problems with several come first, to compare them."""
    rng, index = np.random.default_rng(0), timed.instances.problem_index
    counts = np.bincount(index).clip(max=_SEARCH_ROWS // _SEARCH_PROBLEMS)
    problems = np.argsort(rng.random(len(counts)) - counts)[:_SEARCH_PROBLEMS]
    rows = np.flatnonzero(np.isin(index, problems))
    waits = rng.exponential(size=len(rows)) / (0.02 + timed.efficiency[rows] ** 2)
    return timed.take(np.sort(rows[np.argsort(waits)[:_SEARCH_ROWS]]))


def _size_table(problems: Sequence[ProblemLike], dims: Sequence[str]) -> Floats:
    return np.array(
        [[sizes.get(dim, 1) for dim in dims] for sizes in (p.dims for p in problems)], float
    )


def _axis_values(configs: Sequence[Config], name: str) -> Floats:
    """Return an axis's value in each config, or 1 where that is no positive whole number."""
    values = (config.axes.get(name) for config in configs)
    return np.array([v if type(v) is int and 0 < v <= MAX_SIZE else 1 for v in values], float)


@dataclass(frozen=True)
class NamedBatch:
    """Encoded instances of named problems."""

    encoder: NamedEncoder
    sizes: Floats  # problems x dims
    tags: Floats  # problems x the encoder's tags: 1 where the problem has it
    problem_index: Indices
    configs: Sequence[Config]
    axes: Mapping[str, Floats]
    config_index: Indices

    @property
    def kernels(self) -> list[str]:
        return [config.key for config in self.configs]

    @property
    def base_us(self) -> Floats:
        *powers, constant = self.encoder.base
        base_us: Floats = np.exp(np.log(self.sizes) @ np.array(powers) + constant)
        return base_us

    @property
    def coordinates(self) -> Floats:
        return np.hstack([np.log2(self.sizes), 10 * self.tags])

    def columns(self, rows: slice) -> tuple[Features, Features]:
        """Return the sizes and the axes of these rows."""
        sizes = dict(zip(self.encoder.dims, self.sizes[self.problem_index[rows]].T, strict=True))
        return sizes, {name: values[self.config_index[rows]] for name, values in self.axes.items()}

    def features(self, rows: slice) -> Features:
        index, (sizes, axes) = self.problem_index[rows], self.columns(rows)
        features = {f"tag {i}": 1 + column[index] for i, column in enumerate(self.tags.T)}
        features["base_us"] = self.base_us[index]
        for dim, size in sizes.items():
            features[f"size {dim}"] = size
            is_misaligned = (size > _VECTOR_WIDTH) & (size % _VECTOR_WIDTH > 0)
            features[f"misaligned {dim}"] = 1 + _MISALIGNED * is_misaligned
        for name, formula in self.encoder.formulas.items():
            features[name] = formula.evaluate(sizes, axes, len(index))
        for occupancy in _OCCUPANCIES:
            waves = features["programs"] / (occupancy * self.encoder.cu_count)
            features[f"wave fill {occupancy}"] = waves / np.ceil(waves)
        for tiling in self._tilings:
            features[f"{tiling}"], features[f"fill {tiling}"] = tiling.count_and_fill(sizes, axes)
        return features

    @property
    def _tilings(self) -> list[Tiling]:
        loops = self.encoder.loops
        whole = (loop._replace(slices=None) for loop in loops if loop.slices)
        return [*self.encoder.formulas["programs"].tiled, *loops, *whole]

    def explain(self) -> dict[str, float]:
        features = {name: values.item() for name, values in self.features(slice(1)).items()}
        formulas = self.encoder.formulas.items()
        found = {f"{name}: {each}": features[name] for name, each in formulas if each.dims}
        if self.encoder.formulas["programs"].dims:
            found["cu_granularity"] = features["wave fill 1"]
        found |= {f"steps: {loop}": features[f"{loop}"] for loop in self.encoder.loops}
        return found | {f"fill of {each}": features[f"fill {each}"] for each in self._tilings}
