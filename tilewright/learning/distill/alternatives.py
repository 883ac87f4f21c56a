"""Chooses the configs that follow a pick in a ranked list, for the best expected best of N.

The next fastest configs by the model are usually near copies of the pick, and are wrong when it
is. So the times are drawn many times with the errors that the model may have, in which like
configs err alike, and each further config is the one that most improves the best so far.
"""

import numpy as np

from tilewright.learning.distill.cost_formulas import Leaf
from tilewright.learning.distill.predictions import ILLEGAL_LOSS, PredictionTable
from tilewright.learning.timings import Floats32, Indices

ALTERNATIVES = 2  # for each candidate; the rest of its leaf follows them

_MIN_ERROR, _ERROR_PER_SPREAD = 0.025, 1.0  # in log time; nets agree more than they are right
_OWN_SHARE = 0.25  # of an error's variance; the rest is shared through the values of the axes
_DRAWS, _TRIED = 400, 48  # for each leaf
_OTHER_PICKS_WEIGHT = 0.03  # of a leaf's problems at which another candidate is the pick


class LossSampler:
    """Draws the losses that a table's choices may truly have."""

    def __init__(self, table: PredictionTable) -> None:
        self._table, self._rng = table, np.random.default_rng(0)
        configs = [choice.config for choice in table.choices]
        shared = np.zeros((_DRAWS, len(configs)))
        for axis in sorted({name for config in configs for name in config.axes}):
            values = [config.axes.get(axis) for config in configs]
            levels = {value: index for index, value in enumerate(dict.fromkeys(values))}
            if len(levels) > 1:
                shared += self._rng.normal(size=(_DRAWS, len(levels)))[
                    :, [levels[v] for v in values]
                ]
        shared *= (1 - _OWN_SHARE) ** 0.5 / (shared.std() or 1)
        own = self._rng.normal(0, _OWN_SHARE**0.5, shared.shape)
        self._errors = (shared + own).astype(np.float32)

    def draw(self, rows: Indices, columns: Indices) -> Floats32:
        """Return one draw of the losses of these columns for each of the rows."""
        cells = np.ix_(rows, columns)
        errors = self._errors[np.ix_(np.arange(len(rows)) % _DRAWS, columns)]
        errors *= np.hypot(_MIN_ERROR, _ERROR_PER_SPREAD * self._table.spread[cells])
        losses = self._table.losses[cells]
        return np.where(losses < ILLEGAL_LOSS, losses + errors, losses)

    def alternatives(self, leaf: Leaf, rows: Indices) -> list[list[int]]:
        """Return, for each of the leaf's candidates, the choices that should follow it."""
        candidates, sample = np.array([*leaf.weights]), np.arange(_DRAWS) % len(rows)
        merit = np.exp(self._table.losses[rows] / -0.05).sum(axis=0)
        merit[candidates] = np.inf
        columns = np.argsort(-merit, kind="stable")[:_TRIED]
        losses = self.draw(rows[sample], columns)
        weights = np.where(leaf.picks[sample] == candidates[:, None], 1, _OTHER_PICKS_WEIGHT)
        is_taken = columns == candidates[:, None]
        best, chosen = losses.T[is_taken.argmax(axis=1)], []
        weights = (weights * (best < ILLEGAL_LOSS)).astype(np.float32)
        for _ in range(min(ALTERNATIVES, len(columns) - 1)):
            expected = (weights[:, None, :] @ np.minimum(best[:, :, None], losses))[:, 0]
            chosen.append(np.where(is_taken, np.inf, expected).argmin(axis=1))
            is_taken[np.arange(len(candidates)), chosen[-1]] = True
            best = np.minimum(best, losses.T[chosen[-1]])
        return [[int(columns[step[i]]) for step in chosen] for i in range(len(candidates))]
