"""Gives the heaviest problems whose best config was measured and confirmed that very config."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.solutions import FIRST_CHOICE, has_solutions
from tilewright.learning.candidates import has_legal_split, within_split_cap
from tilewright.learning.evaluation.assessment import TrainingContext
from tilewright.learning.evaluation.scoring import time_of_pick, times_by_problem
from tilewright.learning.evaluation.solutions import best_solutions
from tilewright.learning.model import Model
from tilewright.policy.policy import MAX_WINNERS
from tilewright.policy.policy_set import PolicySet

_CONFIRMING_SAMPLES = 6  # the runner takes this many only when it times a contender again
_MIN_WINNER_SPEEDUP = 1.01  # over the policy's own pick; less is noise
_UNTIMED_LOSS = 1.1  # assumed of a pick that was never timed; it only orders the problems
_CLEARLY_SLOWER = 1.15  # as a ratio of two predicted times

_Winners = Iterator[tuple[Problem, Config, float]]  # each with the microseconds that it saves


def with_measured_winners(policy_set: PolicySet, context: TrainingContext) -> PolicySet:
    """Give each policy an exact-size table of the confirmed winners that save the most time.

    Time saved is weighted by call counts.
    """
    find = _faster_solutions if has_solutions(context.timings.family) else _faster_configs
    savings: dict[Variant, list[tuple[float, tuple[int, ...], Config]]] = defaultdict(list)
    for problem, winner, saved_us in find(policy_set, context):
        saved = context.call_counts.get(problem.key, 1.0) * saved_us
        savings[problem.variant].append((saved, problem.sizes, winner))

    policies = {}
    for variant, policy in policy_set.policies.items():
        # Where two problems have the same sizes, the heavier comes last and stays.
        heaviest = sorted(savings[variant], key=lambda entry: entry[:2])[-MAX_WINNERS:]
        policies[variant] = policy.with_winners({sizes: config for _, sizes, config in heaviest})
    # The library exports' inputs are as old as the replaced winners, so they are dropped too.
    return replace(policy_set, policies=policies, library_inputs={}, winner_loads=context.loads)


def _faster_solutions(_: PolicySet, context: TrainingContext) -> _Winners:
    for problem, best in best_solutions(context.timings).items():
        if best.config != FIRST_CHOICE:
            yield problem, best.config, best.first_choice_us - best.time_us


def _faster_configs(policy_set: PolicySet, context: TrainingContext) -> _Winners:
    timings, model = context.timings, context.stored_model.model
    rows = pl.concat([timings.training, timings.audit]).filter(~pl.col("disturbed"))
    rows = rows.filter(pl.col("age") == pl.col("age").min().over("problem"))
    is_tuned = model.winners_only  # the tuner has timed the losers
    confirmed = rows.filter(
        pl.col("time_us") == pl.col("time_us").min().over("problem"),
        (pl.col("timings") > 1) | (pl.col("samples") >= _CONFIRMING_SAMPLES) | is_tuned,
    ).unique("problem", keep="first", maintain_order=True)
    measured = times_by_problem(rows.join(confirmed, "problem", "semi", maintain_order="left"))
    picks = policy_set.learned_picks(measured)
    # A tuner's winners say nothing against a policy that was learned from sweeps, and scored.
    is_tuned &= policy_set.scores["policy"].geomean is None

    for key, config, best_us in confirmed.select("problem", "config", "time_us").iter_rows():
        problem, winner = parse_problem(key), parse_config(config)
        if problem not in picks or not _may_pick(policy_set, model, problem, winner):
            continue
        pick, times = picks[problem], measured[problem]
        pick_us = time_of_pick(problem, pick, times) or 0.0
        # An untimed pick is assumed to be slower only if the search was wide, and missed no
        # config that the model takes to be much faster.
        if not pick_us and (
            is_tuned
            or (len(times) >= context.wide and not _is_clearly_slower(model, problem, winner, pick))
        ):
            pick_us = _UNTIMED_LOSS * best_us
        if pick_us > _MIN_WINNER_SPEEDUP * best_us:
            yield problem, winner, pick_us - best_us


def _is_clearly_slower(model: Model, problem: Problem, config: Config, other: Config) -> bool:
    [(config_us, other_us)] = model.predict_lists([problem], [[config, other]])
    return bool(config_us > _CLEARLY_SLOWER * other_us)


def _may_pick(policy_set: PolicySet, model: Model, problem: Problem, config: Config) -> bool:
    caps = policy_set.limits
    kernels = [kernel.config for kernel in model.candidates.get(problem.variant, ())]
    if caps.max_configs:
        kernels = policy_set.policies[problem.variant].kernels
    if not problem.variant.has_shape:
        return config in kernels
    is_allowed = within_split_cap(config, caps.max_split_k)
    return config.kernel in kernels and is_allowed and has_legal_split(problem.shape, config)
