"""What simpler rules would pick. Each is set up on the training problems alone."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from tilewright.core.families.base import k_steps
from tilewright.core.instances import SPLIT_AXIS, Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem, Shape, Variant
from tilewright.learning.baselines.tensile_trees import tensile_rule
from tilewright.learning.baselines.xetla import has_tile, xetla_pick
from tilewright.learning.candidates import Kernel
from tilewright.learning.model import Model
from tilewright.learning.timings import Sized, Timings

Rule = Callable[[Shape], Config]
Winners = Mapping[Shape, Config]

_SHAPES_TO_CHOOSE_ON = 300


def baseline_picks(
    model: Model, timings: Timings, problems: Sequence[Problem], default: Config | None
) -> dict[str, dict[Problem, Config]]:
    """Each rule's pick for each problem. CK's rule is not here: it comes with the model's picks."""
    winners = _training_winners(timings)
    picks: dict[str, dict[Problem, Config]] = defaultdict(dict)
    for variant in sorted({problem.variant for problem in problems} & model.menus.keys()):
        for name, rule in _rules(model, variant, winners[variant], default):
            for problem in problems:
                if problem.variant == variant:
                    picks[name][problem] = within_k_steps(rule(problem.shape), problem.shape)
    return dict(picks)


def within_k_steps(config: Config, shape: Shape) -> Config:
    most = k_steps(shape, config)
    return (
        config.with_split(most) if SPLIT_AXIS in config.axes and config.split_k > most else config
    )


def _rules(
    model: Model, variant: Variant, winners: Winners, default: Config | None
) -> Iterator[tuple[str, Rule]]:
    single = _best_single_config(model, variant)
    yield "single_config", lambda shape: single
    yield "nearest_shape", _nearest_shape(winners)
    kernels = {kernel.config: kernel for kernel in model.menus[variant]}
    if all(map(has_tile, kernels)):
        yield "tensile_trees", tensile_rule(winners, model.encoder.cu_count)
        yield "xetla", lambda shape: _unsplit(kernels[xetla_pick(list(kernels), shape)])
    if default:
        yield "default", lambda shape: default


def _training_winners(timings: Timings) -> dict[Variant, dict[Shape, Config]]:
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
    problems: Sequence[Sized] = [p for p in model.problems if p.variant == variant]
    problems = problems[:: -(-len(problems) // _SHAPES_TO_CHOOSE_ON)]
    configs = [_unsplit(kernel) for kernel in model.menus[variant]]
    times = model.predict_lists(problems, [configs] * len(problems))
    return configs[int(np.log(times).mean(axis=0).argmin())]


def _unsplit(kernel: Kernel) -> Config:
    return kernel.at(min(kernel.splits, default=1))


def _nearest_shape(winners: Winners) -> Rule:
    configs = list(winners.values())
    logs = np.log(np.array(list(winners), float))
    return lambda shape: configs[
        int(((logs - np.log(np.array(shape, float))) ** 2).sum(1).argmin())
    ]
