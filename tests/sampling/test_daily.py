import datetime as dt
import json
import statistics
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.support import toy_shapes
from tilewright.core.built_in_families import BUILT_IN_FAMILIES
from tilewright.core.ops import parse_problem
from tilewright.core.ops.gemm import Gemm
from tilewright.core.ops.named import NamedProblem
from tilewright.core.targets import BUILT_IN_TARGETS
from tilewright.sampling.daily.history import TimingHistory, Trial
from tilewright.sampling.daily.op_space import Candidate, OpSearchSpace, mix_suites
from tilewright.sampling.daily.predictor import Predictor
from tilewright.sampling.daily.rounds import SamplingSpec, next_round
from tilewright.sampling.manifest import read_rounds, write_rounds
from tilewright.suites.base import Suite

pytestmark = pytest.mark.xdist_group("daily_sampling")

H100 = BUILT_IN_TARGETS["h100"]
SPEC = SamplingSpec("id", {}, dt.date(2026, 1, 5), H100, "1000", 1000, 0, 2, {"gemm": 1}, {}, {})
PROBLEMS = [Gemm(*shape, dtype) for shape in toy_shapes(150) for dtype in ("fp16", "bf16")]


@cache
def candidates(problem):
    families = (BUILT_IN_FAMILIES[name] for name in ("triton_splitk", "vendor_cublas"))
    return [Candidate(f.name, config) for f in families for config in f.configs(problem, H100)]


def gemms(problems=PROBLEMS, weights=None, limit=None):
    weights = dict.fromkeys(problems, 1.0) | (weights or {})
    space = OpSearchSpace(weights, lambda problem: candidates(problem)[:limit], True)
    return {"gemm": space if limit else replace(space, baselines=lambda p: candidates(p)[-1:])}


class SmallTilesAreFastest(Predictor):
    def predict(self, problems, per_problem):
        return [np.array([sum(c.config.tile) for c in row], float) for row in per_problem]

    def picks_to_score(self, problems):
        return {problem: candidates(problem)[5:6] for problem in problems}

    current_picks = picks_to_score


def plan_day(spec=SPEC, spaces=None, history=None, predictor=None, earlier=()):
    rounds = list(earlier)
    for _ in spec.round_kinds:
        arguments = (
            spaces or gemms(),
            rounds,
            history or TimingHistory(),
            predictor or Predictor(),
        )
        rounds.append(next_round(spec, *arguments))
    return rounds[len(earlier) :]


def roles(rounds):
    found = {instance: role for round_ in rounds for instance, role in round_.roles.items()}
    assert len(found) == sum(len(round_.roles) for round_ in rounds), "an instance is planned twice"
    return found


def with_role(rounds, *wanted):
    return {instance for instance, role in roles(rounds).items() if role in wanted}


def history_of(*days):
    last = {i.key: date.toordinal() for date, rounds in days for i in roles(rounds)}
    return TimingHistory.of([Trial(*key, day, False) for key, day in last.items()])


def on_day(day, **changes):
    return replace(SPEC, date=dt.date(2026, 1, day), **changes)


@pytest.fixture(scope="module")
def day():
    return plan_day(predictor=SmallTilesAreFastest())


def test_the_budget_is_spent_in_the_designed_shares(day):
    counts = Counter(roles(day).values())
    assert counts.total() == 1000
    expected = {"sentinel": 100, "audit": 100, "explore": 125, "guided": 675}
    assert counts == pytest.approx(expected, abs=5)


def test_every_instance_is_legal(day):
    assert not any(
        BUILT_IN_FAMILIES[i.family].why_unsupported(i.problem, i.config) for i in roles(day)
    )


def test_guided_rounds_follow_the_model(day):
    guided, explored = (
        [sum(i.config.tile) for i in with_role(day, role) if i.config.items]
        for role in ("guided", "explore")
    )
    assert max(guided) < statistics.median(explored)


def test_audit_problems_are_kept_apart_and_timed_widely_with_their_picks(day):
    assert not any(i.problem.is_audit for i in with_role(day, "explore", "guided"))
    audited = with_role(day, "audit")
    wide = [p for p, count in Counter(i.problem for i in audited).items() if count >= 14]
    assert len(wide) >= 6
    for problem in wide:
        subset = {Candidate(i.family, i.config) for i in audited if i.problem == problem}
        assert problem.is_audit
        assert {candidates(problem)[5], candidates(problem)[-1]} <= subset


def test_the_same_date_and_seed_give_the_same_manifest(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("other", 1)):
        rounds = plan_day(replace(SPEC, budget=120, seed=seed), predictor=SmallTilesAreFastest())
        write_rounds(tmp_path / name, SPEC.date, H100, rounds)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert roles(read_rounds(tmp_path / "a", SPEC.date, H100)).keys() != roles(rounds).keys()


def test_the_manifest_holds_cks_keys_and_reads_back(day, tmp_path):
    write_rounds(tmp_path / "manifest", SPEC.date, H100, day)
    assert read_rounds(tmp_path / "manifest", SPEC.date, H100) == day
    document = json.loads((tmp_path / "manifest").read_text())
    shared = {"op", "dtype", "layout", "arch", "seed", "tier", "sampler_method", "git_sha"}
    assert shared | {"version", "instance_count", "instances"} <= document.keys()
    assert shared | {"instance_hash", "tile_m"} <= document["instances"][-1].keys()
    assert document["instance_count"] == len(document["instances"]) == 1000
    assert all(parse_problem(key).is_audit for key in document["audit_problems"])


def test_the_next_day_repeats_only_its_sentinels(day):
    history = history_of((SPEC.date, day))
    after = plan_day(on_day(6), history=history, predictor=SmallTilesAreFastest())
    assert roles(after).keys() & roles(day).keys() == with_role(day, "sentinel")


def test_a_space_is_used_up_before_anything_else_is_repeated():
    spaces = gemms([p for p in PROBLEMS if not p.is_audit][:10], limit=25)
    days = []
    for number in range(1, 5):
        spec = on_day(number, budget=100)
        days.append((spec.date, plan_day(spec, spaces, history_of(*days) if days else None)))
    seen = [len({i for _, rounds in days[:end] for i in roles(rounds)}) for end in (1, 2, 3)]
    assert seen == [100, 192, 250]
    assert len(roles(days[-1][1])) == 100


def test_a_budget_larger_than_the_space_takes_all_of_it():
    assert len(roles(plan_day(spaces=gemms(PROBLEMS[:30], limit=9)))) == 270


def test_another_request_on_the_same_day_repeats_nothing(day):
    more = plan_day(replace(SPEC, id="other", budget=300), earlier=day)
    assert len(roles([*day, *more])) == 1300


def test_a_heavy_problem_gets_more_instances():
    problems = [Gemm(64, 16 * n, 4096) for n in range(1, 25)]
    problems = [problem for problem in problems if not problem.is_audit]
    rounds = plan_day(replace(SPEC, budget=300), gemms(problems, {problems[7]: 30.0}))
    [(heaviest, limit), (_, second)] = Counter(i.problem for i in roles(rounds)).most_common(2)
    assert heaviest == problems[7]
    assert limit > 3 * second


def test_a_huge_suite_weighs_no_more_than_a_small_one():
    suites = [Suite("", "", dict.fromkeys(part, 1.0)) for part in (PROBLEMS[:2], PROBLEMS[2:])]
    weights = list(mix_suites(suites)["gemm"].values())
    assert sum(weights[:2]) == pytest.approx(sum(weights[2:]))


def test_builds_stay_under_their_cap_on_every_day():
    history, sentinels = None, []
    for number in (5, 6):
        spec = on_day(number, budget=200, build_caps={"triton_splitk": 16})
        rounds = plan_day(spec, gemms(PROBLEMS[:40]), history, predictor=SmallTilesAreFastest())
        subset = [i for i in roles(rounds) if i.family == "triton_splitk"]
        assert 12 <= len({(i.problem.variant, i.config.kernel) for i in subset}) <= 16
        assert len(roles(rounds)) == 200
        history = history_of((spec.date, rounds))
        sentinels.append(with_role(rounds, "sentinel"))
    assert len(sentinels[0] & sentinels[1]) >= 15


def test_a_sweep_takes_every_instance_up_to_an_ops_cap():
    sweep, spaces = replace(SPEC, budget=None), gemms(PROBLEMS[:3])
    assert len(roles(plan_day(sweep, spaces))) == sum(len(candidates(p)) for p in PROBLEMS[:3])
    assert len(roles(plan_day(replace(sweep, op_caps={"gemm": 40}), spaces))) == 40


def test_a_config_is_avoided_only_for_sizes_like_those_that_it_failed_on():
    def avoided(outcomes, seq, head_dim):
        def problem(*sizes):
            return NamedProblem.of("attention", dict(zip(("seq", "D"), sizes, strict=True)))

        trials = [Trial(problem(*sizes).key, "f", "{}", 0, failed) for *sizes, failed in outcomes]
        return bool(TimingHistory.of(trials).likely_failures(problem(seq, head_dim)))

    once = [(1024, 256, True)]
    assert avoided(once, 2048, 256)
    assert not avoided(once, 2048, 64)
    assert not avoided(once, 512, 256)
    assert avoided([*once, (4096, 64, False)], 512, 256)
    assert not avoided([*once, (4096, 256, False)], 2048, 256)
    unaligned = [(1001, 64, True), (4096, 64, False)]
    assert [avoided(unaligned, seq, 64) for seq in (333, 512)] == [True, False]
