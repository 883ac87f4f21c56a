"""Simple rules for picking a config, which a policy must beat. Each sees only training data.

The best single config and the nearest size serve any op. The published rules need a GEMM's shape.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tilewright.core.families import tile_count
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem, Shape, Variant
from tilewright.learning.baselines.tensile_trees import tensile_rule
from tilewright.learning.baselines.xetla import has_tile, xetla_pick
from tilewright.learning.candidates import CandidateKernel, CandidateSet, clamp_split
from tilewright.learning.model import Model

if TYPE_CHECKING:  # a GPU host may lack Polars
    from tilewright.learning.family_timings import FamilyTimings

_CK_MAX_SPLIT = 128  # CK's limit, for accuracy

Sizes = tuple[int, ...]
PickRule = Callable[[Sizes], Config]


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
    model: Model, timings: "FamilyTimings", problems: Sequence[Problem], default: Config | None
) -> dict[str, dict[Problem, Config]]:
    """Return each rule's pick for each problem."""
    return rule_picks(model, _training_winners(timings), problems, default)


def rule_picks(
    model: Model,
    winners: Mapping[Problem, Config],
    problems: Sequence[Problem],
    default: Config | None,
) -> dict[str, dict[Problem, Config]]:
    """Return each rule's picks, given the fastest timed config of each training problem."""
    picks: dict[str, dict[Problem, Config]] = defaultdict(dict)
    for variant in sorted({problem.variant for problem in problems} & model.candidates.keys()):
        for name, make_rule in _rules(model, variant, winners, default).items():
            rule = make_rule()
            picks[name] |= {p: rule(p.sizes) for p in problems if p.variant == variant}
    return dict(picks)


def named_rule(
    name: str, model: Model, timings: "FamilyTimings", variant: Variant, default: Config | None
) -> PickRule | None:
    """Return the baseline of this name for a variant, or None if it does not apply there."""
    make_rule = _rules(model, variant, _training_winners(timings), default).get(name)
    return make_rule() if make_rule else None


def _rules(
    model: Model, variant: Variant, winners: Mapping[Problem, Config], default: Config | None
) -> dict[str, Callable[[], PickRule]]:
    """Return a function that makes each rule that applies to the variant, since some take long."""
    known = {problem.sizes: c for problem, c in winners.items() if problem.variant == variant}
    rules: dict[str, Callable[[], PickRule]] = {
        "single_config": lambda: _always(_best_single_config(model, variant))
    }
    if known:
        rules["nearest_shape"] = partial(_nearest_size_rule, known, model.candidates[variant])
    if variant.has_shape:
        rules = {"ck_rule": partial(_ck_rule, model, variant), **rules}
    if variant.has_shape and all(has_tile(kernel.config) for kernel in model.candidates[variant]):
        rules["tensile_trees"] = partial(_tensile_rule, known, model.cu_count)
        rules["xetla"] = partial(_xetla_rule, model.candidates[variant])
    if default:
        rules["default"] = partial(_always, default)
    if variant.has_shape:
        return {name: partial(_with_legal_splits, make_rule) for name, make_rule in rules.items()}
    return rules


def _training_winners(timings: "FamilyTimings") -> dict[Problem, Config]:
    import polars as pl

    best = timings.training.group_by("problem", maintain_order=True).agg(
        pl.col("config").get(pl.col("time_us").arg_min())
    )
    return {parse_problem(key): parse_config(config) for key, config in best.iter_rows()}


def _with_legal_splits(make_rule: Callable[[], PickRule]) -> PickRule:
    rule = make_rule()
    return lambda sizes: clamp_split(rule(sizes), Shape(*sizes))


def _always(config: Config) -> PickRule:
    return lambda _: config


def _ck_rule(model: Model, variant: Variant) -> PickRule:
    kernel = best_kernel_for_ck_rule(model, variant)
    return lambda sizes: ck_occupancy_rule(kernel, Shape(*sizes), model.cu_count)


def _tensile_rule(winners: Mapping[Sizes, Config], cu_count: int) -> PickRule:
    rule = tensile_rule({Shape(*sizes): config for sizes, config in winners.items()}, cu_count)
    return lambda sizes: rule(Shape(*sizes))


def _xetla_rule(candidates: CandidateSet) -> PickRule:
    kernels = {kernel.config: kernel for kernel in candidates}
    return lambda sizes: _least_split(kernels[xetla_pick(list(kernels), Shape(*sizes))])


def _best_single_config(model: Model, variant: Variant) -> Config:
    """Return the unsplit config with the best mean time, as predicted: few run on every problem.

    It is chosen among those that can run on the most training problems.
    """
    problems, candidates = model.sample_problems([variant]), model.candidates[variant]
    coverage = [sum(kernel.accepts(p.sizes) for p in problems) for kernel in candidates]
    most = max(coverage)
    configs = [_least_split(k) for k, n in zip(candidates, coverage, strict=True) if n == most]
    times = model.predict_lists(problems, [configs] * len(problems))
    return configs[int(np.log(times).mean(axis=0).argmin())]


def _least_split(kernel: CandidateKernel) -> Config:
    return kernel.with_split(min(kernel.splits, default=1))


def _nearest_size_rule(winners: Mapping[Sizes, Config], candidates: CandidateSet) -> PickRule:
    """Return a rule that picks the winner of the training problem that is nearest in log space.

    It passes over a winner that has failed at like sizes.
    """
    configs, logs = list(winners.values()), np.log(np.array(list(winners), float))
    limited = {kernel.config: kernel for kernel in candidates if kernel.limits}

    def pick(sizes: Sizes) -> Config:
        distances = ((logs - np.log(np.array(sizes, float))) ** 2).sum(1)
        nearest = configs[int(distances.argmin())]
        if nearest not in limited:
            return nearest
        ranked = (configs[int(index)] for index in distances.argsort(kind="stable"))
        return next((c for c in ranked if c not in limited or limited[c].accepts(sizes)), nearest)

    return pick
