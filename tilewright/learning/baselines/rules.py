"""What simpler rules would pick. Each is set up on the training problems alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from tilewright.core.families import k_steps, tile_count
from tilewright.core.instances import SPLIT_AXIS, Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem, Shape, Variant
from tilewright.learning.baselines.tensile_trees import tensile_rule
from tilewright.learning.baselines.xetla import has_tile, xetla_pick
from tilewright.learning.candidates import CandidateKernel
from tilewright.learning.model import Model
from tilewright.learning.timings import FamilyTimings, ProblemLike

# MERGED: Composable Kernel's occupancy rule for split-K: the baseline that a policy must beat.

_CK_MAX_SPLIT = 128  # CK's limit, for accuracy
_CK_SAMPLE = 300


def ck_occupancy_rule(kernel: CandidateKernel, shape: Shape, cu_count: int) -> Config:
    """Split until every CU is full, with the clamps that CK's kernels apply."""
    split = kernel.occupancy * cu_count // tile_count(shape, kernel.config)
    most = _CK_MAX_SPLIT if kernel.splits[1:] else 1
    return kernel.with_split(max(1, min(split, k_steps(shape, kernel.config), most)))


def best_kernel_for_ck_rule(model: Model, variant: Variant) -> CandidateKernel:
    """The rule sets only the split, so it is given the kernel that suits it best in training."""
    menu, cu_count = model.candidates[variant], model.encoder.cu_count
    problems = [problem for problem in model.problems if problem.variant == variant]
    problems = problems[:: -(-len(problems) // _CK_SAMPLE)]
    picks = [[ck_occupancy_rule(kernel, p.shape, cu_count) for kernel in menu] for p in problems]
    return menu[int(np.log(model.predict_lists(problems, picks)).mean(axis=0).argmin())]


PickRule = Callable[[Shape], Config]
Winners = Mapping[Shape, Config]

_SAMPLE_PROBLEMS = 300


def baseline_picks(
    model: Model, timings: FamilyTimings, problems: Sequence[Problem], default: Config | None
) -> dict[str, dict[Problem, Config]]:
    """Each rule's pick for each problem. CK's rule is not here: it comes with the model's picks."""
    winners = _training_winners(timings)
    picks: dict[str, dict[Problem, Config]] = defaultdict(dict)
    for variant in sorted({problem.variant for problem in problems} & model.candidates.keys()):
        for name, rule in _baseline_rules(model, variant, winners[variant], default):
            for problem in problems:
                if problem.variant == variant:
                    picks[name][problem] = clamp_split(rule(problem.shape), problem.shape)
    return dict(picks)


def clamp_split(config: Config, shape: Shape) -> Config:
    most = k_steps(shape, config)
    return (
        config.with_split(most) if SPLIT_AXIS in config.axes and config.split_k > most else config
    )


def _baseline_rules(
    model: Model, variant: Variant, winners: Winners, default: Config | None
) -> Iterator[tuple[str, PickRule]]:
    single = _best_single_config(model, variant)
    yield "single_config", lambda shape: single
    yield "nearest_shape", _nearest_shape_rule(winners)
    kernels = {kernel.config: kernel for kernel in model.candidates[variant]}
    if all(map(has_tile, kernels)):
        yield "tensile_trees", tensile_rule(winners, model.encoder.cu_count)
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
    """With no split. The model stands in where a sample did not time a config on every problem."""
    problems: Sequence[ProblemLike] = [p for p in model.problems if p.variant == variant]
    problems = problems[:: -(-len(problems) // _SAMPLE_PROBLEMS)]
    configs = [_least_split(kernel) for kernel in model.candidates[variant]]
    times = model.predict_lists(problems, [configs] * len(problems))
    return configs[int(np.log(times).mean(axis=0).argmin())]


def _least_split(kernel: CandidateKernel) -> Config:
    return kernel.with_split(min(kernel.splits, default=1))


def _nearest_shape_rule(winners: Winners) -> PickRule:
    configs = list(winners.values())
    logs = np.log(np.array(list(winners), float))
    return lambda shape: configs[
        int(((logs - np.log(np.array(shape, float))) ** 2).sum(1).argmin())
    ]
