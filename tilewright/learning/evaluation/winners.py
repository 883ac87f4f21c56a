"""Heavy problems whose best config was measured and confirmed get it, not a guess."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from tilewright.core.families.base import k_steps
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.learning.candidates import Menu
from tilewright.learning.scoring import LEAST_CANDIDATES, measured_by_problem, time_of
from tilewright.learning.timings import Timings, holds_only_winners
from tilewright.policy.policy_set import PolicySet

_MOST_WINNERS = 128  # for one policy
_CONFIRMING_SAMPLES = 6  # the runner takes this many only when it times a contender again
_LEAST_GAIN = 1.01  # over the policy's own pick; less is noise
_UNTIMED_LOSS = 1.1  # assumed of a pick that was never timed; it only orders the problems


def with_measured_winners(
    heuristic: PolicySet,
    timings: Timings,
    menus: Mapping[Variant, Menu],
    calls: Mapping[str, float],
) -> PolicySet:
    """Each policy with the winners that save it the most call-weighted time."""
    rows = pl.concat([timings.training, timings.audit])
    rows = rows.filter(pl.col("age") == pl.col("age").min().over("problem"))
    is_tuned = holds_only_winners(timings.family, rows)  # the tuner has timed the losers
    confirmed = rows.filter(
        pl.col("time_us") == pl.col("time_us").min().over("problem"),
        (pl.col("timings") > 1) | (pl.col("samples") >= _CONFIRMING_SAMPLES) | is_tuned,
    ).unique("problem", keep="first", maintain_order=True)
    measured = measured_by_problem(rows.join(confirmed, "problem", "semi", maintain_order="left"))
    guesses = heuristic.learned_picks(measured)

    savings: dict[Variant, list[tuple[float, Shape, Config]]] = defaultdict(list)
    for key, config, best_us in confirmed.select("problem", "config", "time_us").iter_rows():
        problem, winner = parse_problem(key), parse_config(config)
        if problem not in guesses or not _may_pick(heuristic, menus, problem.variant, winner):
            continue
        # A pick that was never timed may be faster than anything that was, unless much was.
        guess_us = time_of(guesses[problem], measured[problem]) or 0.0
        is_searched = is_tuned or len(measured[problem]) >= LEAST_CANDIDATES
        if is_searched and not guess_us and guesses[problem] != winner:
            guess_us = _UNTIMED_LOSS * best_us
        if guess_us > _LEAST_GAIN * best_us and winner.split_k <= k_steps(problem.shape, winner):
            saved = calls.get(key, 1.0) * (guess_us - best_us)
            savings[problem.variant].append((saved, problem.shape, winner))

    policies = {}
    for variant, policy in heuristic.policies.items():
        # Where two problems have one shape, the heavier comes last and stays.
        heaviest = sorted(savings[variant], key=lambda entry: entry[:2])[-_MOST_WINNERS:]
        policies[variant] = policy.with_winners({shape: config for _, shape, config in heaviest})
    return replace(heuristic, policies=policies)


def _may_pick(
    heuristic: PolicySet, menus: Mapping[Variant, Menu], variant: Variant, config: Config
) -> bool:
    limits = heuristic.limits
    kernels = [kernel.config for kernel in menus.get(variant, ())]
    if limits.max_configs:
        kernels = heuristic.policies[variant].kernels
    return config.kernel in kernels and config.split_k <= (limits.max_split_k or config.split_k)
