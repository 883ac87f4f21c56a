"""The model, which predicts the time of any instance. It is large, so it is used only offline."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tilewright.core.errors import TilewrightError
from tilewright.core.families import ceil_div
from tilewright.core.instances import Config
from tilewright.core.ops.base import BareProblem, ProblemLike, Shape, Variant
from tilewright.learning.blas import single_blas_thread
from tilewright.learning.candidates import (
    CandidateKernel,
    CandidateSet,
    build_candidate_sets,
    cap_splits,
    configs_of,
    legal_mask,
    workgroup_limit,
)
from tilewright.learning.learner.ensemble import Ensemble
from tilewright.learning.learner.formulas import Formula, Tiling
from tilewright.learning.learner.gemm_features import GemmEncoder, Roofline
from tilewright.learning.learner.named_features import NamedEncoder
from tilewright.learning.learner.nearest_winner import NearestWinner
from tilewright.learning.priors import with_prior_rows
from tilewright.learning.size_limits import excess
from tilewright.learning.timings import Bools, Floats, InstanceBatch, TimingTable

QUICK_EFFORT = 0.03  # for a refit while a user's program waits
GUIDE_EFFORT = 0.3  # for choosing the instances of a guided round

_INSTANCES_PER_CHUNK = 2_000_000
_SAMPLE_PROBLEMS = 300


@dataclass(frozen=True)
class Model:
    """Predicts the times of one family's instances on one target."""

    encoder: GemmEncoder | NamedEncoder
    predictor: Ensemble | NearestWinner  # predicts log(time / base time)
    candidates: Mapping[Variant, CandidateSet]
    max_workgroups: int  # the limit for a split config
    problems: Sequence[ProblemLike]  # the training problems
    rows: int  # the number of training rows
    prior_rows: int = 0  # the number that its priors learned from

    @property
    def cu_count(self) -> int:
        return self.encoder.cu_count

    @property
    def winners_only(self) -> bool:
        """Whether only winners were known. Predicted times then only rank the configs."""
        return isinstance(self.predictor, NearestWinner)

    def sample_problems(self, variants: Container[Variant]) -> list[ProblemLike]:
        """Return a few hundred evenly spaced training problems of these variants."""
        problems = [problem for problem in self.problems if problem.variant in variants]
        return problems[:: ceil_div(len(problems), _SAMPLE_PROBLEMS)]

    def predict_with_spread(self, instances: InstanceBatch) -> tuple[Floats, Floats]:
        """Return the microseconds, and how much the nets disagree on each config's log time.

        Disagreement on the level of a whole problem is left out, since it changes no pick.
        """
        if not len(instances):
            return np.empty(0), np.empty(0)
        batch, index = self.encoder.encode(instances, self.candidates), instances.problem_index
        logs = self.predictor.predict(batch)
        mean = logs.mean(axis=0)
        counts = np.bincount(index)[index]
        offsets = [row - np.bincount(index, row)[index] / counts for row in logs - mean]
        return np.exp(mean) * batch.base_us[index], np.sqrt(np.square(offsets).mean(axis=0))

    def predict_us(self, instances: InstanceBatch) -> Floats:
        return self.predict_with_spread(instances)[0]

    def predict_lists(
        self, problems: Sequence[ProblemLike], configs: Sequence[Sequence[Config]]
    ) -> list[Floats]:
        """Return, for each problem, the predicted microseconds of each config in its list."""
        times = self.predict_us(InstanceBatch.of_lists(problems, configs))
        return np.split(times, np.cumsum([len(row) for row in configs], dtype=int))[:-1]

    def allowed(self, problems: Sequence[ProblemLike], configs: Sequence[Config]) -> Bools:
        """Return a problems x configs mask of the configs that keep the split and size limits."""
        if isinstance(self.encoder, GemmEncoder):
            return legal_mask([problem.shape for problem in problems], configs, self.max_workgroups)
        return self._excess(problems, configs) <= 1

    def _excess(self, problems: Sequence[ProblemLike], configs: Sequence[Config]) -> Floats:
        """Return problems x configs of the ratios by which size limits are broken."""
        ratios = np.ones((len(problems), len(configs)))
        for variant, candidates in self.candidates.items():
            limits = {kernel.config.key: kernel.limits for kernel in candidates if kernel.limits}
            if limits and (rows := [i for i, p in enumerate(problems) if p.variant == variant]):
                sizes = np.array([problems[row].sizes for row in rows], np.int64)
                for column, config in enumerate(configs):
                    ratios[rows, column] = excess(sizes, limits.get(config.key, ()))
        return ratios

    def predict_table(self, problems: Sequence[ProblemLike], configs: Sequence[Config]) -> Floats:
        """Return problems x configs of microseconds, infinite where the config is not allowed."""
        allowed = self.allowed(problems, configs)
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
                    ranked[problem] = best or self._last_resort(problem, candidates)[:top]
        return [ranked[problem] for problem in problems]

    def _last_resort(self, problem: ProblemLike, candidates: CandidateSet) -> list[Config]:
        """Return the unsplit configs that are nearest to their size limits, fastest first."""
        configs = [kernel.with_split(1) for kernel in candidates]
        [ratios], [times] = (
            self._excess([problem], configs),
            self.predict_lists([problem], [configs]),
        )
        return [configs[i] for i in np.argsort(times, kind="stable") if ratios[i] == ratios.min()]

    def explain(self, problem: ProblemLike, config: Config) -> Mapping[str, float]:
        """Return the features of an instance that are most useful to a person."""
        instance = InstanceBatch.of_lists([problem], [[config]])
        return self.encoder.encode(instance, self.candidates).explain()

    def grid(self, variant: Variant) -> Formula | None:
        """Return the formula that was found for a named variant's number of programs."""
        formulas = {} if isinstance(self.encoder, GemmEncoder) else self.encoder.formulas
        return formulas.get("programs")

    def loops(self, variant: Variant) -> Sequence[Tiling]:
        """Return the loops that were found in a named variant's programs, most costly first."""
        return () if isinstance(self.encoder, GemmEncoder) else self.encoder.loops

    def to_json(self) -> dict[str, Any]:
        variants = sorted({problem.variant for problem in self.problems})
        return {
            "encoder": self.encoder.to_json(),
            "menus": [
                {
                    "variant": variant.to_json(),
                    "kernels": [kernel.to_json() for kernel in candidates],
                }
                for variant, candidates in self.candidates.items()
            ],
            "most_groups": self.max_workgroups,
            "variants": [variant.to_json() for variant in variants],
            "problems": [[*p.sizes, variants.index(p.variant)] for p in self.problems],
            "rows": self.rows,
            "prior_rows": self.prior_rows,
            "winners_only": self.winners_only,
            "predictor": self.predictor.to_json(),
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        encoder = document["encoder"]
        kind = NearestWinner if document["winners_only"] else Ensemble
        return cls(
            (GemmEncoder if "roofline" in encoder else NamedEncoder).from_json(encoder),
            kind.from_json(document["predictor"]),
            {
                Variant.from_json(entry["variant"]): tuple(
                    map(CandidateKernel.from_json, entry["kernels"])
                )
                for entry in document["menus"]
            },
            document["most_groups"],
            _parse_problems(document),
            document["rows"],
            document.get("prior_rows", 0),
        )


def _parse_problems(document: Mapping[str, Any]) -> list[ProblemLike]:
    rows = document["problems"]
    if "variants" not in document:  # version 2 has the fields of the variant in each row
        return [BareProblem(Shape(*row[:4]), Variant(*row[4:])) for row in rows]
    variants = [*map(Variant.from_json, document["variants"])]
    return [
        BareProblem(Shape(*sizes) if variants[index].has_shape else tuple(sizes), variants[index])
        for *sizes, index in rows
    ]


def fit_model(
    table: TimingTable, cu_count: int, *, prior: Model | None = None, effort: float = 1.0
) -> Model:
    """Fit a model to the timings. An `effort` below 1 trains fewer nets, for fewer steps.

    `prior` is a model of the same op from another kernel version, compiler or GPU.
    """
    candidates, timed = build_candidate_sets(table), table.take(table.is_timed)
    if not len(timed):
        if prior:
            return replace(prior, candidates={}, rows=0, prior_rows=prior.rows + prior.prior_rows)
        raise TilewrightError(
            "No config was timed successfully, so there is nothing to learn from."
        )
    instances, won = timed.instances, timed.efficiency == 1
    variant = instances.problems[0].variant
    rows, weights = with_prior_rows(timed, prior, effort)
    encoder: GemmEncoder | NamedEncoder
    predictor: Ensemble | NearestWinner
    with single_blas_thread():
        if variant.has_shape:
            sets = [*(prior.candidates.values() if prior else ()), *candidates.values()]
            occupancies = {kernel.config.key: kernel.occupancy for each in sets for kernel in each}
            roofline = Roofline.fit(rows.instances.problems, rows.best_us)
            encoder = GemmEncoder(cu_count, roofline, occupancies)
            shapes = [instances.problems[index].shape for index in instances.problem_index[won]]
            winners = [instances.configs[index] for index in instances.config_index[won]]
            limit = workgroup_limit(zip(shapes, winners, strict=True), cu_count)
        else:
            encoder = NamedEncoder.fit(
                rows, cu_count, effort, prior.grid(variant) if prior else None
            )
            limit = workgroup_limit([], cu_count)
        batch = encoder.encode(rows.instances, candidates)
        targets = np.log(rows.time_us / batch.base_us[rows.instances.problem_index])
        if table.winners_only:
            predictor = NearestWinner.fit(batch, targets, won)
        else:
            predictor = Ensemble.fit(batch, targets, rows.efficiency, weights, len(timed), effort)
    prior_rows = prior.rows + prior.prior_rows if prior and len(rows) > len(timed) else 0
    return Model(encoder, predictor, candidates, limit, instances.problems, len(timed), prior_rows)
