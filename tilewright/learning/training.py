"""From a family's timings to its model and policies. Work that is on disk is not done again."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tilewright.core.errors import TilewrightError
from tilewright.core.files import digest, read_document, stamp, write_text
from tilewright.core.instances import Config
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.progress import Progress
from tilewright.core.targets import Target
from tilewright.learning.candidates import build_menus
from tilewright.learning.distill import distill
from tilewright.learning.model import Model, fit_model
from tilewright.learning.rules import best_single_kernel, occupancy_rule
from tilewright.learning.timings import Timings
from tilewright.policy.policy import NO_CAPS, PolicyCaps, VariantPolicy

MODEL_VERSION = 2  # of the files, and of the learner: raise it when features or fitting change


@dataclass(frozen=True)
class Learned:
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
        return Model.from_json(_read(path, "model"))

    def policies(self, limits: PolicyCaps = NO_CAPS) -> dict[Variant, VariantPolicy]:
        cap = "".join(f".{name}{most}" for name, most in vars(limits).items() if most)
        path = self.folder / f"{self.id}{cap}.policies.json"
        if not path.exists():
            documents = []
            with Progress("Distilling policies", len(self.model.menus)) as progress:
                for variant in self.model.menus:
                    documents.append(distill(self.model, variant, limits).to_json())
                    progress.advance()
            write_text(path, json.dumps({**stamp("policies", MODEL_VERSION), "all": documents}))
        policies = map(VariantPolicy.from_json, _read(path, "policies")["all"])
        return {policy.variant: policy for policy in policies}

    def picks(
        self, problems: Sequence[Problem], limits: PolicyCaps = NO_CAPS
    ) -> dict[str, dict[Problem, Config]]:
        """What each scored method picks, for those of `problems` that have a policy."""
        model, policies = self.model, self.policies(limits)
        problems = [problem for problem in problems if problem.variant in policies]
        kernels = {v: best_single_kernel(model, v) for v in {p.variant for p in problems}}
        cu_count = model.encoder.cu_count
        ranked = _within(model, policies, limits).rank(problems, 1, limits.max_split_k)
        return {
            "policy": {p: policies[p.variant].pick(p.shape) for p in problems},
            "model": {p: configs[0] for p, configs in zip(problems, ranked, strict=True)},
            "ck_rule": {p: occupancy_rule(kernels[p.variant], p.shape, cu_count) for p in problems},
        }


def _read(path: Path, kind: str) -> dict[str, Any]:
    try:
        return read_document(path, kind, MODEL_VERSION)
    except TilewrightError as error:
        raise TilewrightError(f"{error} Remove it: `tilewright train` makes it again.") from error


def _within(model: Model, policies: Mapping[Variant, VariantPolicy], limits: PolicyCaps) -> Model:
    """Under a cap on kernels, the model picks among those that the policy ships."""
    if not limits.max_configs:
        return model
    shipped = {variant: set(policy.kernels) for variant, policy in policies.items()}
    menus = {v: tuple(k for k in menu if k.config in shipped[v]) for v, menu in model.menus.items()}
    return replace(model, menus=menus)


def learn(timings: Timings, target: Target, folder: Path) -> Learned | None:
    """Fit the family's model. None if it has no kernel that can be trusted."""
    menus = build_menus(timings)
    if not menus:
        return None
    rows = timings.training.select("problem", "config", "time_us").write_csv().encode()
    kernels: Mapping[str, object] = {v.name: [k.to_json() for k in m] for v, m in menus.items()}
    data = hashlib.sha256(rows).hexdigest()
    name = digest(MODEL_VERSION, timings.family, data, kernels, target.cu_count)
    path = folder / f"{name}.model.json"
    if not path.exists():
        model = fit_model(timings, menus, target.cu_count)
        write_text(path, json.dumps({**stamp("model", MODEL_VERSION), **model.to_json()}))
    return Learned(name, folder)
