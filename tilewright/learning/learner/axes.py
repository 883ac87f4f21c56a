"""Turns any family's axes into numbers, with no knowledge of what they mean."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tilewright.core.instances import AxisValue, Config
from tilewright.learning.timings import Floats, Indices

# An axis with such a name holds labels, even if they are written as numbers.
_LABEL_AXIS = re.compile(r"(^|_)(id|idx|index|solution|algo|kernel|config)$|^(solidx|kernelid)$")
_MOST_LEVELS = 8  # of one axis. Rarer ones are told apart by what is learned of each kernel


@dataclass(frozen=True)
class AxisCodes:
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
            usual = (value for value, count in seen.most_common(_MOST_LEVELS))
            levels += [(name, value) for value in usual if seen[value] < len(configs)]
            logs = [_log(value) for value in seen if not isinstance(value, str)]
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
            logs = np.array([np.nan if isinstance(v, str) else _log(v) for v in values])
            table[:, column] = np.nan_to_num(np.interp(logs, [low, high], [-1, 1]))
        for column, (name, value) in enumerate(self.levels, len(self.numeric)):
            table[:, column] = [config.axes.get(name) == value for config in configs]
        return table

    def kernel_numbers(self, configs: Sequence[Config]) -> Indices:
        """From 1, in the order of `kernels`; 0 for a kernel that was never timed."""
        numbers = {key: number for number, key in enumerate(self.kernels, 1)}
        return np.array([numbers.get(config.kernel.key, 0) for config in configs], np.intp)


def _log(value: float) -> float:
    return math.log(1 + abs(value)) * (-1 if value < 0 else 1)
