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
from tilewright.learning.learner.net import ROWS_PER_PROBLEM, Minibatch, Nets, draw_weights
from tilewright.learning.timings import Floats, Floats32, Indices

# An axis with such a name holds labels, even if they are written as numbers.
_LABEL_AXIS = re.compile(r"(^|_)(id|idx|index|solution|algo|kernel|config)$|^(solidx|kernelid)$")
_MAX_LEVELS = 10  # one-hot columns for one axis; the kernel embeddings cover rarer values
_AXIS_REACH = 2.5

_PRIOR_STEP_SHARE = 0.25  # a prior's row counts for this much of a timing in the number of steps
_PRIOR_RATE_STEPS, _MIN_PRIOR_RATE = 250, 0.4
_SEED = 0
_PRIOR_FLAG = 1.3
_NETS = 6
_BATCH_ROWS = 128
_STEPS_PER_ROOT_ROW, _MIN_STEPS, _MAX_STEPS = 14, 60, 4000
_ROWS_PER_CHUNK, _ROWS_PER_PASS = 4096, 256  # the layers of one pass stay in the CPU's cache
_ROWS_TO_SCALE_ON = 50_000
_CLIP_MARGIN = 1.0  # a feature is clipped this many standard deviations past its trained range


@dataclass(frozen=True)
class AxisEncoder:
    """Encodes any family's axes as numbers, without knowing what they mean."""

    numeric: Mapping[str, Sequence[float]]  # each numeric axis's minimum and maximum log
    levels: Sequence[tuple[str, AxisValue]]  # the values that get a one-hot column
    kernels: Sequence[str]
    reach: float = 1.0  # a numeric column runs from minus this to this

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
        return cls(numeric, levels, sorted(set(kernels)), _AXIS_REACH)

    def columns(self, configs: Sequence[Config]) -> Floats:
        """Return a row for each config. An axis that a config lacks is zero in all its columns."""
        table = np.zeros((len(configs), len(self.numeric) + len(self.levels)))
        for column, (name, (low, high)) in enumerate(self.numeric.items()):
            values = (config.axes.get(name, "") for config in configs)
            logs = np.array(
                [_signed_log(v) if isinstance(v, int | float) else np.nan for v in values]
            )
            table[:, column] = np.nan_to_num(
                np.interp(logs, [low, high], [-self.reach, self.reach])
            )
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
    """Nets trained from different weights, with the scaling of their inputs."""

    scales: Mapping[str, list[float]]  # mean, deviation, minimum and maximum of each feature's log
    axes: AxisEncoder
    nets: Nets

    @classmethod
    def fit(
        cls,
        batch: FeatureBatch,
        targets: Floats,
        efficiency: Floats,
        weights: Floats,
        own_rows: int,
        effort: float,
    ) -> Self:
        """Train the nets. `efficiency` is the best time of each row's problem over its own.

        The rows after `own_rows` are a prior's predictions, and get an input that says so. The nets
        then share what both kinds of row agree on, and predict for their own kind.
        """
        scales, axes = _feature_scales(batch), AxisEncoder.fit(batch.configs, batch.kernels)
        inputs, kernels = map(np.concatenate, zip(*_inputs(batch, scales, axes), strict=True))
        flags = _PRIOR_FLAG * (np.arange(len(targets)) >= own_rows).astype(np.float32)
        inputs, targets32 = np.column_stack([inputs, flags]), targets.astype(np.float32)
        losses = -np.log(efficiency).astype(np.float32)
        sample_weight = weights * draw_weights(losses)
        count = math.ceil(_NETS * min(effort, 1) ** 0.6)
        rows = own_rows + _PRIOR_STEP_SHARE * (len(targets) - own_rows)
        steps = min(_STEPS_PER_ROOT_ROW * rows**0.5, _MAX_STEPS) * effort**0.4
        steps, rng = max(round(steps), _MIN_STEPS), np.random.default_rng(_SEED)
        draws = _draw_batches(batch.problem_index, sample_weight, steps * count, rng)
        batches = draws.reshape(steps, count, _BATCH_ROWS)
        sample = batches[:_MIN_STEPS].ravel()
        nets = Nets.untrained(count, inputs[sample], targets32[sample], 1 + len(axes.kernels), rng)
        # A lower rate keeps more of a prior, but only a long training can afford it.
        scale = min(max(_PRIOR_RATE_STEPS / steps, _MIN_PRIOR_RATE), 1) if flags.any() else 1
        minibatches = (Minibatch(inputs[i], kernels[i], targets32[i], losses[i]) for i in batches)
        nets.train(minibatches, steps, scale)
        return cls(scales, axes, nets.without_input(inputs.shape[1] - 1))

    def predict(self, batch: FeatureBatch) -> Floats:
        """Return a row of predictions for each net."""
        with single_blas_thread():
            parts = [
                self.nets.predict(inputs[i : i + _ROWS_PER_PASS], kernels[i : i + _ROWS_PER_PASS])
                for inputs, kernels in _inputs(batch, self.scales, self.axes)
                for i in range(0, len(inputs), _ROWS_PER_PASS)
            ]
        return np.concatenate(parts, axis=1, dtype=np.float64)

    def to_json(self) -> dict[str, Any]:
        return {"scales": self.scales, "axes": asdict(self.axes), "nets": self.nets.to_json()}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        axes = AxisEncoder(**document["axes"])
        return cls(document["scales"], axes, Nets.from_json(document["nets"]))


def _inputs(
    batch: FeatureBatch, scales: Mapping[str, list[float]], axes: AxisEncoder
) -> Iterator[tuple[Floats32, Indices]]:
    """Yield the scaled inputs and the kernel indices, in chunks of rows."""
    axis_columns = axes.columns(batch.configs).astype(np.float32)
    kernels = axes.kernel_indices(batch.kernels)
    for start in range(0, len(batch.config_index), _ROWS_PER_CHUNK):
        rows = slice(start, start + _ROWS_PER_CHUNK)
        features, configs = batch.features(rows), batch.config_index[rows]
        scaled = np.empty((len(scales), len(configs)), np.float32)
        for row, (name, (mean, deviation, low, high)) in enumerate(scales.items()):
            margin = _CLIP_MARGIN * deviation
            logs = np.log(features[name]).clip(low - margin, high + margin)
            scaled[row] = (logs - mean) / deviation
        yield np.concatenate([scaled.T, axis_columns[configs]], axis=1), kernels[configs]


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
