"""A heuristic: one family's policies on one target, with the data behind them and their scores."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from tilewright.core.files import check_stamp, stamp
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.targets import Target
from tilewright.policy.policy import NO_LIMITS, Limits, Policy

HEURISTIC_VERSION = 1
ONLY_WINNERS = "The data holds only winners, so efficiency cannot be measured"
LEAST_PROBLEMS = 5


@dataclass(frozen=True)
class Score:
    """The figures are None when too few problems could be scored."""

    scored: int
    unscored: int
    median_candidates: int | None = None
    geomean: float | None = None
    p10: float | None = None
    worst: float | None = None

    def __str__(self) -> str:
        total = self.scored + self.unscored
        if self.geomean is None:
            return (
                f"not scored: {self.scored} of {total} audit problems were timed widely and with "
                f"the pick, and {LEAST_PROBLEMS} are needed"
            )
        return (
            f"{self.geomean:.3f} geomean, {self.p10:.3f} p10, on {self.scored} of {total} audit "
            f"problems (median {self.median_candidates} configs timed)"
        )


@dataclass(frozen=True)
class Data:
    rows: int
    problems: int
    versions: list[str]
    audits_held_out: bool = True  # False only if there was nothing else to learn from


@dataclass(frozen=True)
class Heuristic:
    id: str  # of the training data and the learner, so the same data gives the same id
    target: Target
    op: str
    family: str
    data: Data
    scores: Mapping[str, Score]  # of `policy`, `model` and each baseline
    policies: Mapping[Variant, Policy]
    model_id: str = ""  # the newest model, which may be newer than the policies
    default: Config | None = None  # what the user launches today
    findings: tuple[str, ...] = ()  # what the scores mean, in sentences
    limits: Limits = NO_LIMITS

    @property
    def max_split_k(self) -> int | None:
        return self.limits.max_split_k

    def guesses(self, problems: Iterable[Problem]) -> dict[Problem, Config]:
        """The learned picks. Measured winners are left out: scoring them would be cheating."""
        learned = {variant: policy.with_winners({}) for variant, policy in self.policies.items()}
        return {p: learned[p.variant].pick(p.shape) for p in problems if p.variant in learned}

    def to_json(self) -> dict[str, Any]:
        return {
            **stamp("heuristic", HEURISTIC_VERSION),
            "id": self.id,
            "model_id": self.model_id,
            "target": asdict(self.target),
            "op": self.op,
            "family": self.family,
            "limits": asdict(self.limits),
            "data": asdict(self.data),
            "scores": {name: asdict(score) for name, score in self.scores.items()},
            "default": self.default and self.default.axes,
            "findings": self.findings,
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
            id=document["id"],
            target=Target(**document["target"]),
            op=document["op"],
            family=document["family"],
            data=Data(**document["data"]),
            scores={name: Score(**score) for name, score in document["scores"].items()},
            policies={policy.variant: policy for policy in policies},
            model_id=document["model_id"],
            default=Config.of(document["default"]) if document["default"] else None,
            findings=tuple(document["findings"]),
            limits=Limits(**document["limits"]),
        )
