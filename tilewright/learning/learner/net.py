"""A small neural net in NumPy, trained with Adam.

Its inputs are an instance's features and a learned embedding of its kernel. In a family whose only
axis is an opaque id, the embedding is all that tells the kernels apart.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tilewright.learning.timings import Floats32, Indices

ROWS_PER_PROBLEM = 4  # a minibatch is made of runs of this many rows from one problem

_WIDTH = 64
_EMBEDDING_SIZE = 4
_LEARNING_RATE, _WARM_UP_STEPS = 4e-3, 100
_WEIGHT_DECAY = 0.1
_HUBER_DELTA = 0.05  # in log time; it limits the effect of a disturbed timing
_RELATIVE_SHARE = 0.8  # of the loss, for differences within a problem: only they decide a pick


class Minibatch(NamedTuple):
    inputs: Floats32
    kernels: Indices
    targets: Floats32


@dataclass(frozen=True)
class Net:
    """A ReLU network with two hidden layers and one output."""

    layers: list[Floats32]  # the last row of each is its bias
    embeddings: Floats32  # a row for each kernel

    @classmethod
    def untrained(cls, inputs: int, kernels: int, mean: float, rng: np.random.Generator) -> Self:
        """Return a net with random weights, whose output starts near `mean`."""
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
        """Update the weights in place, by Adam with warm-up, linear decay and weight decay."""
        weights = [*self.layers, self.embeddings]
        means, squares = ([np.zeros_like(weight) for weight in weights] for _ in range(2))
        for step, batch in enumerate(batches):
            rate = _LEARNING_RATE * min((step + 1) / _WARM_UP_STEPS, 1 - step / steps)
            moments = zip(weights, self.gradients(batch), means, squares, strict=True)
            for weight, gradient, mean, square in moments:
                # The tiny constants keep idle weights' moments from going subnormal, which is slow.
                mean += 0.1 * (gradient + 1e-12 - mean)
                square += 0.01 * (gradient * gradient + 1e-10 - square)
                weight *= 1 - rate * _WEIGHT_DECAY
                weight -= rate * mean / np.sqrt(square)

    def _activations(self, inputs: Floats32, kernels: Indices) -> list[Floats32]:
        values = [np.concatenate([inputs, self.embeddings[kernels]], axis=1)]
        for layer in self.layers:
            sums = values[-1] @ layer[:-1]
            sums += layer[-1]
            values.append(sums if layer is self.layers[-1] else np.maximum(sums, 0, out=sums))
        return values

    def gradients(self, batch: Minibatch) -> list[Floats32]:
        """Return the gradient of the loss for each layer, and then for the embeddings.

        The loss is a Huber loss, taken partly on the errors and mostly on their differences from
        the mean error of the same problem.
        """
        *values, output = self._activations(batch.inputs, batch.kernels)
        errors = (output[:, 0] - batch.targets).reshape(-1, ROWS_PER_PROBLEM)
        relative = _centred(_centred(errors).clip(-_HUBER_DELTA, _HUBER_DELTA))
        absolute = errors.clip(-_HUBER_DELTA, _HUBER_DELTA)
        upstream = (_RELATIVE_SHARE * relative + (1 - _RELATIVE_SHARE) * absolute).reshape(-1, 1)
        gradients: list[Floats32] = []
        for layer, inputs in zip(self.layers[::-1], values[::-1], strict=True):
            gradients.insert(0, np.vstack([inputs.T @ upstream, upstream.sum(axis=0)]))
            if layer is not self.layers[0]:
                upstream = (upstream @ layer[:-1].T) * (inputs > 0)
        of_embeddings = np.zeros_like(self.embeddings)
        embedding_weights = self.layers[0][-1 - _EMBEDDING_SIZE : -1]
        np.add.at(of_embeddings, batch.kernels, upstream @ embedding_weights.T)
        return [*gradients, of_embeddings]


def _centred(rows: Floats32) -> Floats32:
    centred: Floats32 = rows - rows.sum(axis=1, keepdims=True) / ROWS_PER_PROBLEM
    return centred
