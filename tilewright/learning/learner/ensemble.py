"""Predicts log(time / base time) as the mean of a few neural nets."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tilewright.core.instances import AxisValue, Config
from tilewright.learning.blas import single_blas_thread
from tilewright.learning.learner.features import FeatureBatch
from tilewright.learning.learner.net import ROWS_PER_PROBLEM, Minibatch, Net
from tilewright.learning.timings import Floats, Floats32, Indices

# An axis with such a name holds labels, even if they are written as numbers.
_LABEL_AXIS = re.compile(r"(^|_)(id|idx|index|solution|algo|kernel|config)$|^(solidx|kernelid)$")
_MAX_LEVELS = 8  # one-hot columns for one axis; the kernel embeddings cover rarer values

_NETS = 4
_BATCH_ROWS = 128
_MIN_STEPS, _MAX_STEPS = 250, 15_000
_ROWS_PER_CHUNK = 4096
_ROWS_TO_SCALE_ON = 50_000
_CLIP_MARGIN = 1.0  # a feature is clipped this many standard deviations past its trained range


@dataclass(frozen=True)
class AxisEncoder:
    """Encodes any family's axes as numbers, without knowing what they mean."""

    numeric: Mapping[str, Sequence[float]]  # each numeric axis's minimum and maximum log
    levels: Sequence[tuple[str, AxisValue]]  # the values that get a one-hot column
    kernels: Sequence[str]

    @classmethod
    def fit(cls, configs: Sequence[Config], kernels: Sequence[str]) -> Self:
        counts: dict[str, Counter[AxisValue]] = defaultdict(Counter)
        for config in configs:
            for name, value in config.items:
                counts[name][value] += 1
        numeric, levels = {}, []
        for name, seen in sorted(counts.items()):
            commonest = (value for value, count in seen.most_common(_MAX_LEVELS))
            levels += [(name, value) for value in commonest if seen[value] < len(configs)]
            logs = [_signed_log(value) for value in seen if isinstance(value, int | float)]
            if (
                len(logs) == len(seen) > 2
                and min(logs) < max(logs)
                and not _LABEL_AXIS.search(name)
            ):
                numeric[name] = [min(logs), max(logs)]
        return cls(numeric, levels, sorted(set(kernels)))

    def columns(self, configs: Sequence[Config]) -> Floats:
        """Return a row for each config. An axis that a config lacks is zero in all its columns."""
        table = np.zeros((len(configs), len(self.numeric) + len(self.levels)))
        for column, (name, (low, high)) in enumerate(self.numeric.items()):
            values = (config.axes.get(name, "") for config in configs)
            logs = np.array(
                [_signed_log(v) if isinstance(v, int | float) else np.nan for v in values]
            )
            table[:, column] = np.nan_to_num(np.interp(logs, [low, high], [-1, 1]))
        for column, (name, value) in enumerate(self.levels, len(self.numeric)):
            table[:, column] = [config.axes.get(name) == value for config in configs]
        return table

    def kernel_indices(self, kernels: Sequence[str]) -> Indices:
        """Return each kernel's row in the embeddings: 0 for one that was never timed."""
        numbers = {key: number for number, key in enumerate(self.kernels, 1)}
        return np.array([numbers.get(key, 0) for key in kernels], np.intp)


def _signed_log(value: float) -> float:
    return math.log(1 + abs(value)) * (-1 if value < 0 else 1)


@dataclass(frozen=True)
class Ensemble:
    """Nets trained from different seeds, with the scaling of their inputs."""

    scales: Mapping[str, list[float]]  # mean, deviation, minimum and maximum of each feature's log
    axes: AxisEncoder
    nets: list[Net]

    @classmethod
    def fit(
        cls, batch: FeatureBatch, targets: Floats, sample_weight: Floats, effort: float
    ) -> Self:
        """Train the nets on rows drawn in proportion to `sample_weight`."""
        ensemble = cls(_feature_scales(batch), AxisEncoder.fit(batch.configs, batch.kernels), [])
        inputs, kernels = map(np.concatenate, zip(*ensemble._inputs(batch), strict=True))
        targets32 = targets.astype(np.float32)
        mean = float(np.average(targets, weights=sample_weight))
        steps = int(np.clip(0.6 * len(targets), _MIN_STEPS, _MAX_STEPS))
        nets = max(1, round(_NETS * min(effort, 1)))
        steps = max(100, int(steps * effort * _NETS / nets))
        with single_blas_thread():
            for seed in range(nets):
                rng = np.random.default_rng(seed)
                net = Net.untrained(inputs.shape[1], 1 + len(ensemble.axes.kernels), mean, rng)
                draws = _draw_batches(batch.problem_index, sample_weight, steps, rng)
                net.train((Minibatch(inputs[i], kernels[i], targets32[i]) for i in draws), steps)
                ensemble.nets.append(net)
        return ensemble

    def predict(self, batch: FeatureBatch) -> Floats:
        """Return a row of predictions for each net."""
        with single_blas_thread():
            chunks = [
                [net.predict(inputs, kernels) for net in self.nets]
                for inputs, kernels in self._inputs(batch)
            ]
        return np.concatenate(chunks, axis=1, dtype=np.float64)

    def _inputs(self, batch: FeatureBatch) -> Iterator[tuple[Floats32, Indices]]:
        """Yield the scaled inputs and the kernel indices, in chunks of rows."""
        axis_columns = self.axes.columns(batch.configs).astype(np.float32)
        kernels = self.axes.kernel_indices(batch.kernels)
        for start in range(0, len(batch.config_index), _ROWS_PER_CHUNK):
            rows = slice(start, start + _ROWS_PER_CHUNK)
            features, configs = batch.features(rows), batch.config_index[rows]
            scaled = np.empty((len(self.scales), len(configs)), np.float32)
            for row, (name, (mean, deviation, low, high)) in enumerate(self.scales.items()):
                margin = _CLIP_MARGIN * deviation
                logs = np.log(features[name]).clip(low - margin, high + margin)
                scaled[row] = (logs - mean) / deviation
            yield np.concatenate([scaled.T, axis_columns[configs]], axis=1), kernels[configs]

    def to_json(self) -> dict[str, Any]:
        nets = [[array.tolist() for array in (*net.layers, net.embeddings)] for net in self.nets]
        return {"scales": self.scales, "axes": asdict(self.axes), "nets": nets}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        arrays = ([np.array(array, np.float32) for array in net] for net in document["nets"])
        nets = [Net(layers, embeddings) for *layers, embeddings in arrays]
        return cls(document["scales"], AxisEncoder(**document["axes"]), nets)


def _feature_scales(batch: FeatureBatch) -> dict[str, list[float]]:
    """Return the statistics of each feature's log, leaving out constant features."""
    stride = 1 + len(batch.config_index) // _ROWS_TO_SCALE_ON
    logs = {name: np.log(v) for name, v in batch.features(slice(None, None, stride)).items()}
    return {
        # The floor on the deviation keeps a nearly constant feature from becoming noise.
        name: [float(x) for x in (log.mean(), max(log.std(), 0.1), log.min(), log.max())]
        for name, log in logs.items()
        if np.ptp(log) > 1e-6
    }


def _draw_batches(
    problem_index: Indices, sample_weight: Floats, steps: int, rng: np.random.Generator
) -> Indices:
    """Return the row indices of each minibatch, in runs that share a problem."""
    order = np.argsort(problem_index, kind="stable")
    mass = np.bincount(problem_index, sample_weight)
    runs = steps * _BATCH_ROWS // ROWS_PER_PROBLEM
    problems = rng.choice(len(mass), runs, p=mass / mass.sum()).repeat(ROWS_PER_PROBLEM)
    points = np.cumsum(mass)[problems] - rng.random(len(problems)) * mass[problems]
    positions = np.searchsorted(np.cumsum(sample_weight[order]), points).clip(max=len(order) - 1)
    batches: Indices = order[positions].reshape(steps, _BATCH_ROWS)
    return batches
