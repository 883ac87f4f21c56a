"""Small neural nets in NumPy, trained side by side in stacked arrays.

A net's inputs are an instance's features and a learned embedding of its kernel. In a family whose
only axis is an opaque id, the embedding is all that tells the kernels apart.

A net gives the logs of a few costs, and predicts the log of their sum. Each cost is a product of
powers of the features, which two hidden layers correct. Launch overhead, memory traffic and
arithmetic are such products, so a net needs few rows to learn them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from tilewright.learning.learner.optimizer import Soap
from tilewright.learning.timings import Floats32, Indices

ROWS_PER_PROBLEM = 4  # a minibatch is made of runs of this many rows from one problem

_WIDTH = 64
_COSTS = 8
_EMBEDDING_SIZE = 4
_INITIAL_SCALE = 0.4  # of the hidden weights; small ones start the net as a smooth function
_LEARNING_RATE, _WARM_UP_SHARE = 0.025, 0.05
_WEIGHT_DECAY, _EMBEDDING_DECAY = 0.05, 0.1
_HUBER_DELTA = 0.07  # in log time; it limits the effect of a disturbed timing
_RELATIVE_SHARE = 0.8  # of the loss, for differences within a problem: only they decide a pick
_FOCUS = 6  # a row's weight is its efficiency to this power, plus the minimum
_MIN_WEIGHT, _MIN_DRAW_WEIGHT = 0.05, 0.5
_RIDGE = 0.03  # of the linear fit that the nets start from
_RUN_SUMS = np.ones((ROWS_PER_PROBLEM, ROWS_PER_PROBLEM), np.float32)


class Minibatch(NamedTuple):
    """Some rows for each net."""

    inputs: Floats32
    kernels: Indices
    targets: Floats32
    losses: Floats32  # the log of the time over the best of its problem


@dataclass(frozen=True)
class Nets:
    """The first index of every array is the net."""

    layers: list[Floats32]  # the last row of each is its bias
    embeddings: Floats32  # a row for each kernel
    powers: Floats32 | None  # from the inputs to the costs; None in the ReLU nets of version 2

    @classmethod
    def untrained(
        cls, count: int, inputs: Floats32, targets: Floats32, kernels: int, rng: np.random.Generator
    ) -> Self:
        """Return nets with random weights, which start near a linear fit to these rows."""

        def weights(rows: int, units: int, scale: float) -> Floats32:
            random = rng.normal(0, scale * rows**-0.5, (count, rows, units))
            return np.concatenate([random, np.zeros((count, 1, units))], axis=1, dtype=np.float32)

        width, centred = inputs.shape[1], inputs - inputs.mean(axis=0, dtype=float)
        ridge = _RIDGE * len(inputs) * np.eye(width)
        slopes = np.linalg.solve(centred.T @ centred + ridge, centred.T @ targets)
        layers = [
            weights(width + _EMBEDDING_SIZE, _WIDTH, _INITIAL_SCALE),
            weights(_WIDTH, _WIDTH, _INITIAL_SCALE),
            weights(_WIDTH, _COSTS, 0.1),
        ]
        layers[-1][:, -1] = np.mean(targets - inputs @ slopes) - np.log(_COSTS)
        powers = weights(width + _EMBEDDING_SIZE, _COSTS, 0.1)[:, :-1].copy()
        powers[:, :width] += slopes[:, None]
        return cls(layers, np.zeros((count, kernels, _EMBEDDING_SIZE), np.float32), powers)

    def without_input(self, index: int) -> "Nets":
        """Return the nets that are these with one input fixed at zero."""
        assert self.powers is not None
        first, powers = (np.delete(array, index, axis=1) for array in (self.layers[0], self.powers))
        return Nets([first, *self.layers[1:]], self.embeddings, powers)

    def predict(self, inputs: Floats32, kernels: Indices) -> Floats32:
        """Return a row of predictions for each net."""
        each = np.broadcast_to(inputs, (len(self.embeddings), *inputs.shape))
        values = first = np.concatenate([each, self.embeddings[:, kernels]], axis=2)
        for layer in self.layers[:-1]:
            values = _sums(values, layer)
            values *= values > 0 if self.powers is None else _gate(values)
        return self._output(first, values)[0]

    def _output(self, first: Floats32, last: Floats32) -> tuple[Floats32, Floats32]:
        """Return the log of the sum of the costs, and each cost's share of it."""
        logs = _sums(last, self.layers[-1])
        if self.powers is not None:
            logs += first @ self.powers
        costs = np.exp(logs.clip(-80, 80))
        total = costs @ np.ones((costs.shape[2], 1), np.float32)
        return np.log(total[..., 0]), costs / total

    def train(self, batches: Iterable[Minibatch], steps: int, rate_scale: float) -> None:
        """Update the weights in place, with warm-up, linear decay and weight decay."""
        assert self.powers is not None
        optimizers = [
            *(Soap(layer, _WEIGHT_DECAY) for layer in self.layers),
            Soap(self.powers, 0.0),
            Soap(self.embeddings, _EMBEDDING_DECAY, rotates=False),
        ]
        for step, batch in enumerate(batches):
            rate = _LEARNING_RATE * min((step + 1) / (_WARM_UP_SHARE * steps), 1 - step / steps)
            for optimizer, gradient in zip(optimizers, self.gradients(batch), strict=True):
                optimizer.step(gradient, rate * rate_scale)

    def gradients(self, batch: Minibatch) -> list[Floats32]:
        """Return the gradient of the loss for each layer, the powers and the embeddings.

        The loss is a Huber loss, taken partly on the errors and mostly on their differences from
        the mean error of the same problem.
        """
        assert self.powers is not None
        count, kernels, size = self.embeddings.shape
        rows = batch.kernels + kernels * np.arange(count)[:, None]
        values = [np.concatenate([batch.inputs, self.embeddings.reshape(-1, size)[rows]], axis=2)]
        slopes = []
        for layer in self.layers[:-1]:
            sums = _sums(values[-1], layer)
            values.append(sums * (gate := _gate(sums)))
            slopes.append(gate + 2 * values[-1] * (1 - gate))
        output, shares = self._output(values[0], values[-1])

        errors = (output - batch.targets).reshape(-1, ROWS_PER_PROBLEM)
        losses = batch.losses.reshape(errors.shape)
        # A slow config matters little unless it is predicted to be fast.
        lower = (losses + errors.clip(max=0)).clip(min=0)
        weights = (_MIN_WEIGHT + np.exp(-_FOCUS * lower)) / draw_weights(losses)
        parts = weights / (weights @ _RUN_SUMS)
        relative = weights * _huber_slopes(errors - (parts * errors) @ _RUN_SUMS)
        relative -= parts * (relative @ _RUN_SUMS)
        absolute = weights * _huber_slopes(errors)
        of_output = _RELATIVE_SHARE * relative + (1 - _RELATIVE_SHARE) * absolute
        upstream = of_costs = of_output.reshape(count, -1, 1) * shares
        ones = np.ones((1, output.shape[1]), np.float32)
        gradients: list[Floats32] = []
        for layer, inputs in zip(self.layers[::-1], values[::-1], strict=True):
            gradients.insert(0, np.concatenate([inputs.mT @ upstream, ones @ upstream], axis=1))
            if slopes:
                upstream = (upstream @ layer[:, :-1].mT) * slopes.pop()
        of_rows = upstream @ self.layers[0][:, -1 - size : -1].mT
        of_rows += of_costs @ self.powers[:, -size:].mT
        of_embeddings = np.zeros_like(self.embeddings)
        cells = rows[..., None] * size + np.arange(size)
        np.add.at(of_embeddings.reshape(-1), cells.ravel(), of_rows.ravel())
        return [*gradients, values[0].mT @ of_costs, of_embeddings]

    def to_json(self) -> Any:
        return {
            "layers": [layer.tolist() for layer in self.layers],
            "embeddings": self.embeddings.tolist(),
            "powers": None if self.powers is None else self.powers.tolist(),
        }

    @classmethod
    def from_json(cls, document: Any) -> Self:
        if isinstance(document, list):  # version 2 lists each net's layers, then its embeddings
            *layers, embeddings = zip(*document, strict=True)
            document = {"layers": layers, "embeddings": embeddings, "powers": None}
        return cls(
            [np.array(layer, np.float32) for layer in document["layers"]],
            np.array(document["embeddings"], np.float32),
            document["powers"] and np.array(document["powers"], np.float32),
        )


def draw_weights(losses: Floats32) -> Floats32:
    """Return how often to draw rows with these losses. A pick is made among the fast configs."""
    return np.add(_MIN_DRAW_WEIGHT, np.exp(-_FOCUS * losses), dtype=np.float32)


def _huber_slopes(errors: Floats32) -> Floats32:
    return errors.clip(-_HUBER_DELTA, _HUBER_DELTA)


def _sums(values: Floats32, layer: Floats32) -> Floats32:
    sums: Floats32 = values @ layer[:, :-1]
    sums += layer[:, -1:]
    return sums


def _gate(sums: Floats32) -> Floats32:
    """Return the logistic function of twice the sums. Times the sums, it is a smooth ReLU."""
    gate: Floats32 = np.tanh(sums)
    gate += 1
    gate *= 0.5
    return gate
