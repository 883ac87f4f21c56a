"""What a predictor reads of a batch of encoded instances, whatever their op."""

from collections.abc import Sequence
from typing import Protocol

from tilewright.core.instances import Config
from tilewright.learning.timings import Floats, Indices

Features = dict[str, Floats]  # by name; all values are positive, because their logs are taken


class FeatureBatch(Protocol):
    """Encoded instances, kept by problem and config since all features may not fit in memory."""

    @property
    def problem_index(self) -> Indices: ...

    @property
    def config_index(self) -> Indices: ...

    @property
    def configs(self) -> Sequence[Config]: ...

    @property
    def kernels(self) -> Sequence[str]:
        """The key of each config's kernel. Configs that differ only in their split share one."""

    @property
    def base_us(self) -> Floats:
        """A rough time for each problem. The predictors give times as multiples of it."""

    @property
    def coordinates(self) -> Floats:
        """Each problem's position: log2 of its sizes, with other variants placed far away."""

    def features(self, rows: slice) -> Features:
        """Compute all the features of these rows."""

    def explain(self) -> dict[str, float]:
        """Return the first row's features that are most useful to a person."""
