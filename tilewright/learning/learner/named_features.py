"""The features of an op with named sizes, which need no knowledge of its kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import MAX_SIZE, ProblemLike, Variant
from tilewright.learning.candidates import CandidateSet
from tilewright.learning.learner.features import Features
from tilewright.learning.learner.formulas import Formula, fit_observed
from tilewright.learning.timings import Floats, Indices, InstanceBatch, TimingTable


@dataclass(frozen=True)
class NamedEncoder:
    """Computes the features of instances on one device."""

    cu_count: int
    dims: Sequence[str]
    tags: Sequence[Sequence[str]]  # the name and value of each tag that was seen
    axes: Sequence[str]  # those that may be a tile's side or a count
    base: Sequence[float]
    formulas: Mapping[str, Formula]

    @classmethod
    def fit(cls, timed: TimingTable, cu_count: int) -> Self:
        instances = timed.instances
        variants = sorted({problem.variant for problem in instances.problems})
        dims = list(dict.fromkeys(dim for variant in variants for dim in variant.dims))
        tags = sorted({tag for variant in variants for tag in variant.named_tags})
        names = sorted({name for config in instances.configs for name in config.axes})
        axes = [name for name in names if np.ptp(_axis_values(instances.configs, name)) > 0]
        logs = np.log(_size_table(instances.problems, dims))
        design = np.column_stack([logs - logs.mean(axis=0), np.ones(len(logs))])
        base = np.linalg.lstsq(design, np.log(timed.best_us), rcond=1e-2)[0]
        base[-1] -= logs.mean(axis=0) @ base[:-1]
        encoder = cls(cu_count, dims, tags, axes, base.tolist(), {})
        formulas = {}
        for name in ("programs", "flops", "bytes"):
            if len(rows := np.flatnonzero(timed.observed[name] > 0)[:2000]):
                columns = encoder.encode(instances.take(rows), {}).columns(slice(None))
                formulas[name] = fit_observed(timed.observed[name][rows], *columns)
        return replace(encoder, formulas=formulas)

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
        return cls(**{**document, "formulas": formulas})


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
            for name, axis in axes.items():
                tiles = np.ceil(size / axis)
                features[f"fill {dim} / {name}"] = size / (tiles * axis)
        for name, formula in self.encoder.formulas.items():
            features[name] = formula.evaluate(sizes, axes, len(index))
        return features

    def explain(self) -> dict[str, float]:
        sizes, axes = self.columns(slice(1))
        return {
            f"{name}: {formula}": formula.evaluate(sizes, axes, 1).item()
            for name, formula in self.encoder.formulas.items()
        }
