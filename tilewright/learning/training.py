"""Trains a family's model, and stores it and its policies so that neither is computed twice."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from tilewright.core.errors import TilewrightError
from tilewright.core.files import atomic_write_text, check_format_header, format_header, stable_hash
from tilewright.core.instances import Config
from tilewright.core.log import Progress, log
from tilewright.core.ops.base import Problem, Variant
from tilewright.core.targets import Target
from tilewright.learning.candidates import build_candidate_sets
from tilewright.learning.family_timings import FamilyTimings
from tilewright.learning.model import Model, fit_model
from tilewright.policy.policy import NO_CAPS, PolicyCaps, VariantPolicy

MODEL_VERSION = 3  # covers the files and the learner: raise it when features or fitting change

_CHECKSUM_START = b'{"checksum": "'
_CHECKSUM_END = len(_CHECKSUM_START) + 2 * hashlib.sha256().digest_size

_Stored = TypeVar("_Stored")


class MissingModelError(TilewrightError):
    """A model's file is missing or damaged. `train_model` makes it again."""


@dataclass(frozen=True)
class StoredModel:
    """A model and the policies distilled from it, stored in `folder` under `id`."""

    id: str
    folder: Path

    @cached_property
    def model(self) -> Model:
        path = self.folder / f"{self.id}.model.json"
        if model := _read_stored(path, "model", Model.from_json):
            return model
        raise MissingModelError(f"The model {path} is missing. `tilewright train` makes it again.")

    def policies(self, caps: PolicyCaps = NO_CAPS) -> dict[Variant, VariantPolicy]:
        """Return each variant's policy under `caps`, distilling them if they are not stored yet."""
        suffix = "".join(f".{name}{value}" for name, value in vars(caps).items() if value)
        path = self.folder / f"{self.id}{suffix}.policies.json"
        if policies := _read_stored(path, "policies", _parse_policies):
            return policies
        from tilewright.learning.distill.distiller import distill

        documents = []
        with Progress("Distilling policies", len(self.model.candidates)) as progress:
            for variant in self.model.candidates:
                documents.append(distill(self.model, variant, caps).to_json())
                progress.advance()
        _write_stored(path, "policies", {"all": documents})
        return _parse_policies({"all": documents})

    def picks(
        self, problems: Sequence[Problem], caps: PolicyCaps = NO_CAPS
    ) -> dict[str, dict[Problem, Config]]:
        """Return what the policy and the model pick for the problems that they cover."""
        model, policies = self.model, self.policies(caps)
        problems = [problem for problem in problems if problem.variant in policies]
        restricted = _restrict_to_shipped_kernels(model, policies, caps)
        ranked = restricted.rank(problems, 1, caps.max_split_k)
        return {
            "policy": {p: policies[p.variant].pick(p.sizes) for p in problems},
            "model": {p: configs[0] for p, configs in zip(problems, ranked, strict=True)},
        }


def _parse_policies(document: Mapping[str, Any]) -> dict[Variant, VariantPolicy]:
    return {policy.variant: policy for policy in map(VariantPolicy.from_json, document["all"])}


def _write_stored(path: Path, kind: str, document: Mapping[str, Any]) -> None:
    """Write a JSON object whose first key is the SHA-256 of all the text after its value."""
    rest = '", ' + json.dumps({**format_header(kind, MODEL_VERSION), **document})[1:]
    checksum = hashlib.sha256(rest.encode()).hexdigest()
    atomic_write_text(path, _CHECKSUM_START.decode() + checksum + rest)


def _read_stored(
    path: Path, kind: str, parse: Callable[[dict[str, Any]], _Stored]
) -> _Stored | None:
    """Return the file's parsed contents, or None if it is missing or damaged."""
    try:
        data = path.read_bytes()
        document = json.loads(data)
        checksum = hashlib.sha256(data[_CHECKSUM_END:]).hexdigest()
        # A file of 0.1.0 has no checksum, and starts with its format.
        if document.get("checksum") != checksum and next(iter(document)) != "format":
            raise ValueError("wrong checksum")
        check_format_header(document, kind, MODEL_VERSION, path)
        return parse(document)
    except FileNotFoundError:
        return None
    except (TilewrightError, ValueError, LookupError, TypeError, AttributeError, StopIteration):
        log.warning(f"{path} is damaged, so it is made again.")
        with suppress(OSError):  # the home may be read-only
            path.unlink()
        return None


def _restrict_to_shipped_kernels(
    model: Model, policies: Mapping[Variant, VariantPolicy], caps: PolicyCaps
) -> Model:
    """Return the model limited to the policies' kernels, if their number is capped."""
    if not caps.max_configs:
        return model
    shipped = {variant: set(policy.kernels) for variant, policy in policies.items()}
    candidate_sets = {
        v: tuple(k for k in candidates if k.config in shipped[v])
        for v, candidates in model.candidates.items()
    }
    return replace(model, candidates=candidate_sets)


def train_model(
    timings: FamilyTimings,
    target: Target,
    folder: Path,
    prior: StoredModel | None = None,
    effort: float = 1.0,
    candidates_from: FamilyTimings | None = None,
) -> StoredModel | None:
    """Fit and store the family's model. Return None if no kernel of it can be trusted.

    `candidates_from` has the configs that may be picked and the sizes to cover, if they are not
    those of the rows that are fitted.
    """
    table = timings.table()
    offered = candidates_from.table() if candidates_from else table
    by_variant = build_candidate_sets(offered)
    if not by_variant:
        return None
    rows = timings.training.select("problem", "config", "time_us").write_csv().encode()
    kernels = {v.name: [k.to_json() for k in candidates] for v, candidates in by_variant.items()}
    inputs = hashlib.sha256(rows).hexdigest(), kernels, prior.id if prior else None, effort
    model_id = stable_hash(MODEL_VERSION, timings.family, target.cu_count, *inputs)
    path = folder / f"{model_id}.model.json"
    if not _read_stored(path, "model", Model.from_json):
        log.info(f"Fitting a model to {len(timings.training):,} timings of {timings.family}")
        model = fit_model(
            table, target.cu_count, prior=prior.model if prior else None, effort=effort
        )
        if candidates_from:
            problems = offered.take(offered.is_timed).instances.problems
            model = replace(model, candidates=by_variant, problems=problems)
        _write_stored(path, "model", model.to_json())
    return StoredModel(model_id, folder)
