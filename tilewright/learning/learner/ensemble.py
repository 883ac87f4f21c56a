"""A few nets whose mean predicts log(time / roofline time)."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tilewright.core.progress import Progress
from tilewright.learning.learner.axes import AxisCodes
from tilewright.learning.learner.features import Described
from tilewright.learning.learner.net import GROUP, Batch, Net, Singles
from tilewright.learning.learner.threads import one_thread
from tilewright.learning.timings import Floats, Indices

_NETS = 4
_BATCH_ROWS = 128
_LEAST_STEPS, _MOST_STEPS = 250, 15_000
_ROWS_AT_ONCE = 4096
_ROWS_TO_SCALE_ON = 50_000
_REACH = 1.0  # standard deviations past a feature's trained range, where it is then held


@dataclass(frozen=True)
class Ensemble:
    scales: Mapping[str, list[float]]  # the mean, spread, least and most of each feature's log
    axes: AxisCodes
    nets: list[Net]

    @classmethod
    def fit(cls, described: Described, targets: Floats, care: Floats, label: str) -> Self:
        """Rows are drawn in proportion to `care`."""
        ensemble = cls(_scales(described), AxisCodes.fit(described.configs), [])
        inputs, kernels = map(np.concatenate, zip(*ensemble._inputs(described), strict=True))
        singles, mean = targets.astype(np.float32), float(np.average(targets, weights=care))
        steps = int(np.clip(0.6 * len(targets), _LEAST_STEPS, _MOST_STEPS))
        with one_thread(), Progress(label, _NETS) as progress:
            for seed in range(_NETS):
                rng = np.random.default_rng(seed)
                net = Net.untrained(inputs.shape[1], 1 + len(ensemble.axes.kernels), mean, rng)
                draws = _draw(described.problem_index, care, steps, rng)
                net.train((Batch(inputs[i], kernels[i], singles[i]) for i in draws), steps)
                ensemble.nets.append(net)
                progress.advance()
        return ensemble

    def predict(self, described: Described) -> Floats:
        with one_thread():
            means = [
                np.mean([net.predict(inputs, kernels) for net in self.nets], axis=0)
                for inputs, kernels in self._inputs(described)
            ]
        return np.concatenate(means, dtype=np.float64)

    def _inputs(self, described: Described) -> Iterator[tuple[Singles, Indices]]:
        of_config = self.axes.columns(described.configs).astype(np.float32)
        kernels = self.axes.kernel_numbers(described.configs)
        for start in range(0, len(described.config_index), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            features, configs = described.features(rows), described.config_index[rows]
            scaled = np.empty((len(self.scales), len(configs)), np.float32)
            for row, (name, (mean, spread, low, high)) in enumerate(self.scales.items()):
                logs = np.log(features[name]).clip(low - _REACH * spread, high + _REACH * spread)
                scaled[row] = (logs - mean) / spread
            yield np.concatenate([scaled.T, of_config[configs]], axis=1), kernels[configs]

    def to_json(self) -> dict[str, Any]:
        nets = [[each.tolist() for each in (*net.layers, net.traits)] for net in self.nets]
        return {"scales": self.scales, "axes": asdict(self.axes), "nets": nets}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        arrays = ([np.array(each, np.float32) for each in net] for net in document["nets"])
        nets = [Net(layers, traits) for *layers, traits in arrays]
        return cls(document["scales"], AxisCodes(**document["axes"]), nets)


def _scales(described: Described) -> dict[str, list[float]]:
    """Of the features that vary: nothing can be learned of the others."""
    every = 1 + len(described.config_index) // _ROWS_TO_SCALE_ON
    logs = {name: np.log(v) for name, v in described.features(slice(None, None, every)).items()}
    return {
        # A feature that hardly varies must not be blown up into noise.
        name: [float(x) for x in (log.mean(), max(log.std(), 0.1), log.min(), log.max())]
        for name, log in logs.items()
        if np.ptp(log) > 1e-6
    }


def _draw(problem_index: Indices, care: Floats, steps: int, rng: np.random.Generator) -> Indices:
    """The rows of each batch, in runs that share a problem."""
    order = np.argsort(problem_index, kind="stable")
    mass = np.bincount(problem_index, care)
    runs = steps * _BATCH_ROWS // GROUP
    problems = rng.choice(len(mass), runs, p=mass / mass.sum()).repeat(GROUP)
    points = np.cumsum(mass)[problems] - rng.random(len(problems)) * mass[problems]
    positions = np.searchsorted(np.cumsum(care[order]), points).clip(max=len(order) - 1)
    batches: Indices = order[positions].reshape(steps, _BATCH_ROWS)
    return batches
