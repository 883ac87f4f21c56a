"""Simple rules for picking a config, which a policy must beat. Each sees only training data."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from tilewright.core.families import tile_count
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem, Shape, Variant
from tilewright.learning.baselines.tensile_trees import tensile_rule
from tilewright.learning.baselines.xetla import has_tile, xetla_pick
from tilewright.learning.candidates import CandidateKernel, clamp_split
from tilewright.learning.family_timings import FamilyTimings
from tilewright.learning.model import Model

_CK_MAX_SPLIT = 128  # CK's limit, for accuracy

PickRule = Callable[[Shape], Config]
Winners = Mapping[Shape, Config]


def ck_occupancy_rule(kernel: CandidateKernel, shape: Shape, cu_count: int) -> Config:
    """Return Composable Kernel's choice of split: enough to fill every CU, within CK's limits."""
    split = kernel.occupancy * cu_count // tile_count(shape, kernel.config)
    max_split = _CK_MAX_SPLIT if kernel.splits[1:] else 1
    return clamp_split(kernel.with_split(max(1, min(split, max_split))), shape)


def best_kernel_for_ck_rule(model: Model, variant: Variant) -> CandidateKernel:
    """Return the kernel that is predicted to do best under CK's rule, which sets only the split."""
    candidates, cu_count = model.candidates[variant], model.cu_count
    problems = model.sample_problems([variant])
    picks = [
        [ck_occupancy_rule(kernel, p.shape, cu_count) for kernel in candidates] for p in problems
    ]
    return candidates[int(np.log(model.predict_lists(problems, picks)).mean(axis=0).argmin())]


def baseline_picks(
    model: Model, timings: FamilyTimings, problems: Sequence[Problem], default: Config | None
) -> dict[str, dict[Problem, Config]]:
    """Return each rule's pick for each problem. CK's rule is in `StoredModel.picks` instead."""
    winners = _training_winners(timings)
    picks: dict[str, dict[Problem, Config]] = defaultdict(dict)
    for variant in sorted({problem.variant for problem in problems} & model.candidates.keys()):
        for name, rule in _baseline_rules(model, variant, winners[variant], default):
            for problem in problems:
                if problem.variant == variant:
                    picks[name][problem] = clamp_split(rule(problem.shape), problem.shape)
    return dict(picks)


def named_rule(
    name: str, model: Model, timings: FamilyTimings, variant: Variant, default: Config | None
) -> PickRule | None:
    """Return the baseline of this name for a variant, or None if it does not apply there."""
    if name == "ck_rule":
        kernel = best_kernel_for_ck_rule(model, variant)
        return lambda shape: ck_occupancy_rule(kernel, shape, model.cu_count)
    rules = _baseline_rules(model, variant, _training_winners(timings)[variant], default)
    return next((rule for other, rule in rules if other == name), None)


def _baseline_rules(
    model: Model, variant: Variant, winners: Winners, default: Config | None
) -> Iterator[tuple[str, PickRule]]:
    single = _best_single_config(model, variant)
    yield "single_config", lambda shape: single
    yield "nearest_shape", _nearest_shape_rule(winners)
    kernels = {kernel.config: kernel for kernel in model.candidates[variant]}
    if all(map(has_tile, kernels)):
        yield "tensile_trees", tensile_rule(winners, model.cu_count)
        yield "xetla", lambda shape: _least_split(kernels[xetla_pick(list(kernels), shape)])
    if default:
        yield "default", lambda shape: default


def _training_winners(timings: FamilyTimings) -> dict[Variant, dict[Shape, Config]]:
    best = timings.training.group_by("problem", maintain_order=True).agg(
        pl.col("config").get(pl.col("time_us").arg_min())
    )
    winners: dict[Variant, dict[Shape, Config]] = defaultdict(dict)
    for key, config in best.iter_rows():
        problem = parse_problem(key)
        winners[problem.variant][problem.shape] = parse_config(config)
    return winners


def _best_single_config(model: Model, variant: Variant) -> Config:
    """Return the unsplit config with the best mean time, as predicted: few run on every problem."""
    problems = model.sample_problems([variant])
    configs = [_least_split(kernel) for kernel in model.candidates[variant]]
    times = model.predict_lists(problems, [configs] * len(problems))
    return configs[int(np.log(times).mean(axis=0).argmin())]


def _least_split(kernel: CandidateKernel) -> Config:
    return kernel.with_split(min(kernel.splits, default=1))


def _nearest_shape_rule(winners: Winners) -> PickRule:
    """Return a rule that picks the winner of the training shape that is nearest in log space."""
    configs = list(winners.values())
    logs = np.log(np.array(list(winners), float))
    return lambda shape: configs[((logs - np.log(np.array(shape, float))) ** 2).sum(1).argmin()]
