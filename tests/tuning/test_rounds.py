import math
import subprocess
import sys
from collections import Counter

import pytest

from tilewright.core.families import Family, parse_axes
from tilewright.core.instances import Config
from tilewright.core.ops import parse_problem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.learning.model import QUICK_EFFORT, fit_model
from tilewright.suites.ranges import draw_problems
from tilewright.tuning.rounds import run_rounds
from tilewright.tuning.rows import timing_table

H100, DIMS = BUILT_IN_TARGETS["h100"], ("rows", "cols")
AXES = parse_axes({"BLOCK": [2**n for n in range(4, 14)], "warps": [1, 2, 4, 8]}, dims=DIMS)
DEFAULT = Config.of({"BLOCK": 48, "warps": 4})
PROBLEMS = draw_problems("norm", {"rows": (1, 4096), "cols": (16, 8192)}, count=60)


def slowdown(problem, config):
    return 1 + abs(math.log2(config.axes["BLOCK"] / problem.dims["cols"])) / 4


def tune(budget, problems=PROBLEMS, baselines=(), **options):
    rounds = []

    def measure(round_):
        rounds.append(round_)
        for instance in round_.instances:
            fits = instance.config.axes["warps"] < 8
            time_us = 10 * slowdown(instance.problem, instance.config) if fits else None
            yield instance.to_json() | {
                "status": "ok" if fits else "unsupported",
                "time_us": time_us,
            }

    family = Family("mine", "norm", (), AXES, dims=DIMS, baselines=lambda *_: baselines)
    options = {"effort": QUICK_EFFORT, "guided_rounds": 2} | options
    return run_rounds([family], problems, H100, budget, measure, **options), rounds


def with_role(rounds, role):
    return [i for round_ in rounds for i, found in round_.roles.items() if found == role]


def mean_slowdown(instances):
    return sum(slowdown(i.problem, i.config) for i in instances) / len(instances)


@pytest.fixture(scope="module")
def cold():
    return tune(400)


def test_a_budget_is_explored_then_guided_then_audited(cold):
    rows, rounds = cold
    assert [round_.kind for round_ in rounds] == ["explore", "guided", "guided", "audit"]
    assert len({(row["problem"], str(row["config"])) for row in rows}) == len(rows) == 400
    assert all(i.problem.is_audit == (r.kind == "audit") for r in rounds for i in r.instances)
    explored, guided = (mean_slowdown(with_role(rounds, role)) for role in ("explore", "guided"))
    assert guided < 1.3 < 1.6 < explored


def test_a_prior_guides_the_first_round_and_shrinks_exploration(cold):
    prior = fit_model(timing_table(cold[0]), H100.cu_count, effort=QUICK_EFFORT)
    _, rounds = tune(100, prior={"mine": prior}, audit=False)
    assert len(with_role(rounds, "explore")) <= 10
    assert mean_slowdown(with_role(rounds[:1], "guided")) < 1.3


def test_known_rows_are_never_timed_again():
    one = dict(list(PROBLEMS.items())[:1])
    known, _ = tune(30, one, audit=False, guided_rounds=0)
    rows, _ = tune(30, one, known=known, audit=False, guided_rounds=0)
    assert len(rows) == len({str(row["config"]) for row in [*known, *rows]}) - 30 == 10


def test_a_short_list_of_sizes_holds_nothing_out_and_each_gets_its_baseline():
    few = dict(list(PROBLEMS.items())[:15])
    assert 0 < sum(problem.is_audit for problem in few) < 5
    rows, rounds = tune(150, few, [DEFAULT])
    assert not with_role(rounds, "audit")
    defaults = Counter(row["problem"] for row in rows if row["config"] == DEFAULT.axes)
    assert {parse_problem(key): count for key, count in defaults.items()} == dict.fromkeys(few, 1)


def test_the_rounds_import_only_numpy():
    heavy = {"scipy", "polars", "click", "pydantic", "duckdb", "dagster", "threadpoolctl"}
    code = f"import sys, tilewright.tuning.rounds; print(*{heavy} & sys.modules.keys())"
    assert not subprocess.check_output([sys.executable, "-c", code]).strip()
