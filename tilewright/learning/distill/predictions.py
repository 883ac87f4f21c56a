"""Asks the model for the times that a policy is fitted to.

Most configs are slow at most sizes, and asking is the main cost of distilling. So only the first
few sizes get every config. Each later size gets those that did best at the sizes nearest to it,
and at last the candidates of its leaf.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import BareProblem, Shape, Variant
from tilewright.learning.candidates import CandidateKernel, CandidateSet
from tilewright.learning.model import Model
from tilewright.learning.timings import Bools, Floats32, Indices, InstanceBatch

ILLEGAL_LOSS = 4.0  # higher than the loss of any legal config

_CAUTION = 0.5  # of the model's doubt is added to a log time, so that a surer config wins a tie
_MIN_DOUBT = 1e-6
_MIN_HARDNESS, _MAX_HARDNESS = 0.01, 0.15  # in log time
_NEIGHBOURS = 10
_MERIT_SCALE = 0.1  # in log time: a config this far behind has 1/e of the best one's merit
_MIN_GUESSED_LOSS = 0.12
_ROWS_PER_CHUNK = 2048
_TIME_BOUNDS_US = 1e-15, 1e15  # so that any ratio of two fits in 32 bits


class Choice(NamedTuple):
    """A kernel at one of its splits. The split is 1 where there is no such axis."""

    kernel: CandidateKernel
    split: int

    @property
    def config(self) -> Config:
        return self.kernel.with_split(self.split)

    @property
    def is_always_legal(self) -> bool:
        return self.split == 1 and not self.kernel.limits


def choices_of(candidates: CandidateSet) -> list[Choice]:
    return [Choice(kernel, split) for kernel in candidates for split in kernel.splits or (1,)]


@dataclass(frozen=True)
class PredictionTable:
    """What the model expects of each choice at each of some sizes."""

    sizes: Indices  # problems x dims
    choices: Sequence[Choice]
    best_us: Floats32  # for each problem
    losses: Floats32  # problems x choices: the log of the time over the best, or ILLEGAL_LOSS
    spread: Floats32  # problems x choices: the model's doubt in log time, or 0 if it was not asked

    @cached_property
    def can_drop_splits(self) -> bool:
        """Whether every kernel runs unsplit at any size, as it does if no candidate is legal."""
        kernels = (choice.kernel for choice in self.choices)
        return all(1 in kernel.splits and not kernel.limits for kernel in kernels)

    def subset(self, columns: Indices | list[int]) -> "PredictionTable":
        """Return the table of these choices, with losses to the best of them."""
        losses = self.losses[:, columns]
        least = losses.min(axis=1, keepdims=True)
        least[least == ILLEGAL_LOSS] = 0
        return PredictionTable(
            self.sizes,
            [self.choices[index] for index in columns],
            self.best_us * np.exp(least[:, 0]),
            np.where(losses < ILLEGAL_LOSS, losses - least, losses),
            self.spread[:, columns],
        )


def predict_all(
    model: Model, variant: Variant, sizes: Indices, choices: Sequence[Choice]
) -> PredictionTable:
    """Return the predictions for every legal choice at these sizes."""
    return _predict(model, variant, sizes, choices, None, len(choices))


def predict_promising(
    model: Model, variant: Variant, sizes: Indices, known: PredictionTable, count: int
) -> PredictionTable:
    """Return `known` with more sizes, at each of which the model is asked for `count` choices.

    The other choices get the loss that they have at the nearest known sizes.
    """
    parts = [known] + [
        _predict(model, variant, chunk, known.choices, _guessed_losses(chunk, known), count)
        for chunk in np.array_split(sizes, 1 + len(sizes) // _ROWS_PER_CHUNK)
        if len(chunk)
    ]
    return PredictionTable(
        np.concatenate([part.sizes for part in parts]),
        known.choices,
        np.concatenate([part.best_us for part in parts]),
        np.concatenate([part.losses for part in parts]),
        np.concatenate([part.spread for part in parts]),
    )


def mostly_hard_sizes(sizes: Indices, known: PredictionTable, count: int) -> Indices:
    """Return `count` of the sizes, with more of those near which no one config does well."""
    hardness = _guessed_losses(known.sizes, known).min(axis=1).clip(0, _MAX_HARDNESS)
    chunks = np.array_split(sizes, 1 + len(sizes) // _ROWS_PER_CHUNK)
    nearest = np.concatenate([_distances(chunk, known.sizes).argmin(axis=1) for chunk in chunks])
    weights = (hardness[nearest] + _MIN_HARDNESS) ** 2
    waits = np.random.default_rng(0).exponential(size=len(sizes)) / weights
    return sizes[np.sort(np.argsort(waits)[:count])]


def predict_cells(
    model: Model, variant: Variant, table: PredictionTable, wanted: Bools
) -> PredictionTable:
    """Return the table with predictions in place of guesses, in the cells that are `wanted`."""
    missing = wanted & (table.spread == 0) & (table.losses < ILLEGAL_LOSS)
    rows, configs = np.flatnonzero(missing.any(axis=1)), [c.config for c in table.choices]
    asked = missing[rows] | (table.losses[rows] == 0)  # doubt is relative, so the best is added
    time_us, doubt = _ask(model, _problems(variant, table.sizes[rows]), configs, asked)
    losses, spread = table.losses.copy(), table.spread.copy()
    ratios = (time_us / table.best_us[rows, None])[missing[rows]]
    losses[missing] = np.log(ratios).clip(max=ILLEGAL_LOSS - 1)
    spread[missing] = doubt[missing[rows]]
    return replace(table, losses=losses, spread=spread).subset(np.arange(len(configs)))


def _problems(variant: Variant, sizes: Indices) -> list[BareProblem]:
    as_sizes = Shape._make if variant.has_shape else tuple
    return [BareProblem(as_sizes(row), variant) for row in sizes.tolist()]


def _ask(
    model: Model, problems: Sequence[BareProblem], configs: Sequence[Config], asked: Bools
) -> tuple[Floats32, Floats32]:
    """Return problems x configs of times, infinite where not `asked`, and of the model's doubt."""
    time_us, spread = np.full(asked.shape, np.inf, np.float32), np.zeros(asked.shape, np.float32)
    mean_us, doubt = model.predict_with_spread(InstanceBatch(problems, configs, *np.nonzero(asked)))
    time_us[asked] = np.clip(mean_us * np.exp(_CAUTION * doubt), *_TIME_BOUNDS_US)
    spread[asked] = doubt + _MIN_DOUBT
    return time_us, spread


def _predict(
    model: Model,
    variant: Variant,
    sizes: Indices,
    choices: Sequence[Choice],
    guesses: Floats32 | None,
    count: int,
) -> PredictionTable:
    problems, configs = _problems(variant, sizes), [choice.config for choice in choices]
    asked = allowed = model.allowed(problems, configs)
    if guesses is not None and count < len(choices):
        asked = allowed & _lowest(np.where(allowed, guesses, np.inf), count)
    time_us, spread = _ask(model, problems, configs, asked)
    best_us = np.where(asked.any(axis=1), time_us.min(axis=1), 1.0)
    losses = np.log(time_us / best_us[:, None])
    if guesses is not None:
        losses = np.where(asked, losses, np.maximum(guesses, _MIN_GUESSED_LOSS))
    losses = np.where(allowed, np.minimum(losses, ILLEGAL_LOSS - 1), np.float32(ILLEGAL_LOSS))
    return PredictionTable(sizes, choices, best_us, losses, spread)


def _guessed_losses(sizes: Indices, known: PredictionTable) -> Floats32:
    """Return a soft minimum of each choice's losses at the nearest known sizes."""
    count = min(_NEIGHBOURS, len(known.sizes))
    nearest = np.argpartition(_distances(sizes, known.sizes), count - 1, axis=1)[:, :count]
    merit = np.exp(known.losses / -_MERIT_SCALE)
    guesses: Floats32 = -_MERIT_SCALE * np.log(sum(merit[rows] for rows in nearest.T) / count)
    return guesses


def _distances(sizes: Indices, others: Indices) -> Floats32:
    """Return sizes x others of squared distances in log space, less a constant for each row."""
    logs, other_logs = (np.log(rows).astype(np.float32) for rows in (sizes, others))
    distances: Floats32 = (other_logs**2).sum(axis=1) - 2 * logs @ other_logs.T
    return distances


def _lowest(values: Floats32, count: int) -> Bools:
    """Return a mask of the `count` lowest values in each row."""
    mask = np.zeros(values.shape, bool)
    np.put_along_axis(mask, np.argpartition(values, count, axis=1)[:, :count], True, axis=1)
    return mask
