"""Defines what the sampler needs from trained models, so that it need not import the learner."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tilewright.core.ops.base import Problem
from tilewright.sampling.daily.op_space import Candidate

# The expected microseconds of each of one problem's candidates: NaN where the family has no model.
Prediction = NDArray[np.float64]


class Predictor:
    """Predicts and picks nothing, as when no model has been trained. Subclasses have models."""

    def predict(
        self, problems: Sequence[Problem], candidates: Sequence[Sequence[Candidate]]
    ) -> list[Prediction]:
        return [np.full(len(row), np.nan) for row in candidates]

    def is_warm(self, op: str) -> bool:
        """Return whether enough is known of an op for the models to guide its first round."""
        return False

    def picks_to_score(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        """Return the picks of the old and new policies, the model and the baselines."""
        return {}

    def current_picks(self, problems: Sequence[Problem]) -> Mapping[Problem, Sequence[Candidate]]:
        """Return the picks of the policies that are in use now."""
        return {}


def by_family(candidates: Sequence[Candidate]) -> dict[str, NDArray[np.intp]]:
    """Return the positions of each family's candidates."""
    positions: dict[str, list[int]] = {}
    for position, candidate in enumerate(candidates):
        positions.setdefault(candidate.family, []).append(position)
    return {family: np.array(found, np.intp) for family, found in positions.items()}


def most_promising(candidates: Sequence[Candidate], times: Prediction) -> list[Candidate]:
    """Sort candidates fastest first, alternating between families, since each needs a policy."""
    ranks = np.zeros(len(candidates))
    for positions in by_family(candidates).values():
        ranks[positions[np.argsort(times[positions], kind="stable")]] = np.arange(len(positions))
    return [candidates[index] for index in np.lexsort((times, ranks)) if np.isfinite(times[index])]
