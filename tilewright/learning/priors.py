"""Turns an earlier model into rows that a new model learns from, beside its own timings.

The new model then stands alone: it needs neither the earlier one nor the same features.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import ProblemLike
from tilewright.core.status import Status
from tilewright.learning.candidates import configs_of
from tilewright.learning.timings import Floats, InstanceBatch, TimingTable

if TYPE_CHECKING:
    from tilewright.learning.model import Model

MAX_OWN_ROWS = 10_000  # with more, a prior is ignored

_WORTH_ROWS = 600  # a prior has the weight of this many timings
_PROBLEMS = 300
_PREDICTIONS_PER_PROBLEM = 250
_FAST_PER_PROBLEM, _RANDOM_PER_PROBLEM = 20, 20
_FAST_SCALE = 0.06  # in log time: a config this far behind the best is drawn 1/e as often
_MAX_PROMISING_RATIO = 1.15  # of a predicted time to the best one


def with_prior_rows(
    timed: TimingTable, prior: "Model | None", effort: float
) -> tuple[TimingTable, Floats]:
    """Return the timings and then the prior's predictions, with the weight of each row.

    A prior adds nothing if it has other sizes, or knows only winners and so no times.
    """
    own, rng = timed.instances, np.random.default_rng(0)
    if not prior or prior.winners_only or timed.winners_only or len(timed) > MAX_OWN_ROWS:
        return timed, np.ones(len(timed))
    kinds = {(problem.variant.op, problem.variant.dims) for problem in own.problems}
    variants = [variant for variant in prior.candidates if (variant.op, variant.dims) in kinds]
    problems = [p for p in dict.fromkeys([*own.problems, *prior.problems]) if p.variant in variants]
    count = round(_PROBLEMS * min(effort, 1) ** 0.4)
    problems = [problems[index] for index in np.sort(rng.permutation(len(problems))[:count])]
    tables = [timed]
    for variant in variants:
        if group := [problem for problem in problems if problem.variant == variant]:
            tables.append(_predicted_rows(prior, group, rng))
    rows = _joined(tables)
    weights = np.ones(len(rows))
    weights[len(timed) :] = _WORTH_ROWS / max(len(rows) - len(timed), _WORTH_ROWS)
    return rows, weights


def promising_untimed_kernels(
    prior: "Model", problems: Sequence[ProblemLike], timed: Collection[Config]
) -> set[Config]:
    """Return the prior's kernels that are promising on these problems, and yet were never timed."""
    found = set()
    for variant, candidates in prior.candidates.items():
        kernels = {config.kernel if variant.has_shape else config for config in timed}
        group = [problem for problem in problems if problem.variant == variant]
        if not group or all(kernel.config in kernels for kernel in candidates):
            continue
        configs = configs_of(candidates)
        time_us = prior.predict_table(group, configs)
        is_promising = (time_us < _MAX_PROMISING_RATIO * time_us.min(axis=1, keepdims=True)).any(
            axis=0
        )
        promising = compress(configs, is_promising)
        found |= {c.kernel if variant.has_shape else c for c in promising} - kernels
    return found


def _predicted_rows(
    prior: "Model", problems: Sequence[ProblemLike], rng: np.random.Generator
) -> TimingTable:
    """Return the predicted times of some fast and some random configs, on one variant."""
    configs = configs_of(prior.candidates[problems[0].variant])
    allowed = prior.allowed(problems, configs)
    draws = np.where(allowed, rng.random(allowed.shape), np.inf)
    ranks = draws.argsort(axis=1).argsort(axis=1)
    asked, time_us = allowed & (ranks < _PREDICTIONS_PER_PROBLEM), np.full(allowed.shape, np.inf)
    time_us[asked] = prior.predict_us(InstanceBatch(problems, configs, *np.nonzero(asked)))
    keys = np.log(time_us) - _FAST_SCALE * rng.gumbel(size=allowed.shape)
    is_fast = keys.argsort(axis=1).argsort(axis=1) < _FAST_PER_PROBLEM
    kept = asked & (is_fast | (ranks < _RANDOM_PER_PROBLEM))
    instances = InstanceBatch(problems, configs, *np.nonzero(kept))
    return TimingTable(instances, time_us[kept], np.full(len(instances), Status.OK.value), {})


def _joined(tables: Sequence[TimingTable]) -> TimingTable:
    """Return the tables' rows as one. Their problems stay apart, so each has its own best time."""
    batches = [table.instances for table in tables]
    configs = InstanceBatch.of_lists(
        [batch.problems[0] for batch in batches], [batch.configs for batch in batches]
    )
    starts = np.cumsum([0, *(len(batch.problems) for batch in batches)])
    instances = InstanceBatch(
        [problem for batch in batches for problem in batch.problems],
        configs.configs,
        np.concatenate([batch.problem_index + starts[i] for i, batch in enumerate(batches)]),
        np.concatenate(
            [
                configs.config_index[configs.problem_index == i][batch.config_index]
                for i, batch in enumerate(batches)
            ]
        ),
    )
    unknown = np.full(len(instances) - len(tables[0]), np.nan)
    joined = replace(
        tables[0],
        instances=instances,
        time_us=np.concatenate([table.time_us for table in tables]),
        status=np.concatenate([table.status for table in tables]),
        observed={name: np.append(own, unknown) for name, own in tables[0].observed.items()},
    )
    return joined.take(joined.is_timed)
