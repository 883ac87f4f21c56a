"""Draws a day's next round. The same date, seed and history always give the same one."""

import datetime as dt
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tilewright.core.files import stable_hash
from tilewright.core.instances import Instance
from tilewright.core.targets import Target
from tilewright.sampling.budget import allocate
from tilewright.sampling.daily.audits import audit, audit_budget
from tilewright.sampling.daily.candidate_pool import BuildCap, CandidatePool, TimingHistory
from tilewright.sampling.daily.explore import explore
from tilewright.sampling.daily.guided import guided
from tilewright.sampling.daily.op_space import OpSearchSpace
from tilewright.sampling.daily.predictor import Predictor
from tilewright.sampling.daily.sentinels import fixed_sentinels, take_sentinels
from tilewright.sampling.manifest import Round

_SENTINEL_SHARE, _GUIDED_SHARE = 0.10, 0.61  # of the op; of what its audit leaves
# Of a cap on builds. The rest is kept for picks, which are known only in later rounds.
_SENTINEL_BUILDS, _EXPLORED_BUILDS = 0.25, 0.75


@dataclass(frozen=True)
class SamplingSpec:
    """What one request asks of a day. Another request for that day adds rounds of its own."""

    id: str
    versions: Mapping[str, str]  # of each family; empty when the device is elsewhere
    date: dt.date
    target: Target
    tier: str
    budget: int | None  # None is every instance
    seed: int
    guided_rounds: int
    op_weights: Mapping[str, float]
    op_caps: Mapping[str, int]
    build_caps: Mapping[str, int]

    @property
    def round_kinds(self) -> list[str]:
        if self.budget is None:
            return ["sweep"]
        return ["explore", *["guided"] * self.guided_rounds, "audit"]

    def rng(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(int(stable_hash(self.seed, self.target.name, *purpose), 16))


def next_round(
    order: SamplingSpec,
    spaces: Mapping[str, OpSearchSpace],
    earlier: Sequence[Round],
    history: TimingHistory,
    advisor: Predictor,
) -> Round:
    """The round of `order` that follows `earlier`, the day's rounds at this version."""
    ours = [one for one in earlier if one.spec_id == order.id]
    kind = order.round_kinds[len(ours)]
    stocks = {
        op: CandidatePool(
            space,
            history,
            BuildCap(order.build_caps, space.families),
            (i for one in earlier for i in one.instances if i.problem.op == op),
        )
        for op, space in spaces.items()
    }
    if kind == "sweep":
        roles = _sweep(order, stocks)
        shares = dict(Counter(instance.problem.op for instance in roles))
    elif kind == "explore":
        shares, roles = _first_round(order, stocks, advisor)
    else:
        shares, roles = dict(ours[0].shares), {}
        spent = Counter(instance.problem.op for one in ours for instance in one.instances)
        for op, stock in stocks.items():
            share = shares.get(op, 0)
            roles |= _later_round(order, len(ours), stock, share, share - spent[op], advisor)
    return Round(order.id, order.versions, kind, order.tier, order.seed, shares, roles)


def _sweep(order: SamplingSpec, stocks: Mapping[str, CandidatePool]) -> dict[Instance, str]:
    chosen: list[Instance] = []
    for op, stock in stocks.items():
        rng = order.rng(order.date, op)
        stock.cap.widen(1.0, stock.space, stock.history, rng)
        if op in order.op_caps:
            chosen += explore(stock, stock.space.weights, order.op_caps[op], rng)
            continue
        for problem in stock.space.weights:
            choices = stock.open(problem, repeats=True)
            chosen += stock.take(problem, choices, len(choices))
    return dict.fromkeys(chosen, "sweep")


def _first_round(
    order: SamplingSpec, stocks: Mapping[str, CandidatePool], advisor: Predictor
) -> tuple[dict[str, int], dict[Instance, str]]:
    assert order.budget is not None
    steady = {op: BuildCap(order.build_caps, stock.space.families) for op, stock in stocks.items()}
    most = {}
    for op, stock in stocks.items():
        for cap in (steady[op], stock.cap):
            cap.widen(_SENTINEL_BUILDS, stock.space, TimingHistory(), order.rng("builds", op))
        stock.cap.widen(_EXPLORED_BUILDS, stock.space, stock.history, order.rng(order.date, op))
        enough = min(order.budget, order.op_caps.get(op, order.budget))
        most[op] = stock.capacity(stock.space.weights, enough)
    shares = allocate(order.budget, {op: order.op_weights[op] for op in stocks}, most)

    roles: dict[Instance, str] = {}
    for op, stock in stocks.items():
        share = shares[op]
        for_training = share - _for_audit(stock, share)
        count = min(round(_SENTINEL_SHARE * share), for_training)
        fixed = fixed_sentinels(stock.space, steady[op], count, order.rng("sentinels", op))
        sentinels = take_sentinels(stock, fixed, count, advisor)
        is_guided = stock.space.is_tunable and order.guided_rounds > 0
        later = round(_GUIDED_SHARE * for_training) if is_guided else 0
        count = max(0, for_training - later - len(sentinels))
        explored = explore(stock, stock.space.for_training, count, order.rng(order.date, op, 0))
        roles |= dict.fromkeys(sentinels, "sentinel") | dict.fromkeys(explored, "explore")
    return shares, roles


def _for_audit(stock: CandidatePool, share: int) -> int:
    return stock.capacity(stock.space.for_audit, audit_budget(share))


def _later_round(
    order: SamplingSpec, index: int, stock: CandidatePool, share: int, left: int, advisor: Predictor
) -> dict[Instance, str]:
    """What the model cannot place is spread instead, so the op's whole share is spent."""
    if left <= 0:
        return {}
    space = stock.space
    rng = order.rng(order.date, next(iter(space.weights)).op, index)
    stock.cap.widen(_EXPLORED_BUILDS, space, stock.history, rng)
    if order.round_kinds[index] == "guided":
        count = max(0, left - _for_audit(stock, share)) // (order.guided_rounds + 1 - index)
        roles = dict.fromkeys(guided(stock, count, advisor, rng), "guided")
    else:
        count = left
        roles = dict.fromkeys(audit(stock, count, advisor, rng), "audit")
        roles |= dict.fromkeys(explore(stock, space.for_audit, count - len(roles), rng), "audit")
    return roles | dict.fromkeys(
        explore(stock, space.for_training, count - len(roles), rng), "explore"
    )
