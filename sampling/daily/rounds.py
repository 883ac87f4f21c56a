"""Draws a day's next round. The same date, seed and history always give the same one."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.core.files import stable_hash
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.sampling.budget import allocate
from tilewright.sampling.daily.audit import audit, audit_budget
from tilewright.sampling.daily.candidate_pool import BuildCap, CandidatePool
from tilewright.sampling.daily.explore import explore, fixed_sentinels, plan_sentinels
from tilewright.sampling.daily.guided import guided
from tilewright.sampling.daily.history import TimingHistory
from tilewright.sampling.daily.op_space import OpSearchSpace
from tilewright.sampling.daily.predictor import Predictor
from tilewright.sampling.manifest import Round

_SENTINEL_SHARE = 0.10  # of an op's budget
# Of an op's budget less its audit. A GEMM's model is given its features, so it explores less.
_GUIDED_SHARE, _GEMM_GUIDED_SHARE = 0.61, 0.75
_FIRST_FIT_ROWS = 100  # with no more than this in its first round, it explores as much as any
_WARM_EXPLORED_SHARE = 0.05  # of the same, when a model guides the first round too
# Cumulative shares of a cap on builds. The rest is kept for picks, which later rounds add.
_SENTINEL_BUILD_SHARE, _EXPLORED_BUILD_SHARE = 0.25, 0.75


@dataclass(frozen=True)
class SamplingSpec:
    """Describes what one run samples on a day. Another spec for that day adds its own rounds."""

    id: str
    versions: Mapping[str, str]  # of each family; empty when the device is elsewhere
    date: dt.date
    target: Target
    tier: str
    budget: int | None  # None means every instance
    seed: int
    guided_rounds: int
    op_weights: Mapping[str, float]
    op_caps: Mapping[str, int]
    build_caps: Mapping[str, int]
    same_as: str | None = None  # the earlier timings whose instances stand in for a sample
    repeats: int = 1
    is_daily: bool = True  # if not, it has no sentinels and repeats no earlier timing

    @property
    def round_kinds(self) -> list[str]:
        sampled = ["explore", *["guided"] * self.guided_rounds, "audit"]
        if self.budget is None:
            sampled = ["same" if self.same_as else "sweep"]
        return sampled + ["repeat"] * (self.repeats - 1)

    def round_of(self, kind: str, instances: Iterable[Instance]) -> Round:
        """Return a round of instances that are given, not sampled."""
        roles = dict.fromkeys(instances, kind)
        shares = dict(Counter(instance.problem.op for instance in roles))
        return Round(self.id, self.versions, kind, self.tier, self.seed, shares, roles)

    def rng(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(int(stable_hash(self.seed, self.target.name, *purpose), 16))


def next_round(
    spec: SamplingSpec,
    spaces: Mapping[str, OpSearchSpace],
    earlier: Sequence[Round],
    history: TimingHistory,
    predictor: Predictor,
) -> Round:
    """Sample the spec's next round. `earlier` holds the day's rounds at the same versions."""
    drawn = [round_ for round_ in earlier if round_.spec_id == spec.id]
    kind = spec.round_kinds[len(drawn)]
    pools = {}
    for op, space in spaces.items():
        planned = (i for round_ in earlier for i in round_.instances if i.problem.op == op)
        build_cap = BuildCap(spec.build_caps, space.families)
        pools[op] = CandidatePool(space, history, build_cap, planned, spec.is_daily)
    if kind == "sweep":
        return spec.round_of(kind, _sweep(spec, pools))
    if kind == "explore":
        shares, roles = _first_round(spec, pools, predictor)
    else:
        shares, roles = dict(drawn[0].shares), {}
        spent = Counter(instance.problem.op for round_ in drawn for instance in round_.instances)
        for op, pool in pools.items():
            share = shares.get(op, 0)
            roles |= _later_round(spec, drawn, pool, share, share - spent[op], predictor)
    return Round(spec.id, spec.versions, kind, spec.tier, spec.seed, shares, roles)


def _sweep(spec: SamplingSpec, pools: Mapping[str, CandidatePool]) -> list[Instance]:
    chosen: list[Instance] = []
    for op, pool in pools.items():
        rng = spec.rng(spec.date, op)
        pool.build_cap.admit_spread(1.0, pool.space, pool.history, rng)
        if op in spec.op_caps:
            chosen += explore(pool, pool.space.weights, spec.op_caps[op], rng)
            continue
        for problem in pool.space.weights:
            candidates = pool.available(problem, repeats=True)
            chosen += pool.plan(problem, candidates, len(candidates))
    return chosen


def _first_round(
    spec: SamplingSpec, pools: Mapping[str, CandidatePool], predictor: Predictor
) -> tuple[dict[str, int], dict[Instance, str]]:
    assert spec.budget is not None
    sentinel_caps, limits = {}, {}
    for op, pool in pools.items():
        space = pool.space
        sentinel_caps[op] = BuildCap(spec.build_caps, space.families)
        for cap in (sentinel_caps[op], pool.build_cap):
            cap.admit_spread(_SENTINEL_BUILD_SHARE, space, TimingHistory(), spec.rng("builds", op))
        rng = spec.rng(spec.date, op)
        pool.build_cap.admit_spread(_EXPLORED_BUILD_SHARE, space, pool.history, rng)
        limit = min(spec.budget, spec.op_caps.get(op, spec.budget))
        limits[op] = pool.capacity(pool.space.weights, limit)
    shares = allocate(spec.budget, {op: spec.op_weights[op] for op in pools}, limits)

    roles: dict[Instance, str] = {}
    for op, pool in pools.items():
        share = shares[op]
        for_training = share - _audit_count(pool, share)
        count = min(round(_SENTINEL_SHARE * share), for_training) if spec.is_daily else 0
        fixed = fixed_sentinels(pool.space, sentinel_caps[op], count, spec.rng("sentinels", op))
        sentinels = plan_sentinels(pool, fixed, count, predictor)
        roles |= dict.fromkeys(sentinels, "sentinel")
        roles |= _first_sample(spec, pool, for_training, len(sentinels), predictor)
    return shares, roles


def _first_sample(
    spec: SamplingSpec, pool: CandidatePool, for_training: int, spent: int, predictor: Predictor
) -> dict[Instance, str]:
    """Explore, leaving the guided rounds their share. A warm start is mostly guided already."""
    space, roles = pool.space, dict[Instance, str]()
    rng = spec.rng(spec.date, space.op, 0)
    if space.is_tunable and predictor.is_warm(space.op):
        explored = max(0, int(_WARM_EXPLORED_SHARE * for_training) - spent)
        count = explored + math.ceil((for_training - spent - explored) / (spec.guided_rounds + 1))
        chosen = guided(pool, count - explored, predictor, rng, is_warm=True)
        roles = dict.fromkeys(chosen, "guided")
    else:
        is_guided = space.is_tunable and spec.guided_rounds > 0
        count = for_training - spent - (_guided_count(space, for_training) if is_guided else 0)
    count = max(0, count - len(roles))
    return roles | dict.fromkeys(explore(pool, space.for_training, count, rng), "explore")


def _guided_count(space: OpSearchSpace, for_training: int) -> int:
    count = round(_GUIDED_SHARE * for_training)
    if not space.has_shape:
        return count
    return max(count, min(round(_GEMM_GUIDED_SHARE * for_training), for_training - _FIRST_FIT_ROWS))


def _audit_count(pool: CandidatePool, share: int) -> int:
    return pool.capacity(pool.space.for_audit, audit_budget(share))


def _later_round(
    spec: SamplingSpec,
    drawn: Sequence[Round],
    pool: CandidatePool,
    share: int,
    remaining: int,
    predictor: Predictor,
) -> dict[Instance, str]:
    """Draw a guided or audit round. Space-filling spends whatever the model leaves over."""
    if remaining <= 0:
        return {}
    space, index = pool.space, len(drawn)
    rng = spec.rng(spec.date, space.op, index)
    pool.build_cap.admit_spread(_EXPLORED_BUILD_SHARE, space, pool.history, rng)
    if spec.round_kinds[index] == "guided":
        count = max(0, remaining - _audit_count(pool, share)) // (spec.guided_rounds + 1 - index)
        warm_ops = {i.problem.op for i, role in drawn[0].roles.items() if role == "guided"}
        roles = dict.fromkeys(guided(pool, count, predictor, rng, space.op in warm_ops), "guided")
    else:
        count = remaining
        roles = dict.fromkeys(audit(pool, count, predictor, rng), "audit")
        roles |= dict.fromkeys(explore(pool, space.for_audit, count - len(roles), rng), "audit")
    explored = explore(pool, space.for_training, count - len(roles), rng)
    return roles | dict.fromkeys(explored, "explore")
