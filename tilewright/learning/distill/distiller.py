"""The steps of a distillation, and how much work each one gets."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.learning.candidates import CandidateSet, cap_splits, configs_of, nominal_tile
from tilewright.learning.distill.cost_formulas import cost_terms, fit_formulas
from tilewright.learning.distill.shortlist import (
    configs_within_caps,
    greedy_subset,
    log_losses,
    with_unsplit,
)
from tilewright.learning.distill.tree import DecisionTree, grow_tree
from tilewright.learning.learner.features import is_column_major
from tilewright.learning.learner.net import single_blas_thread
from tilewright.learning.model import Model
from tilewright.learning.timings import BareProblem, Floats, Indices
from tilewright.policy import runtime
from tilewright.policy.policy import (
    MAX_TABLE_BYTES,
    NO_CAPS,
    PolicyCaps,
    VariantPolicy,
    exported_bytes,
    unsplit_axes,
)

# MERGED: The shapes that a policy is distilled on.

# How far each size moves, as a standard deviation in doublings, and the share of shapes that do
# so. The far ones fill the gaps between suites, and teach the leaves at the edge to extrapolate.
_JITTER_SHARES = {0.5: 0.8, 1.5: 0.15, 3.0: 0.05}
_UNMOVED_SHARE = 0.3  # of sizes: a model's widths recur exactly, with other numbers of tokens
_MAX_SYNTHETIC_SIZE = 2**40


def _trained_shapes(model: Model, variant: Variant) -> list[Shape]:
    """Every trained problem's shape, as `variant` would state the same work."""
    return [
        shape
        if is_column_major(other) == is_column_major(variant)
        else shape._replace(m=shape.n, n=shape.m)
        for shape, other in ((problem.shape, problem.variant) for problem in model.problems)
    ]


def _synthetic_shapes(model: Model, variant: Variant, count: int) -> list[Shape]:
    """Half of them near the variant's own problems, and half near any of the family's."""
    rng = np.random.default_rng(0)
    ours = [problem.shape for problem in model.problems if problem.variant == variant]
    pools = (
        np.array(pool).clip(max=_MAX_SYNTHETIC_SIZE)
        for pool in (ours, _trained_shapes(model, variant))
    )
    sizes = np.where(rng.random((count, 1)) < 0.5, *(rng.choice(pool, count) for pool in pools))

    moves = rng.choice(list(_JITTER_SHARES), (count, 1), p=list(_JITTER_SHARES.values()))
    doublings = rng.normal(0, moves, sizes.shape) * (rng.random(sizes.shape) > _UNMOVED_SHARE)
    doublings[sizes[:, 3] == 1, 3] = 0
    grain = np.gcd(sizes, [64, 64, 64, 1])  # alignment changes a kernel's speed, so it is kept
    moved = grain * np.maximum(1, np.round(sizes / grain * 2**doublings)).astype(np.int64)
    return [Shape(*row) for row in moved.tolist()]


_CANDIDATES_PER_LEAF = 6  # in a leaf; a pick's time grows with this
_MAX_LEAVES, _MAX_WINNER_LEAVES = 144, 600
_MAX_TREE_BYTES = MAX_TABLE_BYTES - 4_000  # the rest is for the kernels of measured winners
_SHAPES_PER_LEAF = 50  # on average, at the least
_MIN_SHAPES, _MAX_SHAPES, _MAX_SHAPES_PER_FAMILY = 160, 24_000, 72_000
_SHAPES_PER_PROBLEM = 150
_MAX_POOL, _MAX_POOL_ROWS = 160, 3_000_000
_TOLERANCE = 0.12  # in log time: a config this far behind has 1/e of the best one's merit


@dataclass(frozen=True)
class PredictionTable:
    """What the model says of a pool of configs."""

    shapes: Sequence[Shape]
    configs: Sequence[Config]
    time_us: Floats

    @cached_property
    def lost(self) -> Floats:
        return log_losses(self.time_us)

    def only(self, columns: Indices | list[int]) -> "PredictionTable":
        return PredictionTable(
            self.shapes, [self.configs[i] for i in columns], self.time_us[:, columns]
        )


def distill(model: Model, variant: Variant, limits: PolicyCaps = NO_CAPS) -> VariantPolicy:
    menu = cap_splits(model.candidates[variant], limits.max_split_k)
    with single_blas_thread():
        if model.winners_only:
            shapes = [problem.shape for problem in model.problems if problem.variant == variant]
            lesson = _predict(model, variant, shapes, configs_of(menu))
            lesson = lesson.only(
                configs_within_caps(lesson.lost, lesson.configs, limits.max_configs)
            )
            most_leaves = _MAX_WINNER_LEAVES
        else:
            lesson = _predict_on_synthetic_shapes(model, variant, menu, limits.max_configs)
            most_leaves = min(_MAX_LEAVES, len(lesson.shapes) // _SHAPES_PER_LEAF)
        rule = _fit_tree(model, lesson, most_leaves)
        while (size := exported_bytes(rule)) > _MAX_TREE_BYTES and rule["branches"]:
            most_leaves = int(0.9 * len(rule["branches"]) * _MAX_TREE_BYTES / size)
            rule = _fit_tree(model, lesson, most_leaves)
    sizes = zip(*_trained_shapes(model, variant), strict=True)
    numbers = {
        "limits": asdict(limits),
        "ranges": [[min(each), max(each)] for each in sizes],
        "cu_count": model.encoder.cu_count,
        "most_groups": min(model.max_workgroups, runtime.MAX_K),
    }
    return VariantPolicy(variant, {**numbers, **rule, "winners": []})


def _predict(
    model: Model, variant: Variant, shapes: Sequence[Shape], configs: Sequence[Config]
) -> PredictionTable:
    problems = [BareProblem(shape, variant) for shape in shapes]
    return PredictionTable(shapes, configs, model.predict_table(problems, configs))


def _predict_on_synthetic_shapes(
    model: Model, variant: Variant, menu: CandidateSet, max_configs: int | None
) -> PredictionTable:
    """A few shapes judge the whole menu, and all of them the configs that came out well."""
    # The work grows with the data: a smoke test has little to teach, and must stay quick.
    of_family = min(model.rows**2 // 200, _MAX_SHAPES_PER_FAMILY)
    count = min(of_family // len(model.candidates), _SHAPES_PER_PROBLEM * len(model.problems))
    shapes = _synthetic_shapes(model, variant, min(max(count, _MIN_SHAPES), _MAX_SHAPES))

    configs = configs_of(menu)
    few = max(32, min(len(shapes) // 12, _MAX_POOL_ROWS // len(configs)))
    trial = _predict(model, variant, shapes[:few], configs)
    trial = trial.only(configs_within_caps(trial.lost, configs, max_configs))
    pool = with_unsplit(greedy_subset(trial.lost, _MAX_POOL), trial.lost, trial.configs)
    return _predict(model, variant, shapes, trial.only(pool).configs)


def _fit_tree(model: Model, lesson: PredictionTable, most_leaves: int) -> dict[str, Any]:
    """The policy's kernels, branches and leaves."""
    if model.winners_only:
        tree = grow_tree(lesson.shapes, (lesson.lost == 0).astype(float), most_leaves, 1)
        leaves = [_winner_leaf(lesson, rows) for rows in tree.leaves]
    else:
        merit = np.exp(-lesson.lost / _TOLERANCE)
        tree = grow_tree(lesson.shapes, merit, most_leaves, _SHAPES_PER_LEAF // 2)
        leaves = [_fit_leaf(lesson, rows, model.encoder.cu_count) for rows in tree.leaves]
    return _assemble(tree, leaves, lesson.configs)


_Leaf = dict[int, list[int]]  # the weights of each candidate, by its place in the pool


def _fit_leaf(lesson: PredictionTable, rows: Indices, cu_count: int) -> _Leaf:
    lost = lesson.lost[rows]
    chosen = with_unsplit(greedy_subset(lost, _CANDIDATES_PER_LEAF), lost, lesson.configs)
    if len(chosen) > _CANDIDATES_PER_LEAF:
        chosen = greedy_subset(lost, _CANDIDATES_PER_LEAF, chosen[-1:])
    shapes, configs = [lesson.shapes[i] for i in rows], [lesson.configs[i] for i in chosen]
    terms = cost_terms(shapes, configs, cu_count)
    best_us = lesson.time_us[rows].min(axis=1)
    steps = min(len(rows), 300)
    return dict(zip(chosen, fit_formulas(terms, lost[:, chosen].T, best_us, steps), strict=True))


def _winner_leaf(lesson: PredictionTable, rows: Indices) -> _Leaf:
    """The config that won most often, and one for sizes too small for its split."""
    lost = lesson.lost[rows]
    usual = int(((lost > 0) + 0.01 * lost).sum(axis=0).argmin())
    chosen = with_unsplit([usual], lost, lesson.configs)
    return {index: [cost, 0, 0, 0] for cost, index in enumerate(chosen, 1)}


def _kernel_entry(config: Config) -> dict[str, Any]:
    tile = [min(side, runtime.MAX_K) for side in nominal_tile(config)]
    return {"config": unsplit_axes(config), "tile": tile}


def _assemble(tree: DecisionTree, leaves: list[_Leaf], configs: Sequence[Config]) -> dict[str, Any]:
    """Lists each kernel that is used, and each distinct leaf, once."""
    used = {configs[i].kernel: _kernel_entry(configs[i]) for leaf in leaves for i in leaf}
    place = {kernel: index for index, kernel in enumerate(used)}
    distinct: list[list[list[int]]] = []
    renumbered = {}
    for number, leaf in enumerate(leaves):
        rows = [[place[configs[i].kernel], configs[i].split_k, *leaf[i]] for i in leaf]
        if rows not in distinct:
            distinct.append(rows)
        renumbered[-1 - number] = -1 - distinct.index(rows)
    branches = [[*row[:2], *(renumbered.get(to, to) for to in row[2:])] for row in tree.branches]
    return {"kernels": list(used.values()), "branches": branches, "leaves": distinct}
