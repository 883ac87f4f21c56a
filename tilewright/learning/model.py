"""The model: it predicts any instance's time. Large, and used offline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any, Self

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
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
from tilewright.learning.timings import (
    BareProblem,
    FamilyTimings,
    Floats,
    InstanceBatch,
    ProblemLike,
    holds_only_winners,
)

_INSTANCES_PER_CHUNK = 2_000_000
_EXPLAINED_FEATURES = (
    *("roofline_us", "compute_share", "memory_share", "occupancy", "tiles_per_cu"),
    *("workgroups_per_cu", "waves", "tile_m_granularity", "tile_n_granularity", "cu_granularity"),
    *("wave_granularity", "k_steps_per_slice", "useful_work"),
)


@dataclass(frozen=True)
class Model:
    encoder: FeatureEncoder
    predictor: Ensemble | NearestWinner  # of log(time / roofline time)
    candidates: Mapping[Variant, CandidateSet]
    max_workgroups: int  # that a split may make
    problems: Sequence[ProblemLike]  # that it was trained on
    rows: int

    @property
    def winners_only(self) -> bool:
        """If so, predicted times order the configs and mean nothing more."""
        return isinstance(self.predictor, NearestWinner)

    def predict_us(self, pairs: InstanceBatch) -> Floats:
        if not len(pairs.problem_index):
            return np.empty(0)
        described = self.encoder.describe(pairs, self.candidates)
        roofline_us = described.of_problem["roofline_us"][pairs.problem_index]
        predicted: Floats = np.exp(self.predictor.predict(described)) * roofline_us
        return predicted

    def predict_lists(
        self, problems: Sequence[ProblemLike], configs: Sequence[Sequence[Config]]
    ) -> list[Floats]:
        """For each problem, the predicted microseconds of each config in its list."""
        times = self.predict_us(InstanceBatch.of_lists(problems, configs))
        return np.split(times, np.cumsum([len(each) for each in configs], dtype=int))[:-1]

    def predict_table(self, problems: Sequence[ProblemLike], configs: Sequence[Config]) -> Floats:
        """Microseconds, problems x configs. Infinite where the config may not be picked."""
        allowed = legal_mask([problem.shape for problem in problems], configs, self.max_workgroups)
        table = np.full(allowed.shape, np.inf)
        table[allowed] = self.predict_us(InstanceBatch(problems, configs, *np.nonzero(allowed)))
        return table

    def rank(
        self, problems: Sequence[ProblemLike], top: int = 1, max_split_k: int | None = None
    ) -> list[list[Config]]:
        """For each problem, the configs on its variant's menu that are predicted fastest."""
        by_variant = defaultdict(list)
        for problem in problems:
            by_variant[problem.variant].append(problem)
        ranked = {}
        for variant, ours in by_variant.items():
            menu = cap_splits(self.candidates[variant], max_split_k)
            configs = configs_of(menu)
            step = 1 + _INSTANCES_PER_CHUNK // len(configs)
            for part in (ours[start : start + step] for start in range(0, len(ours), step)):
                for problem, times in zip(part, self.predict_table(part, configs), strict=True):
                    order = np.argsort(times, kind="stable")[:top]
                    best = [configs[index] for index in order if times[index] < np.inf]
                    ranked[problem] = best or [menu[0].with_split(1)]
        return [ranked[problem] for problem in problems]

    def explain(self, problem: ProblemLike, config: Config) -> Mapping[str, float]:
        """The features that say most about an instance."""
        described = self.encoder.describe(
            InstanceBatch.of_lists([problem], [[config]]), self.candidates
        )
        features = {name: float(v[0]) for name, v in described.features(slice(1)).items()}
        if features["turned"] > 1:  # back to m and n as the user states them
            m, n = "tile_m_granularity", "tile_n_granularity"
            features[m], features[n] = features[n], features[m]
        return {name: features[name] for name in _EXPLAINED_FEATURES}

    def to_json(self) -> dict[str, Any]:
        return {
            "encoder": asdict(self.encoder),
            "menus": [
                {"variant": asdict(variant), "kernels": [kernel.to_json() for kernel in menu]}
                for variant, menu in self.candidates.items()
            ],
            "most_groups": self.max_workgroups,
            "problems": [[*p.shape, *astuple(p.variant)] for p in self.problems],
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
                Variant(**entry["variant"]): tuple(map(CandidateKernel.from_json, entry["kernels"]))
                for entry in document["menus"]
            },
            document["most_groups"],
            [BareProblem(Shape(*row[:4]), Variant(*row[4:])) for row in document["problems"]],
            document["rows"],
        )


def fit_model(
    timings: FamilyTimings, menus: Mapping[Variant, CandidateSet], cu_count: int
) -> Model:
    pairs = InstanceBatch.of_rows(timings.training)
    time_us = timings.training["time_us"].to_numpy()
    best_us = np.full(len(pairs.problems), np.inf)
    np.minimum.at(best_us, pairs.problem_index, time_us)
    efficiency = best_us[pairs.problem_index] / time_us

    encoder = FeatureEncoder(cu_count, Roofline.fit(pairs.problems, best_us))
    described = encoder.describe(pairs, menus)
    targets = np.log(time_us / described.of_problem["roofline_us"][pairs.problem_index])
    predictor: Ensemble | NearestWinner
    if holds_only_winners(timings.family, timings.training):
        predictor = NearestWinner.fit(described, targets, efficiency == 1)
    else:
        # A pick is made among the fast configs, so those must be told apart best.
        care = 0.02 + efficiency**4
        label = f"Fitting nets to {len(time_us):,} timings of {timings.family}"
        predictor = Ensemble.fit(described, targets, care, label)
    winners = [
        (pairs.problems[pairs.problem_index[row]].shape, pairs.configs[pairs.config_index[row]])
        for row in np.flatnonzero(efficiency == 1)
    ]
    most_groups = workgroup_limit(winners, cu_count)
    return Model(encoder, predictor, menus, most_groups, pairs.problems, len(time_us))
