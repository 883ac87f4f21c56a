"""The steps of a distillation, and how much work each one gets."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.learning.candidates import Menu, capped, configs_of, nominal_tile
from tilewright.learning.distill.formulas import cost_terms, fit_formulas
from tilewright.learning.distill.shapes import known_shapes, made_up_shapes
from tilewright.learning.distill.shortlist import affordable, greedy, losses, with_unsplit
from tilewright.learning.distill.tree import Tree, grow
from tilewright.learning.learner.threads import one_thread
from tilewright.learning.model import Model
from tilewright.learning.timings import Floats, Indices, Sketch
from tilewright.policy import runtime
from tilewright.policy.policy import (
    MAX_TABLE_BYTES,
    NO_CAPS,
    PolicyCaps,
    VariantPolicy,
    exported_bytes,
    unsplit_axes,
)

_CANDIDATES = 6  # in a leaf; a pick's time grows with this
_MOST_LEAVES, _MOST_WINNER_LEAVES = 144, 600
_MOST_BYTES = MAX_TABLE_BYTES - 4_000  # the rest is for the kernels of measured winners
_SHAPES_IN_LEAF = 50  # on average, at the least
_LEAST_SHAPES, _MOST_SHAPES, _MOST_SHAPES_OF_FAMILY = 160, 24_000, 72_000
_SHAPES_FOR_PROBLEM = 150
_MOST_POOL, _MOST_POOL_ROWS = 160, 3_000_000
_TOLERANCE = 0.12  # in log time: a config this far behind has 1/e of the best one's merit


@dataclass(frozen=True)
class _Lesson:
    """What the model says of a pool of configs."""

    shapes: Sequence[Shape]
    configs: Sequence[Config]
    time_us: Floats

    @cached_property
    def lost(self) -> Floats:
        return losses(self.time_us)

    def only(self, columns: Indices | list[int]) -> "_Lesson":
        return _Lesson(self.shapes, [self.configs[i] for i in columns], self.time_us[:, columns])


def distill(model: Model, variant: Variant, limits: PolicyCaps = NO_CAPS) -> VariantPolicy:
    menu = capped(model.menus[variant], limits.max_split_k)
    with one_thread():
        if model.winners_only:
            shapes = [problem.shape for problem in model.problems if problem.variant == variant]
            lesson = _ask(model, variant, shapes, configs_of(menu))
            lesson = lesson.only(affordable(lesson.lost, lesson.configs, limits.max_configs))
            most_leaves = _MOST_WINNER_LEAVES
        else:
            lesson = _made_up_lesson(model, variant, menu, limits.max_configs)
            most_leaves = min(_MOST_LEAVES, len(lesson.shapes) // _SHAPES_IN_LEAF)
        rule = _fit(model, lesson, most_leaves)
        while (size := exported_bytes(rule)) > _MOST_BYTES and rule["branches"]:
            most_leaves = int(0.9 * len(rule["branches"]) * _MOST_BYTES / size)
            rule = _fit(model, lesson, most_leaves)
    sizes = zip(*known_shapes(model, variant), strict=True)
    numbers = {
        "limits": asdict(limits),
        "ranges": [[min(each), max(each)] for each in sizes],
        "cu_count": model.encoder.cu_count,
        "most_groups": min(model.most_groups, runtime.MAX_K),
    }
    return VariantPolicy(variant, {**numbers, **rule, "winners": []})


def _ask(
    model: Model, variant: Variant, shapes: Sequence[Shape], configs: Sequence[Config]
) -> _Lesson:
    problems = [Sketch(shape, variant) for shape in shapes]
    return _Lesson(shapes, configs, model.predict_table(problems, configs))


def _made_up_lesson(model: Model, variant: Variant, menu: Menu, max_configs: int | None) -> _Lesson:
    """A few shapes judge the whole menu, and all of them the configs that came out well."""
    # The work grows with the data: a smoke test has little to teach, and must stay quick.
    of_family = min(model.rows**2 // 200, _MOST_SHAPES_OF_FAMILY)
    count = min(of_family // len(model.menus), _SHAPES_FOR_PROBLEM * len(model.problems))
    shapes = made_up_shapes(model, variant, min(max(count, _LEAST_SHAPES), _MOST_SHAPES))

    configs = configs_of(menu)
    few = max(32, min(len(shapes) // 12, _MOST_POOL_ROWS // len(configs)))
    trial = _ask(model, variant, shapes[:few], configs)
    trial = trial.only(affordable(trial.lost, configs, max_configs))
    pool = with_unsplit(greedy(trial.lost, _MOST_POOL), trial.lost, trial.configs)
    return _ask(model, variant, shapes, trial.only(pool).configs)


def _fit(model: Model, lesson: _Lesson, most_leaves: int) -> dict[str, Any]:
    """The policy's kernels, branches and leaves."""
    if model.winners_only:
        tree = grow(lesson.shapes, (lesson.lost == 0).astype(float), most_leaves, 1)
        leaves = [_winner_leaf(lesson, rows) for rows in tree.leaves]
    else:
        merit = np.exp(-lesson.lost / _TOLERANCE)
        tree = grow(lesson.shapes, merit, most_leaves, _SHAPES_IN_LEAF // 2)
        leaves = [_leaf(lesson, rows, model.encoder.cu_count) for rows in tree.leaves]
    return _assemble(tree, leaves, lesson.configs)


_Leaf = dict[int, list[int]]  # the weights of each candidate, by its place in the pool


def _leaf(lesson: _Lesson, rows: Indices, cu_count: int) -> _Leaf:
    lost = lesson.lost[rows]
    chosen = with_unsplit(greedy(lost, _CANDIDATES), lost, lesson.configs)
    if len(chosen) > _CANDIDATES:
        chosen = greedy(lost, _CANDIDATES, chosen[-1:])
    shapes, configs = [lesson.shapes[i] for i in rows], [lesson.configs[i] for i in chosen]
    terms = cost_terms(shapes, configs, cu_count)
    best_us = lesson.time_us[rows].min(axis=1)
    steps = min(len(rows), 300)
    return dict(zip(chosen, fit_formulas(terms, lost[:, chosen].T, best_us, steps), strict=True))


def _winner_leaf(lesson: _Lesson, rows: Indices) -> _Leaf:
    """The config that won most often, and one for sizes too small for its split."""
    lost = lesson.lost[rows]
    usual = int(((lost > 0) + 0.01 * lost).sum(axis=0).argmin())
    chosen = with_unsplit([usual], lost, lesson.configs)
    return {index: [cost, 0, 0, 0] for cost, index in enumerate(chosen, 1)}


def _describe(config: Config) -> dict[str, Any]:
    tile = [min(side, runtime.MAX_K) for side in nominal_tile(config)]
    return {"config": unsplit_axes(config), "tile": tile}


def _assemble(tree: Tree, leaves: list[_Leaf], configs: Sequence[Config]) -> dict[str, Any]:
    """Lists each kernel that is used, and each distinct leaf, once."""
    used = {configs[i].kernel: _describe(configs[i]) for leaf in leaves for i in leaf}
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
