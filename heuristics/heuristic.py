"""A heuristic: one family's policies on one target, with the data behind them and their scores."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from heuristics.policy import Policy
from heuristics.scoring import Score
from workloads.files import check_stamp, stamp
from workloads.ops.base import Variant
from workloads.targets import Target

HEURISTIC_VERSION = 1


@dataclass(frozen=True)
class Data:
    rows: int
    problems: int
    versions: list[str]


@dataclass(frozen=True)
class Heuristic:
    id: str  # of the training data and the learner, so the same data gives the same id
    target: Target
    op: str
    family: str
    data: Data
    scores: Mapping[str, Score]  # of `policy`, `model` and `ck_rule`
    policies: Mapping[Variant, Policy]
    max_split_k: int | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            **stamp("heuristic", HEURISTIC_VERSION),
            "id": self.id,
            "target": asdict(self.target),
            "op": self.op,
            "family": self.family,
            "max_split_k": self.max_split_k,
            "data": asdict(self.data),
            "scores": {name: asdict(score) for name, score in self.scores.items()},
            "policies": [policy.to_json() for policy in self.policies.values()],
        }

    def to_text(self) -> str:
        return json.dumps(self.to_json(), separators=(",", ":"))

    @classmethod
    def from_text(cls, text: str) -> Self:
        document = json.loads(text)
        check_stamp(document, "heuristic", HEURISTIC_VERSION, "The stored policy")
        policies = map(Policy.from_json, document["policies"])
        return cls(
            document["id"],
            Target(**document["target"]),
            document["op"],
            document["family"],
            Data(**document["data"]),
            {name: Score(**score) for name, score in document["scores"].items()},
            {policy.variant: policy for policy in policies},
            document["max_split_k"],
        )
