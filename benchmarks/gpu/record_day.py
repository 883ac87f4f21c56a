"""Records a default day with only the runner and NumPy: every round of `run --tier daily`.

python -m benchmarks.gpu.record_day examples/h100-daily.jsonl.gz
"""

import argparse
import datetime as dt
import gzip
import json
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.gpu.runs import local_target, run
from tilewright.core.built_in_families import default_build_caps, families_for
from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem
from tilewright.core.targets import usable_cores
from tilewright.learning.baselines.rules import rule_picks
from tilewright.learning.distill.distiller import distill
from tilewright.learning.model import GUIDE_EFFORT, Model
from tilewright.sampling.budget import DEFAULT_OP_WEIGHTS, default_guided_rounds, parse_tier
from tilewright.sampling.daily.op_space import Candidate
from tilewright.sampling.daily.rounds import SamplingSpec
from tilewright.sampling.manifest import Round
from tilewright.suites import SUITES, SuiteSource
from tilewright.tuning.predictor import as_candidates
from tilewright.tuning.rounds import RowPredictor, run_spec
from tilewright.tuning.rows import Row, row_config
from tilewright.workflows.daily.search_space import ProblemFilter, build_search_space


def _picks(
    model: Model, winners: Mapping[Problem, Config], problems: Sequence[Problem]
) -> list[dict[Problem, Config]]:
    """Return the policy's picks for problems of one variant, then the model's and each rule's."""
    policy = distill(model, problems[0].variant)
    return [
        {problem: policy.pick(problem.sizes) for problem in problems},
        {problem: best for problem, [best] in zip(problems, model.rank(problems), strict=True)},
        *rule_picks(model, winners, problems, None).values(),
    ]


class _DayPredictor(RowPredictor):
    """Has the audit time all that `train` will score, as the warehouse's predictor does."""

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        jobs = []
        with ProcessPoolExecutor(usable_cores()) as pool:
            for family in self._spaces[problems[0].op].families if problems else ():
                if model := self.model(family):
                    timed = [row for row in self._rows[family] if row["status"] == "ok"]
                    timed.sort(key=lambda row: -row["time_us"])
                    winners = {parse_problem(row["problem"]): row_config(row) for row in timed}
                    for variant in model.candidates:
                        if group := [problem for problem in problems if problem.variant == variant]:
                            jobs.append((family, pool.submit(_picks, model, winners, group)))
        return as_candidates([(family, picks) for family, job in jobs for picks in job.result()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="where to write the results, gzipped")
    parser.add_argument("--tier", type=parse_tier, default="daily")
    arguments, target, began = parser.parse_args(), local_target(), time.perf_counter()
    tier, ops = arguments.tier, tuple(DEFAULT_OP_WEIGHTS)
    search_space = build_search_space(
        ProblemFilter(
            target=target,
            suites=tuple(map(SuiteSource, SUITES)),
            suites_are_named=False,
            ops=ops,
            named_families=(),
            families=tuple(families_for(target)),
            max_us=tier.max_us(target),
            max_us_is_explicit=False,
            max_instances=tier.budget,
        )
    )
    spec = SamplingSpec(
        id="recorded",
        versions={},
        date=dt.date.today(),
        target=target,
        tier=tier.name,
        budget=tier.budget,
        seed=0,
        guided_rounds=default_guided_rounds(tier.budget, ops),
        op_weights=DEFAULT_OP_WEIGHTS,
        op_caps={},
        build_caps=default_build_caps(target, tier.budget),
    )
    arguments.output.unlink(missing_ok=True)

    def measure(round_: Round) -> list[Row]:
        timed = run(target, round_.instances, notes=search_space.notes)
        with gzip.open(arguments.output, "at") as file:
            file.writelines(json.dumps(row) + "\n" for row in timed.rows.values())
        print(f"After {time.perf_counter() - began:.0f} s, {round_.kind}: {timed}", flush=True)
        return list(timed.rows.values())

    def predictor(rows: Sequence[Row], kind: str) -> _DayPredictor:
        effort = GUIDE_EFFORT if kind == "guided" else 1.0
        return _DayPredictor(rows, search_space.spaces, target, {}, effort)

    run_spec(spec, search_space.spaces, measure, predictor)


if __name__ == "__main__":
    main()
