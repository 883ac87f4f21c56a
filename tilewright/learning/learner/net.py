"""One small neural net, and its training by Adam.

Its inputs are an instance's features and a few learned numbers for each kernel. Those are all
that tells kernels apart in a family whose only axis is an opaque id.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from tilewright.learning.timings import Indices

# MERGED: Keeps NumPy's matrix products on one thread.
# MERGED:
# MERGED: Ours are small, so more threads gain nothing, and on a busy machine they spin waiting for each
# MERGED: other. One thread also sums in one order, whatever the number of cores.

_thread_controller = cache(ThreadpoolController)  # making one searches every loaded library


def single_blas_thread() -> AbstractContextManager[object]:
    limiter: AbstractContextManager[object] = _thread_controller().limit(limits=1, user_api="blas")
    return limiter


Floats32 = NDArray[np.float32]

ROWS_PER_PROBLEM = 4  # rows of a batch come in runs of this many, each run from one problem

_WIDTH = 64
_EMBEDDING_SIZE = 4  # learned for each kernel
_LEARNING_RATE, _WARM_UP_STEPS = 4e-3, 100
_WEIGHT_DECAY = 0.1
_HUBER_DELTA = 0.05  # in log time: a larger error pulls no harder, since a timing can be disturbed
_RELATIVE_SHARE = (
    0.8  # the loss's share for differences within a problem, which alone decide a pick
)


class Minibatch(NamedTuple):
    inputs: Floats32
    kernels: Indices
    targets: Floats32


@dataclass(frozen=True)
class Net:
    layers: list[Floats32]  # the last row of each is its bias
    traits: Floats32  # a row for each kernel

    @classmethod
    def untrained(cls, inputs: int, kernels: int, mean: float, rng: np.random.Generator) -> Self:
        shapes = [(inputs + _EMBEDDING_SIZE, _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, 1)]
        layers = [
            np.vstack([rng.normal(0, rows**-0.5, (rows, units)), np.zeros(units)], dtype=np.float32)
            for rows, units in shapes
        ]
        layers[-1] *= 0.1
        layers[-1][-1] = mean
        return cls(layers, np.zeros((kernels, _EMBEDDING_SIZE), np.float32))

    def predict(self, inputs: Floats32, kernels: Indices) -> Floats32:
        return self._activations(inputs, kernels)[-1][:, 0]

    def train(self, batches: Iterable[Minibatch], steps: int) -> None:
        weights = [*self.layers, self.traits]
        means, squares = ([np.zeros_like(each) for each in weights] for _ in range(2))
        for step, batch in enumerate(batches):
            rate = _LEARNING_RATE * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
            slopes = self._slopes(batch)
            for weight, slope, mean, square in zip(weights, slopes, means, squares, strict=True):
                # The tiny constants keep idle weights' moments from going subnormal, which is slow.
                mean += 0.1 * (slope + 1e-12 - mean)
                square += 0.01 * (slope * slope + 1e-10 - square)
                weight *= 1 - rate * _WEIGHT_DECAY
                weight -= rate * mean / np.sqrt(square)

    def _activations(self, inputs: Floats32, kernels: Indices) -> list[Floats32]:
        values = [np.concatenate([inputs, self.traits[kernels]], axis=1)]
        for layer in self.layers:
            sums = values[-1] @ layer[:-1]
            sums += layer[-1]
            values.append(sums if layer is self.layers[-1] else np.maximum(sums, 0, out=sums))
        return values

    def _slopes(self, batch: Minibatch) -> list[Floats32]:
        """The loss's gradient for each layer, then for the traits."""
        *values, output = self._activations(batch.inputs, batch.kernels)
        errors = (output[:, 0] - batch.targets).reshape(-1, ROWS_PER_PROBLEM)
        relative = _centred(_centred(errors).clip(-_HUBER_DELTA, _HUBER_DELTA))
        pull = _RELATIVE_SHARE * relative + (1 - _RELATIVE_SHARE) * errors.clip(
            -_HUBER_DELTA, _HUBER_DELTA
        )
        back = pull.reshape(-1, 1)
        slopes: list[Floats32] = []
        for layer, inputs in zip(self.layers[::-1], values[::-1], strict=True):
            slopes.insert(0, np.concatenate([inputs.T @ back, back.sum(axis=0, keepdims=True)]))
            if layer is not self.layers[0]:
                back = (back @ layer[:-1].T) * (inputs > 0)
        of_traits = np.zeros_like(self.traits)
        np.add.at(of_traits, batch.kernels, back @ self.layers[0][-1 - _EMBEDDING_SIZE : -1].T)
        return [*slopes, of_traits]


def _centred(rows: Floats32) -> Floats32:
    centred: Floats32 = rows - rows.sum(axis=1, keepdims=True) / ROWS_PER_PROBLEM
    return centred
