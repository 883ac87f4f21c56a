"""Gives the sampler predicted times from the learner's models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem
from tilewright.learning.timings import InstanceBatch
from tilewright.sampling.daily.op_space import Candidate
from tilewright.sampling.daily.predictor import Prediction, Predictor, by_family

if TYPE_CHECKING:
    from tilewright.learning.model import Model


class ModelPredictor(Predictor):
    """Predicts with each family's model. A subclass says where the models come from."""

    def model(self, family: str) -> "Model | None":
        """Return the family's model. It is asked for only if a round needs it."""
        raise NotImplementedError

    def predict(
        self, problems: Sequence[Problem], candidates: Sequence[Sequence[Candidate]]
    ) -> list[Prediction]:
        predictions = super().predict(problems, candidates)
        columns = [by_family(row) for row in candidates]
        for family in dict.fromkeys(family for row in columns for family in row):
            if (model := self.model(family)) is None:
                continue
            known = {(variant.op, variant.dims) for variant in model.candidates}
            rows = [
                row
                for row, problem in enumerate(problems)
                if family in columns[row] and (problem.op, problem.variant.dims) in known
            ]
            if not rows:
                continue
            configs = [[candidates[r][c].config for c in columns[r][family].tolist()] for r in rows]
            batch = InstanceBatch.of_lists([problems[row] for row in rows], configs)
            ends = np.cumsum([len(row) for row in configs])[:-1]
            for row, times_us in zip(rows, np.split(model.predict_us(batch), ends), strict=True):
                predictions[row][columns[row][family]] = times_us
        return predictions


def as_candidates(
    picks: Sequence[tuple[str, Mapping[Problem, Config]]],
) -> dict[Problem, list[Candidate]]:
    """Gather pairs of a family and one method's picks into each problem's candidates."""
    candidates = defaultdict(list)
    for family, configs in picks:
        for problem, config in configs.items():
            candidates[problem].append(Candidate(family, config))
    return dict(candidates)
