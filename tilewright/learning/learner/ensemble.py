"""A few nets whose mean predicts log(time / roofline time)."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tilewright.core.instances import AxisValue, Config
from tilewright.core.log import Progress
from tilewright.learning.learner.features import FeatureBatch
from tilewright.learning.learner.net import (
    ROWS_PER_PROBLEM,
    Floats32,
    Minibatch,
    Net,
    single_blas_thread,
)
from tilewright.learning.timings import Floats, Indices

# MERGED: Turns any family's axes into numbers, with no knowledge of what they mean.

# An axis with such a name holds labels, even if they are written as numbers.
_LABEL_AXIS = re.compile(r"(^|_)(id|idx|index|solution|algo|kernel|config)$|^(solidx|kernelid)$")
_MAX_LEVELS = 8  # of one axis. Rarer ones are told apart by what is learned of each kernel


@dataclass(frozen=True)
class AxisEncoder:
    numeric: Mapping[str, Sequence[float]]  # the least and greatest logarithm of each such axis
    levels: Sequence[tuple[str, AxisValue]]  # those that get a yes-or-no column
    kernels: Sequence[str]

    @classmethod
    def fit(cls, configs: Sequence[Config]) -> Self:
        counts: dict[str, Counter[AxisValue]] = defaultdict(Counter)
        for config in configs:
            for name, value in config.items:
                counts[name][value] += 1
        numeric, levels = {}, []
        for name, seen in sorted(counts.items()):
            usual = (value for value, count in seen.most_common(_MAX_LEVELS))
            levels += [(name, value) for value in usual if seen[value] < len(configs)]
            logs = [_signed_log(value) for value in seen if not isinstance(value, str)]
            if (
                len(logs) == len(seen) > 2
                and min(logs) < max(logs)
                and not _LABEL_AXIS.search(name)
            ):
                numeric[name] = [min(logs), max(logs)]
        return cls(numeric, levels, sorted({config.kernel.key for config in configs}))

    def columns(self, configs: Sequence[Config]) -> Floats:
        """A row for each config. An axis that it lacks is zero in every column."""
        table = np.zeros((len(configs), len(self.numeric) + len(self.levels)))
        for column, (name, (low, high)) in enumerate(self.numeric.items()):
            values = (config.axes.get(name, "") for config in configs)
            logs = np.array([np.nan if isinstance(v, str) else _signed_log(v) for v in values])
            table[:, column] = np.nan_to_num(np.interp(logs, [low, high], [-1, 1]))
        for column, (name, value) in enumerate(self.levels, len(self.numeric)):
            table[:, column] = [config.axes.get(name) == value for config in configs]
        return table

    def kernel_numbers(self, configs: Sequence[Config]) -> Indices:
        """From 1, in the order of `kernels`; 0 for a kernel that was never timed."""
        numbers = {key: number for number, key in enumerate(self.kernels, 1)}
        return np.array([numbers.get(config.kernel.key, 0) for config in configs], np.intp)


def _signed_log(value: float) -> float:
    return math.log(1 + abs(value)) * (-1 if value < 0 else 1)


_NETS = 4
_BATCH_ROWS = 128
_MIN_STEPS, _MAX_STEPS = 250, 15_000
_ROWS_PER_CHUNK = 4096
_ROWS_TO_SCALE_ON = 50_000
_CLIP_MARGIN = 1.0  # standard deviations past a feature's trained range, where it is then held


@dataclass(frozen=True)
class Ensemble:
    scales: Mapping[str, list[float]]  # the mean, spread, least and most of each feature's log
    axes: AxisEncoder
    nets: list[Net]

    @classmethod
    def fit(cls, described: FeatureBatch, targets: Floats, care: Floats, label: str) -> Self:
        """Rows are drawn in proportion to `care`."""
        ensemble = cls(_feature_scales(described), AxisEncoder.fit(described.configs), [])
        inputs, kernels = map(np.concatenate, zip(*ensemble._inputs(described), strict=True))
        singles, mean = targets.astype(np.float32), float(np.average(targets, weights=care))
        steps = int(np.clip(0.6 * len(targets), _MIN_STEPS, _MAX_STEPS))
        with single_blas_thread(), Progress(label, _NETS) as progress:
            for seed in range(_NETS):
                rng = np.random.default_rng(seed)
                net = Net.untrained(inputs.shape[1], 1 + len(ensemble.axes.kernels), mean, rng)
                draws = _draw_batches(described.problem_index, care, steps, rng)
                net.train((Minibatch(inputs[i], kernels[i], singles[i]) for i in draws), steps)
                ensemble.nets.append(net)
                progress.advance()
        return ensemble

    def predict(self, described: FeatureBatch) -> Floats:
        with single_blas_thread():
            means = [
                np.mean([net.predict(inputs, kernels) for net in self.nets], axis=0)
                for inputs, kernels in self._inputs(described)
            ]
        return np.concatenate(means, dtype=np.float64)

    def _inputs(self, described: FeatureBatch) -> Iterator[tuple[Floats32, Indices]]:
        of_config = self.axes.columns(described.configs).astype(np.float32)
        kernels = self.axes.kernel_numbers(described.configs)
        for start in range(0, len(described.config_index), _ROWS_PER_CHUNK):
            rows = slice(start, start + _ROWS_PER_CHUNK)
            features, configs = described.features(rows), described.config_index[rows]
            scaled = np.empty((len(self.scales), len(configs)), np.float32)
            for row, (name, (mean, spread, low, high)) in enumerate(self.scales.items()):
                logs = np.log(features[name]).clip(
                    low - _CLIP_MARGIN * spread, high + _CLIP_MARGIN * spread
                )
                scaled[row] = (logs - mean) / spread
            yield np.concatenate([scaled.T, of_config[configs]], axis=1), kernels[configs]

    def to_json(self) -> dict[str, Any]:
        nets = [[each.tolist() for each in (*net.layers, net.traits)] for net in self.nets]
        return {"scales": self.scales, "axes": asdict(self.axes), "nets": nets}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        arrays = ([np.array(each, np.float32) for each in net] for net in document["nets"])
        nets = [Net(layers, traits) for *layers, traits in arrays]
        return cls(document["scales"], AxisEncoder(**document["axes"]), nets)


def _feature_scales(described: FeatureBatch) -> dict[str, list[float]]:
    """Of the features that vary: nothing can be learned of the others."""
    every = 1 + len(described.config_index) // _ROWS_TO_SCALE_ON
    logs = {name: np.log(v) for name, v in described.features(slice(None, None, every)).items()}
    return {
        # A feature that hardly varies must not be blown up into noise.
        name: [float(x) for x in (log.mean(), max(log.std(), 0.1), log.min(), log.max())]
        for name, log in logs.items()
        if np.ptp(log) > 1e-6
    }


def _draw_batches(
    problem_index: Indices, care: Floats, steps: int, rng: np.random.Generator
) -> Indices:
    """The rows of each batch, in runs that share a problem."""
    order = np.argsort(problem_index, kind="stable")
    mass = np.bincount(problem_index, care)
    runs = steps * _BATCH_ROWS // ROWS_PER_PROBLEM
    problems = rng.choice(len(mass), runs, p=mass / mass.sum()).repeat(ROWS_PER_PROBLEM)
    points = np.cumsum(mass)[problems] - rng.random(len(problems)) * mass[problems]
    positions = np.searchsorted(np.cumsum(care[order]), points).clip(max=len(order) - 1)
    batches: Indices = order[positions].reshape(steps, _BATCH_ROWS)
    return batches
