"""Finds a kernel's launch grid and loops from its timings.

A device with too few programs, or with a last wave that is nearly empty, is slow in a way that
depends on the number of programs alone. So a formula for that number is scored by how much of the
timings a few such curves explain, beyond what each problem and each axis value explain.
"""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Self

import numpy as np

from tilewright.learning.learner.formulas import Columns, Formula, Tiling, simple_formulas, tilings
from tilewright.learning.timings import Floats, Floats32, Indices

_OVERHEAD_SHARE = 0.7  # of the fastest time, taken for the cost of a launch
_PROBLEM_RIDGE, _RIDGE = 2.0, 0.1
_COST_PER_NAME = 6.0  # the fall in deviance for which a formula may name one more size or axis
_MIN_GAIN_PER_NAME = 0.005  # likewise, in the log of the squared error
_MAX_MOVES = 8
_BEAM_WIDTH, _STARTS_PER_WIDTH = 4, 600
_FORMULAS_PER_CHUNK = 128
_SWEEPS = 12  # of coordinate descent
_EXACT = 1e-4  # in the variance of a log
_MAX_LOG = 60.0  # so that a product of huge sizes fits in 32 bits


class FormulaSearch:
    """Tries formulas on the sizes and axes of some rows."""

    def __init__(self, sizes: Columns, axes: Columns, rows: int, effort: float) -> None:
        self._effort = min(effort, 1) ** 0.5
        self._sizes, self._axes, self._rows = sizes, axes, rows
        self._dims = [dim for dim, values in sizes.items() if np.ptp(values) > 0]
        self._tilings = tilings(self._dims, list(axes))
        self._tile_logs = cache(lambda tiling: _logs(tiling.count_and_fill(sizes, axes)))
        self._size_logs = {name: _logs(values) for name, values in sizes.items()}
        self._axis_logs = {name: _logs(values) for name, values in axes.items()}

    def match(self, values: Floats) -> tuple[Formula, bool]:
        """Return the formula that is nearest to `values`, and whether it gives them exactly."""
        wanted = _logs(values)

        def costs(formulas: Sequence[Formula]) -> Floats:
            variances: Floats = (self._logs(formulas) - wanted).var(axis=1, dtype=float)
            return np.log(variances + _EXACT / 10)

        found = replace(self._cheapest(costs, []), scale=1.0)
        ratios = values / found.evaluate(self._sizes, self._axes, self._rows)
        return replace(found, scale=float(np.median(ratios))), bool(np.log(ratios).var() < _EXACT)

    def regression(
        self, problem_index: Indices, config_columns: Floats, time_us: Floats, weights: Floats
    ) -> "Regression":
        """Return the regression of these rows' log times on their problems, sizes and configs."""
        problems = np.eye(problem_index.max() + 1)[problem_index] / _PROBLEM_RIDGE**0.5
        sizes = [logs - logs.mean() for logs in self._size_logs.values()]
        axes = [logs - logs.mean() for logs in self._axis_logs.values()]
        pairs = [*itertools.product(sizes, axes), *itertools.combinations(axes, 2)]
        trends = [*sizes, *axes, *(first * second for first, second in pairs)]
        targets = np.log(time_us - _OVERHEAD_SHARE * time_us.min())
        # Time levels off for small problems, whatever their grid.
        design = np.column_stack([np.ones(self._rows), *sizes])
        work = design @ np.linalg.lstsq(design, targets, rcond=1e-2)[0]
        trends += [np.maximum(work, knot) for knot in np.quantile(work, [0.15, 0.35, 0.6])]
        others = (
            np.column_stack([np.full(self._rows, 100.0), config_columns, *trends]) / _RIDGE**0.5
        )
        return Regression(np.hstack([problems, others]), targets, weights)

    def grid(self, regression: "Regression", cu_count: int, starts: Sequence[Formula]) -> Formula:
        """Return the number of programs that best explains the times."""
        # What a loop's padding and length explain must not pass for the grid's effect.
        simple = [self._tile_logs(tiling) for tiling in self._tilings if tiling.length == 2]
        regression = regression.including(
            [curve for count, fill in simple for curve in (fill, np.exp(-count / 2))]
        )

        def costs(formulas: Sequence[Formula]) -> Floats:
            errors = regression.errors(_wave_curves(self._logs(formulas), cu_count))
            return np.where([bool(formula.dims) for formula in formulas], errors, regression.error)

        return self._cheapest(costs, starts)

    def loops(self, regression: "Regression", grid: Formula, cu_count: int) -> list[Tiling]:
        """Return what each axis outside the grid tiles, if its padding costs time."""
        free = [a for a in self._axes if a not in (*grid.axes, *(t.axis for t in grid.tiled))]
        options = [t for t in self._tilings if t.axis in free and not t.groups]
        options += [t._replace(slices=axis) for t in options for axis in grid.axes]
        regression = regression.including(list(_wave_curves(self._logs([grid]), cu_count)[0]))
        found: list[Tiling] = []
        while options:
            fills = np.array([self._tile_logs(tiling)[1] for tiling in options])
            curves = -np.stack([fills, np.exp(fills)], axis=1)
            costs = regression.errors(curves)
            costs += self._penalty * np.array([tiling.length - 1 for tiling in options])
            if costs[best := int(costs.argmin())] >= regression.error:
                break
            found.append(options[best])
            regression = regression.including(list(curves[best]))
            options = [tiling for tiling in options if tiling.axis != found[-1].axis]
        return found

    @property
    def _penalty(self) -> float:
        return max(_COST_PER_NAME / self._rows, _MIN_GAIN_PER_NAME)

    def _cheapest(
        self, costs_of: Callable[[Sequence[Formula]], Floats], starts: Sequence[Formula]
    ) -> Formula:
        """Try the simple formulas, then change one factor at a time of the cheapest few."""
        axes, width = list(self._axes), math.ceil(_BEAM_WIDTH * self._effort)
        simple = itertools.islice(simple_formulas(self._dims, axes), _STARTS_PER_WIDTH * width)
        costs: dict[Formula, float] = {}
        tried, expanded = [*starts, *simple], set[Formula]()
        for _ in range(_MAX_MOVES):
            new = [formula for formula in dict.fromkeys(tried) if formula not in costs]
            for start in range(0, len(new), _FORMULAS_PER_CHUNK):
                chunk = new[start : start + _FORMULAS_PER_CHUNK]
                penalties = self._penalty * np.array([formula.length for formula in chunk])
                costs.update(zip(chunk, (costs_of(chunk) + penalties).tolist(), strict=True))
            beam = [f for f in sorted(costs, key=costs.__getitem__)[:width] if f not in expanded]
            if not beam:
                break
            expanded.update(beam)
            tried = [new for f in beam for new in f.neighbours(self._dims, axes, self._tilings)]
        return min(costs, key=costs.__getitem__)

    def _logs(self, formulas: Sequence[Formula]) -> Floats32:
        table = np.empty((len(formulas), self._rows), np.float32)
        for row, formula in zip(table, formulas, strict=True):
            row[:] = np.log(formula.scale)
            for tiling in formula.tiled:
                row += self._tile_logs(tiling)[0]
            for name in formula.sizes:
                row += self._size_logs[name]
            for name in formula.axes:
                row += self._axis_logs[name]
        return table


def _logs(values: Floats | Sequence[Floats]) -> Floats32:
    logs: Floats32 = np.log(values).astype(np.float32)
    return logs


def _wave_curves(log_programs: Floats32, cu_count: int) -> Floats32:
    """Return formulas x curves x rows: the ways in which time may depend on the programs."""
    per_cu = np.minimum(log_programs - np.float32(np.log(cu_count)), _MAX_LOG)
    waves = np.log(np.ceil(np.exp(per_cu) * np.float32(1 - 1e-5)))
    idle, latency = np.maximum(-per_cu, 0), np.maximum(np.float32(np.log(4)) - per_cu, 0)
    padding = per_cu - per_cu.mean(axis=1, keepdims=True)  # the sizes and axes explain the rest
    return np.stack([padding, idle, latency, waves - per_cu], axis=1)


class Regression:
    """A weighted ridge regression that says how much further inputs would lower its error."""

    def __init__(self, inputs: Floats, targets: Floats, weights: Floats) -> None:
        self._roots = np.sqrt(weights / weights.mean()).astype(np.float32)
        self._basis = np.empty((len(targets), 0), np.float32)
        self._targets = (targets - targets.mean()) * self._roots
        self._extend(inputs * self._roots[:, None], 1.0)

    def including(self, curves: Sequence[Floats32]) -> Self:
        """Return the regression with these inputs too."""
        larger = copy.copy(self)
        if curves:
            larger._extend((np.array(curves, float) * self._roots).T, _RIDGE)
        return larger

    def _extend(self, inputs: Floats, ridge: float) -> None:
        rest = inputs - self._basis @ (self._basis.T @ inputs)
        factor = np.linalg.cholesky(inputs.T @ rest + ridge * np.eye(inputs.shape[1]))
        self._basis = np.hstack([self._basis, rest @ np.linalg.inv(factor).T], dtype=np.float32)
        residuals = self._targets - self._basis @ (self._basis.T @ self._targets)
        self._residuals = residuals.astype(np.float32)
        self._squares = max(float(residuals @ self._targets), 1e-6)

    @property
    def error(self) -> float:
        """The log of the squared error."""
        return float(np.log(self._squares))

    def errors(self, curves: Floats32) -> Floats:
        """Return the `error` with each candidate's curves, given as candidates x curves x rows.

        A curve can only add time, so its slope is not negative.
        """
        curves = curves * self._roots
        flat = curves.reshape(-1, curves.shape[2])
        known = (flat @ self._basis).reshape(*curves.shape[:2], -1)
        products = np.vecdot(curves[:, :, None], curves[:, None]).astype(float)
        ridge = (_RIDGE + 1e-5 * products) * np.eye(curves.shape[1])  # also covers rounding
        gram = products - known @ known.swapaxes(1, 2) + ridge
        wanted = (flat @ self._residuals).reshape(curves.shape[:2])
        slopes = np.zeros(wanted.shape)
        for curve in [*range(curves.shape[1])] * _SWEEPS:
            change = (wanted[:, curve] - np.vecdot(gram[:, curve], slopes)) / gram[:, curve, curve]
            slopes[:, curve] = np.maximum(slopes[:, curve] + change, 0)
        gains = np.vecdot(slopes, 2 * wanted - np.vecdot(gram, slopes[:, None]))
        errors: Floats = np.log((self._squares - gains).clip(min=1e-3 * self._squares))
        return errors
