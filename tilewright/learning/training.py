"""From a family's timings to its model and policies. Work that is on disk is not done again."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, format_header, read_document, stable_hash
from tilewright.core.instances import Config
from tilewright.core.log import Progress
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.targets import Target
from tilewright.learning.baselines.rules import best_kernel_for_ck_rule, ck_occupancy_rule
from tilewright.learning.candidates import build_candidate_sets
from tilewright.learning.distill import distill
from tilewright.learning.model import Model, fit_model
from tilewright.learning.timings import FamilyTimings
from tilewright.policy.policy import NO_CAPS, PolicyCaps, VariantPolicy

MODEL_VERSION = 2  # of the files, and of the learner: raise it when features or fitting change


@dataclass(frozen=True)
class StoredModel:
    """A model and what is derived from it, stored in `folder` under `id`."""

    id: str
    folder: Path

    @cached_property
    def model(self) -> Model:
        path = self.folder / f"{self.id}.model.json"
        if not path.exists():
            raise TilewrightError(
                f"The model {path} is missing. `tilewright train` makes it again."
            )
        return Model.from_json(_read_stored(path, "model"))

    def policies(self, limits: PolicyCaps = NO_CAPS) -> dict[Variant, VariantPolicy]:
        cap = "".join(f".{name}{most}" for name, most in vars(limits).items() if most)
        path = self.folder / f"{self.id}{cap}.policies.json"
        if not path.exists():
            documents = []
            with Progress("Distilling policies", len(self.model.candidates)) as progress:
                for variant in self.model.candidates:
                    documents.append(distill(self.model, variant, limits).to_json())
                    progress.advance()
            atomic_write_text(
                path, json.dumps({**format_header("policies", MODEL_VERSION), "all": documents})
            )
        policies = map(VariantPolicy.from_json, _read_stored(path, "policies")["all"])
        return {policy.variant: policy for policy in policies}

    def picks(
        self, problems: Sequence[Problem], limits: PolicyCaps = NO_CAPS
    ) -> dict[str, dict[Problem, Config]]:
        """What each scored method picks, for those of `problems` that have a policy."""
        model, policies = self.model, self.policies(limits)
        problems = [problem for problem in problems if problem.variant in policies]
        kernels = {v: best_kernel_for_ck_rule(model, v) for v in {p.variant for p in problems}}
        cu_count = model.encoder.cu_count
        ranked = _restrict_to_shipped_kernels(model, policies, limits).rank(
            problems, 1, limits.max_split_k
        )
        return {
            "policy": {p: policies[p.variant].pick(p.shape) for p in problems},
            "model": {p: configs[0] for p, configs in zip(problems, ranked, strict=True)},
            "ck_rule": {
                p: ck_occupancy_rule(kernels[p.variant], p.shape, cu_count) for p in problems
            },
        }


def _read_stored(path: Path, kind: str) -> dict[str, Any]:
    try:
        return read_document(path, kind, MODEL_VERSION)
    except TilewrightError as error:
        raise TilewrightError(f"{error} Remove it: `tilewright train` makes it again.") from error


def _restrict_to_shipped_kernels(
    model: Model, policies: Mapping[Variant, VariantPolicy], limits: PolicyCaps
) -> Model:
    """Under a cap on kernels, the model picks among those that the policy ships."""
    if not limits.max_configs:
        return model
    shipped = {variant: set(policy.kernels) for variant, policy in policies.items()}
    menus = {
        v: tuple(k for k in menu if k.config in shipped[v]) for v, menu in model.candidates.items()
    }
    return replace(model, candidates=menus)


def train_model(timings: FamilyTimings, target: Target, folder: Path) -> StoredModel | None:
    """Fit the family's model. None if it has no kernel that can be trusted."""
    menus = build_candidate_sets(timings)
    if not menus:
        return None
    rows = timings.training.select("problem", "config", "time_us").write_csv().encode()
    kernels: Mapping[str, object] = {v.name: [k.to_json() for k in m] for v, m in menus.items()}
    data = hashlib.sha256(rows).hexdigest()
    name = stable_hash(MODEL_VERSION, timings.family, data, kernels, target.cu_count)
    path = folder / f"{name}.model.json"
    if not path.exists():
        model = fit_model(timings, menus, target.cu_count)
        atomic_write_text(
            path, json.dumps({**format_header("model", MODEL_VERSION), **model.to_json()})
        )
    return StoredModel(name, folder)
