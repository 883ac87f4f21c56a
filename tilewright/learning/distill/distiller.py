"""Distils one variant's policy: predicts times on synthetic sizes, then fits a tree to them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.learning.blas import single_blas_thread
from tilewright.learning.candidates import CandidateKernel, cap_splits, nominal_tile
from tilewright.learning.distill.alternatives import LossSampler
from tilewright.learning.distill.cost_formulas import Leaf, fit_leaves, shortlist
from tilewright.learning.distill.geometry import Geometry
from tilewright.learning.distill.predictions import (
    Choice,
    PredictionTable,
    choices_of,
    mostly_hard_sizes,
    predict_all,
    predict_cells,
    predict_promising,
)
from tilewright.learning.distill.shortlist import (
    choices_within_caps,
    greedy_subset,
    with_always_legal,
    with_every_limit,
)
from tilewright.learning.distill.synthetic_sizes import own_sizes, synthetic_sizes, trained_sizes
from tilewright.learning.distill.tables import assemble
from tilewright.learning.distill.tiling import find_geometry, plain_geometry
from tilewright.learning.distill.tree import grow_tree
from tilewright.learning.learner.formulas import Formula
from tilewright.learning.model import Model
from tilewright.policy import runtime
from tilewright.policy.policy import (
    MAX_TABLE_BYTES,
    NO_CAPS,
    PolicyCaps,
    VariantPolicy,
    exported_bytes,
)

_MAX_TREE_BYTES = MAX_TABLE_BYTES - 5_000  # the rest is for measured winners
_MAX_LEAVES, _MAX_WINNER_LEAVES = 160, 600
_SHAPES_PER_LEAF = 80  # the minimum average
_MIN_SHAPES, _MAX_SHAPES = 160, 24_000
_SHAPES_PER_ROW, _SHAPES_PER_ROOT_OF_ROWS = 12, 275
_SHAPES_PER_PROBLEM, _SHAPES_PER_VARIANT = 120, 200
_DRAWN_PER_KEPT = 3  # sizes; the hard ones are kept more often
_STAGES = 100, 10  # one size in the first number gets every config, and one in the second many
_MANY_CONFIGS, _FEW_CONFIGS = 100, 20
_MAX_POOL, _MIN_POOL, _POOL_GROWTH = 160, 16, 2
_MAX_STEPS = 80
# While m fits in one tile, n sets the number of workgroups. Above that, the area does.
_GEMM_ROOT = 0, 64
_RULE_SHAPES, _MAX_RULE_LEAVES = 3000, 300
_USUAL_LOG2_SIZES = (0, 4, 4), (14, 14, 17)  # the lowest and highest m, n and k


def distill(
    model: Model, variant: Variant, caps: PolicyCaps = NO_CAPS, effort: float = 1.0
) -> VariantPolicy:
    """Return the policy that best follows the model for `variant`, within `caps`.

    The time that this takes, and the size of the policy, are roughly in proportion to `effort`.
    """
    choices = choices_of(cap_splits(model.candidates[variant], caps.max_split_k))
    with single_blas_thread():
        if model.winners_only:
            table = predict_all(model, variant, own_sizes(model, variant), choices)
            table = table.subset(choices_within_caps(table, caps.max_configs))
            return _fit_policy(model, variant, table, _MAX_WINNER_LEAVES, caps, by_votes=True)
        count = _size_count(model, variant, effort)
        table = _predict_in_stages(model, variant, count, choices, caps.max_configs)
        max_leaves = min(_MAX_LEAVES, count // _SHAPES_PER_LEAF)
        return _fit_policy(model, variant, table, max_leaves, caps, by_votes=False)


def distill_rule(
    model: Model, variant: Variant, rule: Callable[[Any], Config]
) -> VariantPolicy | None:
    """Return a policy whose tables pick as a simple rule does, as nearly as a tree can.

    Only candidates are picked: a split that does not exist becomes the nearest that does, and a
    kernel that cannot be trusted is never used. None if the rule picks no other.
    """
    kernels = {kernel.config: kernel for kernel in model.candidates[variant]}
    picks = {}
    for sizes in _sizes_for_a_rule(model, variant):
        pick = rule(sizes)
        kernel, split = (pick.kernel, pick.split_k) if variant.has_shape else (pick, 1)
        if kernel in kernels:
            picks[sizes] = _nearest_split(kernels[kernel], split)
    if not picks:
        return None
    fallbacks = [_nearest_split(pick.kernel, 1) for pick in picks.values()]
    if all(choice.kernel.limits for choice in fallbacks):
        fallbacks += choices_of(model.candidates[variant])
    choices = list(dict.fromkeys([*picks.values(), *fallbacks]))
    # In place of times: the rule's pick is best, then its kernel with the nearest split.
    distance = {
        pick: [
            (c.kernel != pick.kernel) + abs(math.log(c.split / pick.split)) / 10 for c in choices
        ]
        for pick in set(picks.values())
    }
    losses = np.array([distance[pick] for pick in picks.values()], np.float32)
    table = PredictionTable(
        np.array([*picks]), choices, np.ones(len(picks), np.float32), losses, 0 * losses
    )
    table = table.subset(choices_within_caps(table, None))
    with single_blas_thread():
        policy = _fit_policy(model, variant, table, _MAX_RULE_LEAVES, NO_CAPS, by_votes=True)
    return replace(policy, tables={**policy.tables, "most_groups": runtime.MAX_K})


def _sizes_for_a_rule(model: Model, variant: Variant) -> Sequence[tuple[int, ...]]:
    """Return many sizes: a rule wins on little data, which may not show what will be asked."""
    trained = [problem.sizes for problem in model.sample_problems([variant])]
    sizes = synthetic_sizes(model, variant, _RULE_SHAPES)
    if not variant.has_shape:
        return [*trained, *map(tuple, sizes.tolist())]
    usual = sizes[::2, :3]
    usual[:] = 2 ** np.random.default_rng(0).uniform(*_USUAL_LOG2_SIZES, usual.shape)
    return [*map(Shape._make, (*trained, *sizes.tolist()))]


def _nearest_split(kernel: CandidateKernel, split_k: int) -> Choice:
    splits = kernel.splits or (1,)
    return Choice(kernel, min(splits, key=lambda split: max(split / split_k, split_k / split)))


def _size_count(model: Model, variant: Variant, effort: float) -> int:
    """Return how many sizes to draw: more where the model knows more, so a smoke test is quick."""
    by_problems = _SHAPES_PER_VARIANT + _SHAPES_PER_PROBLEM * len(own_sizes(model, variant))
    rows = model.rows + model.prior_rows
    by_rows = min(_SHAPES_PER_ROW * rows, _SHAPES_PER_ROOT_OF_ROWS * math.isqrt(rows))
    count = min(by_rows, by_problems, _MAX_SHAPES)
    return max(int(effort * count), _MIN_SHAPES)


def _predict_in_stages(
    model: Model, variant: Variant, count: int, choices: list[Choice], max_configs: int | None
) -> PredictionTable:
    """Predict fewer choices for more sizes at each stage, and keep those that can be the best."""
    first, second = (max(count // share, _MIN_SHAPES // 4) for share in _STAGES)
    drawn_sizes = synthetic_sizes(model, variant, _DRAWN_PER_KEPT * count)
    at_first, at_second, at_last = np.split(drawn_sizes, [first, _DRAWN_PER_KEPT * second])
    table = predict_all(model, variant, at_first, choices)
    sizes = mostly_hard_sizes(at_second, table, second - first)
    table = predict_promising(model, variant, sizes, table, _MANY_CONFIGS)
    table = table.subset(choices_within_caps(table, max_configs))
    drawn = LossSampler(table).draw(np.arange(second), np.arange(len(table.choices)))
    pool = greedy_subset(drawn, _MAX_POOL, greedy_subset(table.losses, _MAX_POOL))
    # Later sizes will favour some that were only ever close to the best.
    runners_up = table.losses.min(axis=0).argsort(kind="stable").tolist()
    pool = list(dict.fromkeys(pool + runners_up))[: max(_POOL_GROWTH * len(pool), _MIN_POOL)]
    table = table.subset(with_every_limit(pool, table))
    sizes = mostly_hard_sizes(at_last, table, count - second)
    return predict_promising(model, variant, sizes, table, _FEW_CONFIGS)


def _fit_policy(
    model: Model,
    variant: Variant,
    table: PredictionTable,
    max_leaves: int,
    caps: PolicyCaps,
    by_votes: bool,
) -> VariantPolicy:
    """Fit the largest tree whose export is within the size limit."""
    if variant.has_shape:
        tiles = np.array([[*nominal_tile(c.config), c.split] for c in table.choices], float)
        geometry = Geometry(table.sizes, tiles.clip(1, runtime.MAX_K).astype(int), model.cu_count)
    elif by_votes:
        geometry = plain_geometry(table, model.cu_count)
    else:
        grid, loops = model.grid(variant) or Formula(), model.loops(variant)
        geometry = find_geometry(table, variant.dims, grid, loops, model.cu_count)
    fit = _fit_votes if by_votes else partial(_fit_costs, model)
    tables = fit(variant, table, geometry, max_leaves)
    while (size := exported_bytes(tables)) > _MAX_TREE_BYTES and tables["branches"]:
        max_leaves = int(0.95 * len(tables["branches"]) * _MAX_TREE_BYTES / size)
        tables = fit(variant, table, geometry, max_leaves)
    header = {
        "limits": asdict(caps),
        "ranges": [[min(s), max(s)] for s in trained_sizes(model, variant).T.tolist()],
        "cu_count": model.cu_count,
        "most_groups": min(model.max_workgroups, runtime.MAX_K),
    }
    return VariantPolicy(variant, {**header, **geometry.to_json(), **tables, "winners": []})


def _fit_costs(
    model: Model, variant: Variant, table: PredictionTable, geometry: Geometry, max_leaves: int
) -> dict[str, Any]:
    """Return the tables of a tree whose leaves compare costs."""
    root = _GEMM_ROOT if variant.has_shape else None
    tree = grow_tree(geometry.features, table.losses, max_leaves, _SHAPES_PER_LEAF // 4, root)
    shortlists = [shortlist(table, rows) for rows in tree.leaves]
    wanted = np.zeros(table.losses.shape, bool)
    for rows, columns in zip(tree.leaves, shortlists, strict=True):
        wanted[rows[:, None], columns] = True
    table = predict_cells(model, variant, table, wanted)
    steps = min(_MAX_STEPS, len(table.sizes) // 8)
    leaves = fit_leaves(table, geometry, tree.leaves, shortlists, steps)
    alternatives = [*map(LossSampler(table).alternatives, leaves, tree.leaves)]
    spare = with_every_limit(range(min(_MIN_POOL, len(table.choices))), table)
    return assemble(variant, table, geometry, tree.branches, leaves, alternatives, spare)


def _fit_votes(
    variant: Variant, table: PredictionTable, geometry: Geometry, max_leaves: int
) -> dict[str, Any]:
    """Return the tables of a tree whose leaves hold their commonest winner and a fallback."""
    tree = grow_tree(geometry.features, (table.losses > 0).astype(np.float32), max_leaves, 1)
    leaves = []
    for rows in tree.leaves:
        losses = table.losses[rows]
        commonest = int(((losses > 0) + 0.01 * losses).sum(axis=0).argmin())
        chosen = with_always_legal([commonest], losses, table.choices)
        weights = {index: [cost, 0, 0, 0] for cost, index in enumerate(chosen, 1)}
        leaves.append(Leaf(weights, np.full(len(rows), commonest)))
    alternatives: list[list[list[int]]] = [[[] for _ in leaf.weights] for leaf in leaves]
    spare = with_every_limit([index for leaf in leaves for index in leaf.weights], table)
    return assemble(variant, table, geometry, tree.branches, leaves, alternatives, spare)
