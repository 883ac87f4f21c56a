"""One family's policies on one target, with their scores and a summary of their training data."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from tilewright.core.files import check_format_header, format_header
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.targets import Target
from tilewright.policy.policy import NO_CAPS, PolicyCaps, VariantPolicy

POLICY_SET_VERSION = 2  # which only policies of named sizes need
ONLY_WINNERS = "The data holds only winners, so efficiency cannot be measured"
WARM_START = "Warm start from"
MIN_SCORED_PROBLEMS = 5

_UNEXPORTED = ("library_inputs", "training_loads", "winner_loads")


@dataclass(frozen=True)
class Score:
    """The efficiency of some picks. The figures are None if too few problems were scored."""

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
                f"the pick, and {MIN_SCORED_PROBLEMS} are needed"
            )
        return (
            f"{self.geomean:.3f} geomean, {self.p10:.3f} p10, on {self.scored} of {total} audit "
            f"problems (median {self.median_candidates} configs timed)"
        )


@dataclass(frozen=True)
class TrainingSummary:
    rows: int
    problems: int
    versions: list[str]
    audits_held_out: bool = True  # False only if there was nothing else to learn from


@dataclass(frozen=True)
class PolicySet:
    id: str  # a hash of the training data and the learner's version
    target: Target
    op: str
    family: str
    data: TrainingSummary
    scores: Mapping[str, Score]  # of `policy`, `model` and each baseline
    policies: Mapping[Variant, VariantPolicy]
    model_id: str = ""  # the newest model, which may be newer than the policies
    default: Config | None = None  # what the user launches today
    findings: tuple[str, ...] = ()  # what the scores mean, in sentences
    limits: PolicyCaps = NO_CAPS
    # For each library's export, the shapes and configs that it is built from. They are stored
    # with the policy so that new timings cannot change the export of a pinned one.
    library_inputs: Mapping[str, Any] = field(default_factory=dict)
    rule: str | None = None  # the baseline whose picks the tables hold, if it beat the learned ones
    # The loads that the trees and the winners came from, so that a withdrawal can be traced.
    training_loads: list[str] | None = None  # None if 0.1.0 stored the policy
    winner_loads: list[str] | None = None

    @property
    def format_version(self) -> int:
        """The oldest version of the format whose readers pick rightly from these policies."""
        return 1 if all(variant.has_shape for variant in self.policies) else POLICY_SET_VERSION

    @property
    def score(self) -> Score:
        return self.scores.get("policy") or Score(0, 0)

    @property
    def max_split_k(self) -> int | None:
        return self.limits.max_split_k

    def without_winners(self) -> Self:
        """Return this set without its tables of measured winners, and what is built on them."""
        policies = {variant: policy.with_winners({}) for variant, policy in self.policies.items()}
        return replace(self, policies=policies, library_inputs={}, winner_loads=None)

    def learned_picks(self, problems: Iterable[Problem]) -> dict[Problem, Config]:
        """Return the learned picks. Measured winners are left out, since they would score 1."""
        learned = self.without_winners().policies
        return {p: learned[p.variant].pick(p.sizes) for p in problems if p.variant in learned}

    def unsafe_variants(self, wrong: Iterable[tuple[str, str]]) -> set[Variant]:
        """Return the variants that can pick a kernel which gave a wrong result for that variant.

        `wrong` has the keys of the problem and the config of each wrong result. A named problem's
        config may stay in use at other sizes than those.
        """
        unsafe = set()
        for problem, config in {(parse_problem(p), parse_config(c)) for p, c in wrong}:
            if (policy := self.policies.get(problem.variant)) and (
                config.kernel in policy.kernels
                if problem.variant.has_shape
                else config in policy.rank(problem.sizes)
            ):
                unsafe.add(problem.variant)
        return unsafe

    def to_json(self) -> dict[str, Any]:
        return {
            **format_header("heuristic", self.format_version),
            "id": self.id,
            "model_id": self.model_id,
            "target": self.target.to_json(),
            "op": self.op,
            "family": self.family,
            "limits": asdict(self.limits),
            "data": asdict(self.data),
            "scores": {name: asdict(score) for name, score in self.scores.items()},
            "default": self.default and self.default.axes,
            "findings": self.findings,
            "rule": self.rule,
            "policies": [policy.to_json() for policy in self.policies.values()],
        }

    def to_text(self) -> str:
        """Return the stored form, which is the exported one plus what only Tilewright needs."""
        extra = {name: value for name in _UNEXPORTED if (value := getattr(self, name))}
        return json.dumps(self.to_json() | extra, separators=(",", ":"))

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls.from_json(json.loads(text), "The stored policy")

    @classmethod
    def from_json(cls, document: Mapping[str, Any], origin: object) -> Self:
        check_format_header(document, "heuristic", POLICY_SET_VERSION, origin)
        policies = map(VariantPolicy.from_json, document["policies"])
        return cls(
            id=document["id"],
            target=Target(**document["target"]),
            op=document["op"],
            family=document["family"],
            data=TrainingSummary(**document["data"]),
            scores={name: Score(**score) for name, score in document["scores"].items()},
            policies={policy.variant: policy for policy in policies},
            model_id=document["model_id"],
            default=Config.of(document["default"]) if document["default"] else None,
            findings=tuple(document["findings"]),
            limits=PolicyCaps(**document["limits"]),
            rule=document.get("rule"),
            **{name: document[name] for name in _UNEXPORTED if name in document},
        )
