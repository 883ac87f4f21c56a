"""Distils one variant's policy: predicts times on synthetic shapes, then fits a tree to them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import BareProblem, Shape, Variant
from tilewright.learning.blas import single_blas_thread
from tilewright.learning.candidates import (
    CandidateKernel,
    CandidateSet,
    cap_splits,
    configs_of,
    nominal_tile,
)
from tilewright.learning.distill.cost_formulas import cost_terms, fit_formulas
from tilewright.learning.distill.shortlist import (
    configs_within_caps,
    greedy_subset,
    log_losses,
    with_unsplit,
)
from tilewright.learning.distill.tree import DecisionTree, grow_tree
from tilewright.learning.learner.gemm_features import is_column_major
from tilewright.learning.model import Model
from tilewright.learning.timings import Floats, Indices
from tilewright.policy import runtime
from tilewright.policy.policy import (
    MAX_TABLE_BYTES,
    NO_CAPS,
    PolicyCaps,
    VariantPolicy,
    exported_bytes,
    unsplit_axes,
)

# How far each size moves, as a standard deviation in doublings, and the share of shapes that do
# so. The far ones fill the gaps between suites, and teach the leaves at the edge to extrapolate.
_JITTER_SHARES = {0.5: 0.8, 1.5: 0.15, 3.0: 0.05}
_UNMOVED_SHARE = 0.3  # of sizes: a network's widths recur exactly, with other token counts
_MAX_SYNTHETIC_SIZE = 2**40

_CANDIDATES_PER_LEAF = 6  # the time to make a pick grows with this
_MAX_LEAVES, _MAX_WINNER_LEAVES = 144, 600
_MAX_TREE_BYTES = MAX_TABLE_BYTES - 4_000  # the rest is for the kernels of measured winners
_SHAPES_PER_LEAF = 50  # the minimum average
_MIN_SHAPES, _MAX_SHAPES, _MAX_SHAPES_PER_FAMILY = 160, 24_000, 72_000
_SHAPES_PER_PROBLEM = 150
_RULE_SHAPES, _MAX_RULE_LEAVES = 3000, 300
_USUAL_LOG2_SIZES = (0, 4, 4), (14, 14, 17)  # the lowest and highest m, n and k
_MAX_POOL, _MAX_POOL_ROWS = 160, 3_000_000
_TOLERANCE = 0.12  # in log time: a config this far behind has 1/e of the best one's merit

_Leaf = dict[int, list[int]]  # the weights of each candidate, by its index in the pool


@dataclass(frozen=True)
class PredictionTable:
    """The model's predicted times, shapes x configs."""

    shapes: Sequence[Shape]
    configs: Sequence[Config]
    time_us: Floats

    @cached_property
    def losses(self) -> Floats:
        return log_losses(self.time_us)

    def subset(self, columns: Indices | list[int]) -> "PredictionTable":
        configs = [self.configs[index] for index in columns]
        return PredictionTable(self.shapes, configs, self.time_us[:, columns])


def distill(model: Model, variant: Variant, caps: PolicyCaps = NO_CAPS) -> VariantPolicy:
    """Return the policy that best follows the model for `variant`, within `caps`."""
    candidates = cap_splits(model.candidates[variant], caps.max_split_k)
    with single_blas_thread():
        if model.winners_only:
            shapes = [problem.shape for problem in model.problems if problem.variant == variant]
            table = _predict(model, variant, shapes, configs_of(candidates))
            table = table.subset(configs_within_caps(table.losses, table.configs, caps.max_configs))
            max_leaves = _MAX_WINNER_LEAVES
        else:
            table = _predict_on_synthetic_shapes(model, variant, candidates, caps.max_configs)
            max_leaves = min(_MAX_LEAVES, len(table.shapes) // _SHAPES_PER_LEAF)
        return _fit_policy(model, variant, table, max_leaves, caps, model.winners_only)


def distill_rule(
    model: Model, variant: Variant, rule: Callable[[Shape], Config]
) -> VariantPolicy | None:
    """Return a policy whose tables pick as a simple rule does, as nearly as a tree can.

    Only candidates are picked: a split that does not exist becomes the nearest that does, and a
    kernel that cannot be trusted is never used. None if the rule picks no other.
    """
    kernels = {kernel.config: kernel for kernel in model.candidates[variant]}
    trained = [problem.shape for problem in model.sample_problems([variant])]
    # A rule wins where there is little data, so the trained shapes may not show what is asked for.
    near = _synthetic_shapes(model, variant, _RULE_SHAPES // 2)
    sizes = 2 ** np.random.default_rng(0).uniform(*_USUAL_LOG2_SIZES, (len(near), 3))
    usual = [
        Shape(m, n, k, other.batch)
        for (m, n, k), other in zip(sizes.astype(int).tolist(), near, strict=True)
    ]
    picks = {
        shape: _nearest_split(kernels[pick.kernel], pick.split_k)
        for shape in (*trained, *near, *usual)
        if (pick := rule(shape)).kernel in kernels
    }
    if not picks:
        return None
    unsplit = (_nearest_split(kernels[pick.kernel], 1) for pick in picks.values())
    configs = list(dict.fromkeys([*picks.values(), *unsplit]))
    # In place of times: the rule's pick is best, then its kernel with the nearest split.
    distance = {
        pick: [
            (c.kernel != pick.kernel) + abs(math.log(c.split_k / pick.split_k)) / 10
            for c in configs
        ]
        for pick in set(picks.values())
    }
    table = PredictionTable(list(picks), configs, np.exp([distance[p] for p in picks.values()]))
    table = table.subset(configs_within_caps(table.losses, configs, None))
    policy = _fit_policy(model, variant, table, _MAX_RULE_LEAVES, NO_CAPS, by_votes=True)
    return replace(policy, tables={**policy.tables, "most_groups": runtime.MAX_K})


def _nearest_split(kernel: CandidateKernel, split_k: int) -> Config:
    splits = kernel.splits or (1,)
    return kernel.with_split(min(splits, key=lambda split: max(split / split_k, split_k / split)))


def _fit_policy(
    model: Model,
    variant: Variant,
    table: PredictionTable,
    max_leaves: int,
    caps: PolicyCaps,
    by_votes: bool,
) -> VariantPolicy:
    """Fit the largest tree whose export is within the size limit."""
    cu_count = model.cu_count
    tables = _fit_tree(table, max_leaves, cu_count, by_votes)
    while (size := exported_bytes(tables)) > _MAX_TREE_BYTES and tables["branches"]:
        max_leaves = int(0.9 * len(tables["branches"]) * _MAX_TREE_BYTES / size)
        tables = _fit_tree(table, max_leaves, cu_count, by_votes)
    sizes = zip(*_trained_shapes(model, variant), strict=True)
    numbers = {
        "limits": asdict(caps),
        "ranges": [[min(values), max(values)] for values in sizes],
        "cu_count": cu_count,
        "most_groups": min(model.max_workgroups, runtime.MAX_K),
    }
    return VariantPolicy(variant, {**numbers, **tables, "winners": []})


def _predict(
    model: Model, variant: Variant, shapes: Sequence[Shape], configs: Sequence[Config]
) -> PredictionTable:
    problems = [BareProblem(shape, variant) for shape in shapes]
    return PredictionTable(shapes, configs, model.predict_table(problems, configs))


def _predict_on_synthetic_shapes(
    model: Model, variant: Variant, candidates: CandidateSet, max_configs: int | None
) -> PredictionTable:
    """Shortlist the configs on a few synthetic shapes, then predict the shortlist on them all."""
    # The number of shapes grows with the data, so that a smoke test stays quick.
    family_budget = min(model.rows**2 // 200, _MAX_SHAPES_PER_FAMILY)
    count = min(family_budget // len(model.candidates), _SHAPES_PER_PROBLEM * len(model.problems))
    shapes = _synthetic_shapes(model, variant, min(max(count, _MIN_SHAPES), _MAX_SHAPES))

    configs = configs_of(candidates)
    trial_count = max(32, min(len(shapes) // 12, _MAX_POOL_ROWS // len(configs)))
    trial = _predict(model, variant, shapes[:trial_count], configs)
    trial = trial.subset(configs_within_caps(trial.losses, configs, max_configs))
    pool = with_unsplit(greedy_subset(trial.losses, _MAX_POOL), trial.losses, trial.configs)
    return _predict(model, variant, shapes, trial.subset(pool).configs)


def _trained_shapes(model: Model, variant: Variant) -> list[Shape]:
    """Return each training shape, transposed where its C has the other layout than `variant`'s."""
    return [
        shape
        if is_column_major(other) == is_column_major(variant)
        else shape._replace(m=shape.n, n=shape.m)
        for shape, other in ((problem.shape, problem.variant) for problem in model.problems)
    ]


def _synthetic_shapes(model: Model, variant: Variant, count: int) -> list[Shape]:
    """Return random shapes: half near the variant's problems, half near any of the family's."""
    rng = np.random.default_rng(0)
    variant_shapes = [problem.shape for problem in model.problems if problem.variant == variant]
    pools = (
        np.array(pool).clip(max=_MAX_SYNTHETIC_SIZE)
        for pool in (variant_shapes, _trained_shapes(model, variant))
    )
    sizes = np.where(rng.random((count, 1)) < 0.5, *(rng.choice(pool, count) for pool in pools))

    deviations = rng.choice(list(_JITTER_SHARES), (count, 1), p=list(_JITTER_SHARES.values()))
    doublings = rng.normal(0, deviations, sizes.shape) * (rng.random(sizes.shape) > _UNMOVED_SHARE)
    doublings[sizes[:, 3] == 1, 3] = 0
    alignment = np.gcd(sizes, [64, 64, 64, 1])  # alignment changes a kernel's speed, so it is kept
    moved = alignment * np.maximum(1, np.round(sizes / alignment * 2**doublings)).astype(np.int64)
    return [Shape(*row) for row in moved.tolist()]


def _fit_tree(
    table: PredictionTable, max_leaves: int, cu_count: int, by_votes: bool
) -> dict[str, Any]:
    """Return the kernels, branches and leaves. `by_votes` gives a leaf its commonest winner."""
    if by_votes:
        tree = grow_tree(table.shapes, (table.losses == 0).astype(float), max_leaves, 1)
        leaves = [_winner_leaf(table, rows) for rows in tree.leaves]
    else:
        merit = np.exp(-table.losses / _TOLERANCE)
        tree = grow_tree(table.shapes, merit, max_leaves, _SHAPES_PER_LEAF // 2)
        leaves = [_fit_leaf(table, rows, cu_count) for rows in tree.leaves]
    return _assemble(tree, leaves, table.configs)


def _fit_leaf(table: PredictionTable, rows: Indices, cu_count: int) -> _Leaf:
    """Choose a leaf's candidates, and fit their cost formulas."""
    losses = table.losses[rows]
    chosen = with_unsplit(greedy_subset(losses, _CANDIDATES_PER_LEAF), losses, table.configs)
    if len(chosen) > _CANDIDATES_PER_LEAF:
        chosen = greedy_subset(losses, _CANDIDATES_PER_LEAF, chosen[-1:])
    shapes, configs = [table.shapes[i] for i in rows], [table.configs[i] for i in chosen]
    terms = cost_terms(shapes, configs, cu_count)
    best_us = table.time_us[rows].min(axis=1)
    steps = min(len(rows), 300)
    return dict(zip(chosen, fit_formulas(terms, losses[:, chosen].T, best_us, steps), strict=True))


def _winner_leaf(table: PredictionTable, rows: Indices) -> _Leaf:
    """Return a leaf of the commonest winner, with an unsplit config for sizes too small for it."""
    losses = table.losses[rows]
    commonest = int(((losses > 0) + 0.01 * losses).sum(axis=0).argmin())
    chosen = with_unsplit([commonest], losses, table.configs)
    return {index: [cost, 0, 0, 0] for cost, index in enumerate(chosen, 1)}


def _kernel_entry(config: Config) -> dict[str, Any]:
    tile = [min(side, runtime.MAX_K) for side in nominal_tile(config)]
    return {"config": unsplit_axes(config), "tile": tile}


def _assemble(tree: DecisionTree, leaves: list[_Leaf], configs: Sequence[Config]) -> dict[str, Any]:
    """Return the tree in the policy's stored form, with each kernel and distinct leaf once."""
    used = {configs[i].kernel: _kernel_entry(configs[i]) for leaf in leaves for i in leaf}
    index_of = {kernel: index for index, kernel in enumerate(used)}
    distinct: list[list[list[int]]] = []
    renumbered = {}
    for number, leaf in enumerate(leaves):
        rows = [[index_of[configs[i].kernel], configs[i].split_k, *leaf[i]] for i in leaf]
        if rows not in distinct:
            distinct.append(rows)
        renumbered[-1 - number] = -1 - distinct.index(rows)
    branches = [[*row[:2], *(renumbered.get(to, to) for to in row[2:])] for row in tree.branches]
    return {"kernels": list(used.values()), "branches": branches, "leaves": distinct}
