"""The model, which predicts the time of any instance. It is large, so it is used only offline."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tilewright.core.families import ceil_div
from tilewright.core.instances import Config
from tilewright.core.ops.base import BareProblem, ProblemLike, Shape, Variant
from tilewright.learning.candidates import (
    CandidateKernel,
    CandidateSet,
    cap_splits,
    configs_of,
    legal_mask,
    workgroup_limit,
)
from tilewright.learning.learner.ensemble import Ensemble
from tilewright.learning.learner.features import FeatureEncoder, Roofline
from tilewright.learning.learner.nearest_winner import NearestWinner
from tilewright.learning.timings import FamilyTimings, Floats, InstanceBatch, holds_only_winners

_INSTANCES_PER_CHUNK = 2_000_000
_SAMPLE_PROBLEMS = 300
_EXPLAINED_FEATURES = (
    *("roofline_us", "compute_share", "memory_share", "occupancy", "tiles_per_cu"),
    *("workgroups_per_cu", "waves", "tile_m_granularity", "tile_n_granularity", "cu_granularity"),
    *("wave_granularity", "k_steps_per_slice", "useful_work"),
)


@dataclass(frozen=True)
class Model:
    """Predicts the times of one family's instances on one target."""

    encoder: FeatureEncoder
    predictor: Ensemble | NearestWinner  # predicts log(time / roofline time)
    candidates: Mapping[Variant, CandidateSet]
    max_workgroups: int  # the limit for a split config
    problems: Sequence[ProblemLike]  # the training problems
    rows: int  # the number of training rows

    @property
    def winners_only(self) -> bool:
        """Whether only winners were known. Predicted times then only rank the configs."""
        return isinstance(self.predictor, NearestWinner)

    def sample_problems(self, variants: Container[Variant]) -> list[ProblemLike]:
        """Return a few hundred evenly spaced training problems of these variants."""
        problems = [problem for problem in self.problems if problem.variant in variants]
        return problems[:: ceil_div(len(problems), _SAMPLE_PROBLEMS)]

    def predict_us(self, instances: InstanceBatch) -> Floats:
        if not len(instances.problem_index):
            return np.empty(0)
        batch = self.encoder.encode(instances, self.candidates)
        roofline_us = batch.problem_features["roofline_us"][instances.problem_index]
        predicted: Floats = np.exp(self.predictor.predict(batch)) * roofline_us
        return predicted

    def predict_lists(
        self, problems: Sequence[ProblemLike], configs: Sequence[Sequence[Config]]
    ) -> list[Floats]:
        """Return, for each problem, the predicted microseconds of each config in its list."""
        times = self.predict_us(InstanceBatch.of_lists(problems, configs))
        return np.split(times, np.cumsum([len(row) for row in configs], dtype=int))[:-1]

    def predict_table(self, problems: Sequence[ProblemLike], configs: Sequence[Config]) -> Floats:
        """Return problems x configs of microseconds, infinite where the config is not legal."""
        allowed = legal_mask([problem.shape for problem in problems], configs, self.max_workgroups)
        table = np.full(allowed.shape, np.inf)
        table[allowed] = self.predict_us(InstanceBatch(problems, configs, *np.nonzero(allowed)))
        return table

    def rank(
        self, problems: Sequence[ProblemLike], top: int = 1, max_split_k: int | None = None
    ) -> list[list[Config]]:
        """Return, for each problem, the `top` candidate configs with the lowest predicted times."""
        by_variant = defaultdict(list)
        for problem in problems:
            by_variant[problem.variant].append(problem)
        ranked = {}
        for variant, group in by_variant.items():
            candidates = cap_splits(self.candidates[variant], max_split_k)
            configs = configs_of(candidates)
            step = 1 + _INSTANCES_PER_CHUNK // len(configs)
            for chunk in (group[start : start + step] for start in range(0, len(group), step)):
                for problem, times in zip(chunk, self.predict_table(chunk, configs), strict=True):
                    order = np.argsort(times, kind="stable")[:top]
                    best = [configs[index] for index in order if times[index] < np.inf]
                    ranked[problem] = best or [candidates[0].with_split(1)]
        return [ranked[problem] for problem in problems]

    def explain(self, problem: ProblemLike, config: Config) -> Mapping[str, float]:
        """Return the features of an instance that are most useful to a person."""
        batch = self.encoder.encode(InstanceBatch.of_lists([problem], [[config]]), self.candidates)
        features = {name: float(v[0]) for name, v in batch.features(slice(1)).items()}
        if features["turned"] > 1:  # undo the transposition of a column-major problem
            m, n = "tile_m_granularity", "tile_n_granularity"
            features[m], features[n] = features[n], features[m]
        return {name: features[name] for name in _EXPLAINED_FEATURES}

    def to_json(self) -> dict[str, Any]:
        return {
            "encoder": asdict(self.encoder),
            "menus": [
                {
                    "variant": variant.to_json(),
                    "kernels": [kernel.to_json() for kernel in candidates],
                }
                for variant, candidates in self.candidates.items()
            ],
            "most_groups": self.max_workgroups,
            "problems": [[*p.shape, *p.variant.to_json().values()] for p in self.problems],
            "rows": self.rows,
            "winners_only": self.winners_only,
            "predictor": self.predictor.to_json(),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        encoder = document["encoder"]
        kind = NearestWinner if document["winners_only"] else Ensemble
        return cls(
            FeatureEncoder(encoder["cu_count"], Roofline(**encoder["roofline"])),
            kind.from_json(document["predictor"]),
            {
                Variant.from_json(entry["variant"]): tuple(
                    map(CandidateKernel.from_json, entry["kernels"])
                )
                for entry in document["menus"]
            },
            document["most_groups"],
            [BareProblem(Shape(*row[:4]), Variant(*row[4:])) for row in document["problems"]],
            document["rows"],
        )


def fit_model(
    timings: FamilyTimings, candidate_sets: Mapping[Variant, CandidateSet], cu_count: int
) -> Model:
    """Fit a model to the training rows of `timings`."""
    instances = InstanceBatch.of_rows(timings.training)
    time_us = timings.training["time_us"].to_numpy()
    best_us = np.full(len(instances.problems), np.inf)
    np.minimum.at(best_us, instances.problem_index, time_us)
    efficiency = best_us[instances.problem_index] / time_us

    encoder = FeatureEncoder(cu_count, Roofline.fit(instances.problems, best_us))
    batch = encoder.encode(instances, candidate_sets)
    targets = np.log(time_us / batch.problem_features["roofline_us"][instances.problem_index])
    predictor: Ensemble | NearestWinner
    if holds_only_winners(timings.family, timings.training):
        predictor = NearestWinner.fit(batch, targets, efficiency == 1)
    else:
        # Fast configs get more weight, because a pick is made among them.
        sample_weight = 0.02 + efficiency**4
        label = f"Fitting nets to {len(time_us):,} timings of {timings.family}"
        predictor = Ensemble.fit(batch, targets, sample_weight, label)
    won = efficiency == 1
    shapes = [instances.problems[index].shape for index in instances.problem_index[won]]
    winners = [instances.configs[index] for index in instances.config_index[won]]
    limit = workgroup_limit(zip(shapes, winners, strict=True), cu_count)
    return Model(encoder, predictor, candidate_sets, limit, instances.problems, len(time_us))
