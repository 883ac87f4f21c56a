"""Spends a budget in rounds of sampling, timing and fitting, with the timings held in memory.

The daily run draws its rounds with the same sampler, and keeps its timings in the warehouse.
"""

import datetime as dt
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.families import Family
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.status import Status
from tilewright.core.targets import Target
from tilewright.learning.model import GUIDE_EFFORT, Model, fit_model
from tilewright.sampling.budget import GUIDED_ROUNDS
from tilewright.sampling.daily.history import TimingHistory, Trial
from tilewright.sampling.daily.op_space import Candidate, OpSearchSpace
from tilewright.sampling.daily.predictor import Predictor
from tilewright.sampling.daily.rounds import SamplingSpec, next_round
from tilewright.sampling.manifest import Round
from tilewright.tuning.predictor import ModelPredictor, as_candidates
from tilewright.tuning.rows import Row, instance_key, row_config, timing_table

Measure = Callable[[Round], Iterable[Row]]


def run_rounds(
    families: Sequence[Family],
    weights: Mapping[Problem, float],
    target: Target,
    budget: int,
    measure: Measure,
    *,
    known: Iterable[Row] = (),
    prior: Mapping[str, Model] | None = None,
    audit: bool = True,
    guided_rounds: int | None = None,
    max_builds: int | None = None,
    seed: int = 0,
    effort: float = GUIDE_EFFORT,
) -> list[Row]:
    """Time up to `budget` instances of these families and problems, and return their rows.

    `known` rows are not timed again, and do not count towards the budget. They, or a family's
    `prior`, guide the first round too. With `audit`, the audit problems are kept for a last round.
    """
    spaces = {}
    for op in dict.fromkeys(family.op for family in families):
        serving = [family for family in families if family.op == op]
        served = {
            problem: weight
            for problem, weight in weights.items()
            if weight > 0 and any(family.has_configs(problem, target) for family in serving)
        }
        if served:
            space = OpSearchSpace.of_families(served, serving, target)
            spaces[op] = replace(space, holds_out=audit)
    if not spaces or budget <= 0:
        return []
    spec = SamplingSpec(
        id="in memory",
        versions={},
        date=dt.date.min,  # so that only the seed decides the sample
        target=target,
        tier=str(budget),
        budget=budget,
        seed=seed,
        guided_rounds=GUIDED_ROUNDS if guided_rounds is None else guided_rounds,
        op_weights=dict.fromkeys(spaces, 1.0),
        op_caps={},
        build_caps={family.name: max_builds for family in families if max_builds},
        is_daily=False,
    )

    def predictor(rows: Sequence[Row], kind: str) -> Predictor:
        return RowPredictor(rows, spaces, target, prior or {}, effort)

    return run_spec(spec, spaces, measure, predictor, known)


def run_spec(
    spec: SamplingSpec,
    spaces: Mapping[str, OpSearchSpace],
    measure: Measure,
    predictor_for: Callable[[Sequence[Row], str], Predictor],
    known: Iterable[Row] = (),
) -> list[Row]:
    """Draw each of a spec's rounds and have it measured. Return the rows that are not `known`.

    `predictor_for` is given the rows so far, and the kind of the next round.
    """
    rows, rounds = list(known), list[Round]()
    known_count = len(rows)
    for kind in spec.round_kinds:
        predictor = predictor_for(rows, kind)
        history = TimingHistory.of([_trial(row) for row in rows])
        rounds.append(round_ := next_round(spec, spaces, rounds, history, predictor))
        if round_.roles:
            rows = [*rows, *measure(round_)]
    return rows[known_count:]


def _trial(row: Row) -> Trial:
    return Trial(*instance_key(row), 0, row["status"] != Status.OK)


class RowPredictor(ModelPredictor):
    """Fits each family's model to its rows, less those of the problems that are held out."""

    def __init__(
        self,
        rows: Sequence[Row],
        spaces: Mapping[str, OpSearchSpace],
        target: Target,
        prior: Mapping[str, Model],
        effort: float,
    ) -> None:
        self._spaces, self._target, self._prior, self._effort = spaces, target, prior, effort
        self._rows: dict[str, list[Row]] = {}
        # This is the warehouse's order, so that the same timings give the same model.
        for row in sorted(rows, key=instance_key):
            problem = parse_problem(row["problem"])
            space = spaces.get(problem.op)
            if space and row_config(row).items and not (space.for_audit and problem.is_audit):
                self._rows.setdefault(row["family"], []).append(row)
        self._models: dict[str, Model | None] = {}

    def _has_times(self, family: str) -> bool:
        return any(row["status"] == Status.OK for row in self._rows.get(family, ()))

    def model(self, family: str) -> Model | None:
        if family not in self._models:
            model = self._prior.get(family)
            if self._has_times(family):
                table = timing_table(self._rows[family])
                table = replace(table, takes_any_split=family in BUILT_IN_FAMILIES)
                model = fit_model(table, self._target.cu_count, prior=model, effort=self._effort)
            self._models[family] = model
        return self._models[family]

    def is_warm(self, op: str) -> bool:
        return any(
            name in self._prior or self._has_times(name) for name in self._spaces[op].families
        )

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        picks = []
        for family in self._spaces[problems[0].op].families if problems else ():
            if model := self.model(family):
                covered = [problem for problem in problems if problem.variant in model.candidates]
                best = (configs[0] for configs in model.rank(covered))
                picks.append((family, dict(zip(covered, best, strict=True))))
        return as_candidates(picks)
