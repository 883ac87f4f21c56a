"""Distils a policy from the model, on made-up shapes near those that it was trained on.

A candidate is a kernel and a fill: it splits K until there are about `fill` workgroups for each
CU. A few candidates are chosen to lose the least predicted time, and a tiny net learns to choose
among them.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from heuristics import arithmetic
from heuristics.menus import Kernel, capped
from heuristics.model import Model
from heuristics.net import fit_net
from heuristics.policy import NO_LIMITS, Limits, Policy
from heuristics.timings import Floats, Sized, Sketch
from workloads.dtypes import element_bytes
from workloads.instances import Config
from workloads.ops.base import Shape, Variant

_FILLS = (0.0, 0.5, 1.0, 2.0, 3.0, 4.0)
_MOST_CANDIDATES = 32
_LEAST_GAIN = 1e-4  # in mean log time, for one more candidate
_SHORTLIST_ROWS = 300_000
_JITTER = 0.5  # in log2 of each size

Candidate = tuple[Kernel, float]


def distill(model: Model, variant: Variant, limits: Limits = NO_LIMITS) -> Policy:
    cu_count = model.encoder.cu_count
    known = [_as_stated(problem, variant) for problem in model.problems]
    ranges = [[min(sizes), max(sizes)] for sizes in zip(*known, strict=True)]
    # The work grows with the data behind this variant: there is no more to learn than that.
    ours = [problem.shape for problem in model.problems if problem.variant == variant]
    count = int(np.clip(model.rows * len(ours) // len(known), 200, 6000))
    problems = _made_up(variant, known, ours, ranges, count)

    menu = capped(model.menus[variant], limits.max_split_k)
    everything = [(k, fill) for k in menu for fill in (_FILLS if k.splits[1:] else _FILLS[:1])]
    few = problems[: max(50, min(count // 4, _SHORTLIST_ROWS // len(everything)))]
    candidates = [everything[i] for i in _shortlist(_judge(model, few, everything)[0])]

    time_us, terms = _judge(model, problems, candidates)
    costs = _roofline_costs(model, variant)
    roof = np.array([arithmetic.roofline_us(costs, problem.shape) for problem in problems])
    inputs = np.array([arithmetic.net_inputs(ranges, problem.shape) for problem in problems])
    hidden, weights = fit_net(inputs, terms / roof[:, None, None], time_us / roof[:, None])
    numbers = {
        "cu_count": cu_count,
        "ranges": ranges,
        "roofline": _rounded(costs),
        "hidden": [_rounded(unit) for unit in hidden],
        "candidates": [
            {**_describe(candidate), "weights": _rounded(row)}
            for candidate, row in zip(candidates, weights, strict=True)
        ],
    }
    return Policy(variant, numbers)


def _as_stated(problem: Sized, variant: Variant) -> Shape:
    """The problem's shape as `variant` would state the same work."""
    shape = problem.shape
    same_order = problem.variant.layout[2] == variant.layout[2]
    return shape if same_order else shape._replace(m=shape.n, n=shape.m)


def _made_up(
    variant: Variant,
    known: Sequence[Shape],
    ours: Sequence[Shape],
    ranges: Sequence[Sequence[int]],
    count: int,
) -> list[Sized]:
    rng = np.random.default_rng(0)

    def near(size: int, low: int, high: int) -> int:
        grain = math.gcd(size, 64)  # alignment changes the kernel, so it is kept
        moved = grain * max(1, round(size / grain * 2 ** rng.normal(0, _JITTER)))
        return min(max(moved, low), high)

    problems: list[Sized] = []
    for index in range(count):
        pool = ours if index % 2 else known
        shape = pool[int(rng.integers(len(pool)))]
        m, n, k = (near(shape[i], *ranges[i]) for i in range(3))
        problems.append(Sketch(Shape(m, n, k, shape.batch), variant))
    return problems


def _describe(candidate: Candidate) -> dict[str, Any]:
    kernel, fill = candidate
    return {
        "config": dict(kernel.config.axes),
        "tile": list(kernel.config.tile),
        "occupancy": kernel.occupancy,
        "fill": fill,
        "splits": list(kernel.splits),
    }


def _judge(
    model: Model, problems: Sequence[Sized], candidates: Sequence[Candidate]
) -> tuple[Floats, Floats]:
    """The predicted time, and the cost terms, of each candidate for each problem."""
    described = [(kernel, _describe((kernel, fill))) for kernel, fill in candidates]
    terms, distinct, positions = [], [], []
    for problem in problems:
        shape = problem.shape
        seen: dict[tuple[int, int], int] = {}
        configs: list[Config] = []
        row = []
        for kernel, description in described:
            split, costs = arithmetic.split_and_terms(description, model.encoder.cu_count, shape)
            terms.append(costs)
            # Several fills often come to the same split, which is predicted once.
            row.append(seen.setdefault((id(kernel), split), len(seen)))
            if len(seen) > len(configs):
                configs.append(kernel.at(split))
        distinct.append(configs)
        positions.append(row)
    predicted = model.predict_lists(problems, distinct)
    time_us = np.array([times[row] for times, row in zip(predicted, positions, strict=True)])
    return time_us, np.array(terms).reshape(len(problems), len(candidates), -1)


def _shortlist(time_us: Floats) -> list[int]:
    """Greedily, the candidates whose best gives the least mean log time."""
    logs = np.log(time_us)
    best = logs.max(axis=1) + 1
    chosen: list[int] = []
    while len(chosen) < _MOST_CANDIDATES:
        gains = np.maximum(best[:, None] - logs, 0).mean(axis=0)
        if gains.max() < _LEAST_GAIN:
            break
        chosen.append(int(gains.argmax()))
        best = np.minimum(best, logs[:, chosen[-1]])
    return chosen


def _roofline_costs(model: Model, variant: Variant) -> list[float]:
    """Microseconds: for a launch, a multiply-add, an input element and an output element."""
    roofline = model.encoder.roofline
    return [
        roofline.floor_us,
        2 / roofline.flops_per_us[variant.dtype],
        element_bytes(variant.dtype) / roofline.bytes_per_us,
        element_bytes(variant.out_dtype) / roofline.bytes_per_us,
    ]


def _rounded(values: Sequence[float] | Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
