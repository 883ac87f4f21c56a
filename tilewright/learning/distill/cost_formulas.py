"""Chooses each leaf's candidates and fits their cost formulas, for all the leaves at once.

No weight is negative, so a cost grows with the work even far outside the trained range.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.learning.distill.geometry import Geometry
from tilewright.learning.distill.predictions import ILLEGAL_LOSS, PredictionTable
from tilewright.learning.distill.shortlist import greedy_subset, with_always_legal
from tilewright.learning.timings import Floats32, Indices

CANDIDATES_PER_LEAF = 6  # the time to make a pick grows with this

_TRIED_PER_LEAF = 9  # all get a formula, and those that the leaf misses least are then dropped
_MIN_GAIN = 3e-4  # in a leaf's mean log time, to justify a candidate's bytes
_SHARPNESS = (50.0, 250.0)  # the softmax's inverse temperature, at the first and last step
_TEACHER_SHARPNESS = 40.0  # the same, for matching the model's whole ranking
_TEACHER_WEIGHT, _PICK_WEIGHT = 3.0, 0.3  # the ranking has more to learn from, so it overfits less
_MAX_TERM_IN_GRADIENT = 8.0  # times the term's mean, so that no far size rules a step
_LEARNING_RATE = 0.012
_REGULARISATION = 0.5  # an L2 pull towards the initial weights; the loss is summed over problems
_RIDGE, _SWEEPS = 1e-3, 60  # the ridge shares weight among terms that a leaf cannot tell apart
_RESOLUTION = 300  # rounding a weight moves a cost by about one part in this many
_MAX_WEIGHT = 2**28  # so that no cost overflows
_ILLEGAL_COST = 1e3


class Leaf(NamedTuple):
    weights: dict[int, list[int]]  # of each candidate, by its index in the table's choices
    picks: Indices  # the candidate that each of the leaf's problems gets, by the same index


def shortlist(table: PredictionTable, rows: Indices) -> list[int]:
    """Return the choices that are tried as candidates of the leaf that holds these rows."""
    losses = table.losses[rows]
    chosen = greedy_subset(losses, _TRIED_PER_LEAF)
    return chosen if table.can_drop_splits else with_always_legal(chosen, losses, table.choices)


def fit_leaves(
    table: PredictionTable,
    geometry: Geometry,
    leaves: Sequence[Indices],
    shortlists: Sequence[list[int]],
    steps: int,
) -> list[Leaf]:
    """Return the candidates and weights of the leaves, each given as the indices of its rows."""
    fit = _Fit(table, geometry, leaves, shortlists)
    fit.refine(steps // 2)
    while len(fit.columns) > CANDIDATES_PER_LEAF:
        fit.drop_least_missed()
    fit.refine(steps // 2)
    for _ in range(CANDIDATES_PER_LEAF - 1):
        fit.blank_needless()
    fit.refine(steps // 2)
    return fit.leaves()


class _Fit:
    """The state of the fit. Each array's last two axes are candidates, then leaves or rows."""

    def __init__(
        self,
        table: PredictionTable,
        geometry: Geometry,
        leaves: Sequence[Indices],
        shortlists: Sequence[list[int]],
    ) -> None:
        self.counts = np.array([len(rows) for rows in leaves])
        self.starts, rows = np.cumsum(self.counts) - self.counts, np.concatenate(leaves)
        width = max(map(len, shortlists))
        self.columns = np.array([each + [-1] * (width - len(each)) for each in shortlists]).T
        is_safe = [table.can_drop_splits or choice.is_always_legal for choice in table.choices]
        self.is_always_legal = np.array([*is_safe, False])[self.columns]

        columns = self._by_row(self.columns)
        self.losses = np.where(columns < 0, np.float32(ILLEGAL_LOSS), table.losses[rows, columns])
        # Normalise each term by its mean over the rows at which its candidate is nearly the best.
        relative = geometry.cost_terms(rows, columns) / table.best_us[rows]
        weight = (self.losses < ILLEGAL_LOSS) * (np.exp(-4 * self.losses) + 0.01)
        weight /= self._by_row(self._by_leaf(weight) + 1e-9)
        self.scale = self._by_leaf(relative * weight)
        self.scale[self.scale == 0] = np.inf
        self.terms = (relative / self._by_row(self.scale)).clip(max=1e6).astype(np.float32)
        self.weights = self.start = self._least_squares(weight)

    def _by_row(self, values: np.ndarray) -> np.ndarray:
        return np.repeat(values, self.counts, axis=-1)

    def _by_leaf(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, self.starts, axis=-1)

    def _least_squares(self, weight: Floats32) -> Floats32:
        """Return the non-negative fit to each candidate's relative times, by coordinate descent."""
        design = self.terms * np.exp(-self.losses)
        weighted = design * weight
        gram = np.array([self._by_leaf(design * term) for term in weighted])
        target = self._by_leaf(weighted)
        weights = np.zeros(target.shape, np.float32)
        for _ in range(_SWEEPS):
            for term, row in enumerate(gram):
                others = (row * weights).sum(axis=0) - row[term] * weights[term]
                weights[term] = np.maximum(0, (target[term] - others) / (row[term] + _RIDGE))
        return weights

    def _costs(self) -> Floats32:
        costs: Floats32 = np.einsum("tcr,tcr->cr", self.terms, self._by_row(self.weights))
        costs += (self.losses == ILLEGAL_LOSS) * np.float32(_ILLEGAL_COST)
        return costs

    def refine(self, steps: int) -> None:
        """Minimise, with Adam, two measures of a softmax of the costs.

        They are the expected loss of a pick drawn from it, and its cross-entropy with a softmax of
        the model's losses.
        """
        taught = _softmax(self.losses, _TEACHER_SHARPNESS)
        terms = self.terms.clip(max=_MAX_TERM_IN_GRADIENT)
        mean, square = np.zeros_like(self.start), np.zeros_like(self.start)
        for step, sharpness in enumerate(np.geomspace(*_SHARPNESS, steps).tolist()):
            costs = self._costs()
            chance = _softmax(costs, sharpness)
            regret = (chance * self.losses).sum(axis=0) - self.losses
            slope = _PICK_WEIGHT * sharpness * chance * regret
            slope += _TEACHER_WEIGHT * (taught - _softmax(costs, _TEACHER_SHARPNESS))
            gradient = self._by_leaf(terms * slope)
            gradient += 2 * _REGULARISATION * (self.weights - self.start)
            mean += 0.2 * (gradient - mean)
            square += (gradient**2 - square) / min(step + 1, 50)
            change = _LEARNING_RATE * (1 - step / steps) * mean / (np.sqrt(square) + 1e-2)
            self.weights = np.maximum(self.weights - change, 0)

    def _missed(self) -> Floats32:
        """Return what each candidate's runners-up would lose in its place."""
        best_two = np.argsort(self._costs(), axis=0, kind="stable")[:2]
        first, second = np.take_along_axis(self.losses, best_two[[0, -1]], axis=0)
        is_pick = np.arange(len(self.columns))[:, None] == best_two[0]
        missed: Floats32 = np.where(
            self.columns < 0, -np.inf, self._by_leaf(is_pick * (second - first))
        )
        missed[self.is_always_legal & (self.is_always_legal.sum(axis=0) == 1)] = np.inf
        return missed

    def blank_needless(self) -> None:
        """Blank each leaf's least missed candidate, if it gains next to nothing."""
        missed = np.where(self.columns < 0, np.inf, self._missed())
        is_least = np.arange(len(missed))[:, None] == missed.argmin(axis=0)
        is_needless = (
            is_least & (missed < _MIN_GAIN * self.counts) & ((self.columns >= 0).sum(axis=0) > 1)
        )
        self.columns[is_needless], self.is_always_legal[is_needless] = -1, False
        self.losses[self._by_row(is_needless)] = ILLEGAL_LOSS

    def drop_least_missed(self) -> None:
        kept = np.argsort(-self._missed(), axis=0, kind="stable")[:-1]
        by_leaf = kept, np.arange(kept.shape[1])
        by_row = self._by_row(kept), np.arange(self.losses.shape[1])
        self.columns, self.is_always_legal = self.columns[by_leaf], self.is_always_legal[by_leaf]
        self.weights, self.start, self.scale = (
            values[:, *by_leaf] for values in (self.weights, self.start, self.scale)
        )
        self.losses = self.losses[by_row]
        self.terms = np.ascontiguousarray(self.terms[:, *by_row])

    def leaves(self) -> list[Leaf]:
        """Return each leaf with whole weights, less the candidates that it never picks."""
        picks = np.take_along_axis(self._by_row(self.columns), self._costs().argmin(0)[None], 0)[0]
        found = []
        for leaf, picked in enumerate(np.split(picks, self.starts[1:])):
            columns, is_legal = self.columns[:, leaf], self.is_always_legal[:, leaf]
            is_used = np.isin(columns, picked) & (columns >= 0)
            is_used[is_legal.argmax()] |= not (is_used & is_legal).any()
            scale = self.scale[:, is_used, leaf]
            weights = self.weights[:, is_used, leaf] / scale
            shared = [0, 2, 3]  # only differences matter in the terms that all candidates share
            weights[shared] -= weights[shared].min(axis=1, keepdims=True)
            finest = scale[weights > 0].max(initial=0)
            unit = min(_RESOLUTION * finest, _MAX_WEIGHT / max(weights.max(), 1e-30))
            rounded = np.round(weights.T * unit).astype(np.int64).tolist()
            found.append(Leaf(dict(zip(columns[is_used].tolist(), rounded, strict=True)), picked))
        return found


def _softmax(costs: Floats32, sharpness: float) -> Floats32:
    chance: Floats32 = np.exp(np.maximum(sharpness * (costs.min(axis=0) - costs), -30))
    chance /= chance.sum(axis=0)
    return chance
