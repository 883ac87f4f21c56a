"""SOAP: Adam in the eigenbasis of a weight matrix's gradients.

The features are strongly correlated, so plain Adam needs several times as many steps.
"""

import numpy as np

from tilewright.learning.timings import Floats32

_MEAN_DECAY, _SQUARE_DECAY, _COVARIANCE_DECAY = 0.9, 0.99, 0.9
_STEPS_PER_COVARIANCE, _STEPS_PER_BASIS = 4, 40
_EARLY_BASES = (4, 12)  # the steps at which the basis is also renewed, while it changes fast


class Soap:
    """Updates a stack of weight matrices in place. Without `rotates`, this is AdamW."""

    def __init__(self, weights: Floats32, decay: float, rotates: bool = True) -> None:
        self._weights, self._decay, self._rotates, self._steps = weights, decay, rotates, 0
        self._mean, self._square = np.zeros_like(weights), np.zeros_like(weights)
        self._covariances = [np.zeros((), np.float32)] * 2  # of the rows, and of the columns
        self._bases: list[Floats32] = []

    def step(self, gradient: Floats32, rate: float) -> None:
        if self._rotates:
            self._renew_bases(gradient)
            gradient = self._bases[0].mT @ gradient @ self._bases[1]
        self._steps += 1
        # The tiny constants keep idle weights' moments from going subnormal, which is slow.
        self._mean += (1 - _MEAN_DECAY) * (gradient + 1e-12 - self._mean)
        self._square += (1 - _SQUARE_DECAY) * (gradient * gradient + 1e-10 - self._square)
        unbiased = (1 - _SQUARE_DECAY**self._steps) ** 0.5 / (1 - _MEAN_DECAY**self._steps)
        self._weights *= 1 - rate * self._decay
        update = rate * unbiased * self._mean / np.sqrt(self._square)
        self._weights -= self._bases[0] @ update @ self._bases[1].mT if self._bases else update

    def _renew_bases(self, gradient: Floats32) -> None:
        if self._steps % _STEPS_PER_COVARIANCE == 0:
            latest = (gradient @ gradient.mT, gradient.mT @ gradient)
            pairs = zip(self._covariances, latest, strict=True)
            self._covariances = [_COVARIANCE_DECAY * old + new for old, new in pairs]
        if self._steps % _STEPS_PER_BASIS == 0 or self._steps in _EARLY_BASES:
            old, self._bases = self._bases, [np.linalg.eigh(each)[1] for each in self._covariances]
            if old:  # carry both moments over, or a direction that was idle would take a huge step
                left, right = (a.mT @ b for a, b in zip(old, self._bases, strict=True))
                self._mean = left.mT @ self._mean @ right
                self._square = np.square(left).mT @ self._square @ np.square(right)
