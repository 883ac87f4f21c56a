"""Finds the policy or model that answers a question, and asks it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.core.errors import TilewrightError, unknown_name_error
from tilewright.core.instances import Config
from tilewright.core.log import log
from tilewright.core.ops.base import Variant
from tilewright.learning.timings import ProblemLike
from tilewright.policy.policy import NO_CAPS, PolicyCaps
from tilewright.policy.policy_set import PolicySet
from tilewright.workflows.policies.history import warn_of_wrong_kernels
from tilewright.workflows.project import Project


@dataclass(frozen=True)
class VariantFilter:
    """What the user says of the variant. What is None must follow from what is trained."""

    op: str | None = None
    dtype: str | None = None
    layout: str | None = None
    out_dtype: str | None = None
    bias: bool | None = None
    scaling: str | None = None

    def admits(self, variant: Variant) -> bool:
        return all(value in (None, getattr(variant, name)) for name, value in vars(self).items())


def check_agreement(problems: Sequence[ProblemLike], wanted: VariantFilter) -> None:
    """A problem states its own variant, and a flag that says otherwise must not go unnoticed."""
    for variant in {problem.variant: None for problem in problems}:
        for name, value in vars(wanted).items():
            if value not in (None, stated := getattr(variant, name)):
                raise TilewrightError(
                    f"A problem has {name} {stated}, but --{name.replace('_', '-')} says {value}. "
                    "Leave out the flag, or correct it."
                )


def of_family(heuristics: Sequence[PolicySet], family: str | None) -> list[PolicySet]:
    ours = [heuristic for heuristic in heuristics if family in (None, heuristic.family)]
    if family and not ours:
        raise unknown_name_error(
            "trained family", family, (heuristic.family for heuristic in heuristics)
        )
    return ours


def matching_variants(heuristics: Sequence[PolicySet], wanted: VariantFilter) -> list[Variant]:
    """The trained variants that fit. Plain GEMM, and then no suffix, stand for what is not said."""
    trained = sorted({variant for heuristic in heuristics for variant in heuristic.policies})
    fits = [variant for variant in trained if wanted.admits(variant)]
    if not fits:
        said = " ".join(str(value) for value in (wanted.op, wanted.dtype, wanted.layout) if value)
        raise TilewrightError(
            f"{heuristics[0].target.name} has no policy for {said or 'that variant'}. "
            f"It has: {_listed(trained)}."
        )
    fits = [variant for variant in fits if variant.op == "gemm"] or fits
    return [v for v in fits if v.name == f"{v.dtype}_{v.layout}"] or fits


def only_variant(heuristics: Sequence[PolicySet], wanted: VariantFilter) -> Variant:
    fits = matching_variants(heuristics, wanted)
    if len(fits) > 1:
        open_ = [name for name in vars(wanted) if len({getattr(v, name) for v in fits}) > 1]
        flags = [f"--{name.replace('_', '-')}" for name in open_]
        flags = [flag for flag in flags if flag != "--out-dtype" or "dtype" not in open_]
        raise TilewrightError(f"Give {' and '.join(flags)}. Several fit: {_listed(fits)}.")
    return fits[0]


def _listed(variants: Sequence[Variant]) -> str:
    by_op = defaultdict(list)
    for variant in variants:
        by_op[variant.op].append(variant.name)
    return "; ".join(f"{op} {', '.join(names)}" for op, names in by_op.items())


def _only_family(heuristics: Sequence[PolicySet], variant: Variant) -> PolicySet:
    only_variant(heuristics, VariantFilter(**vars(variant)))
    fits = [heuristic for heuristic in heuristics if variant in heuristic.policies]
    if len(fits) > 1:
        names = ", ".join(heuristic.family for heuristic in fits)
        raise TilewrightError(f"Give --family. Several have {variant.op} {variant.name}: {names}.")
    return fits[0]


def apply_caps(
    project: Project, heuristics: Sequence[PolicySet], limits: PolicyCaps
) -> list[PolicySet]:
    """The best policies within the caps. What the caps cost is said."""
    if limits == NO_CAPS:
        warn_of_wrong_kernels(project, heuristics)
        return list(heuristics)
    from tilewright.workflows.policies.training import capped_policy_sets

    capped = capped_policy_sets(project, heuristics, limits)
    for heuristic in capped:
        log.info(f"{heuristic.family}: {heuristic.findings[0]}.")
    return capped


def policy_sets_for(
    project: Project,
    heuristics: Sequence[PolicySet],
    problems: Sequence[ProblemLike],
    limits: PolicyCaps,
) -> dict[Variant, PolicySet]:
    """The heuristic that answers for each of the problems' variants."""
    families = {v: _only_family(heuristics, v).family for v in {p.variant for p in problems}}
    needed = [heuristic for heuristic in heuristics if heuristic.family in families.values()]
    capped = apply_caps(project, needed, limits)
    return {v: _only_family(of_family(capped, family), v) for v, family in families.items()}


def select(
    project: Project,
    heuristics: Mapping[Variant, PolicySet],
    problems: Sequence[ProblemLike],
    using: str,
    top: int,
    max_split_k: int | None,
) -> list[list[Config]]:
    """The best `top` configs for each problem."""
    policies = {variant: heuristic.policies[variant] for variant, heuristic in heuristics.items()}
    if outside := sum(not policies[problem.variant].covers(problem.shape) for problem in problems):
        how = "the policy's safe rule picks" if using == "policy" else "the model is guessing"
        log.info(
            f"{outside:,} of {len(problems):,} sizes are outside the trained range; there {how}."
        )
    if using == "model":
        return _by_model(project, heuristics, problems, top, max_split_k)
    picks = [policies[problem.variant].rank(problem.shape)[:top] for problem in problems]
    if short := sum(len(configs) < top for configs in picks):
        few = f"The policy weighs fewer than {top:,} configs for {short:,} of {len(picks):,} sizes"
        if any(policy.limits.max_configs for policy in policies.values()):
            log.info(f"{few}.")  # the model's would be kernels that are not shipped
            return picks
        others = _by_model(project, heuristics, problems, top, max_split_k)
        log.info(f"{few}; the model's best follow them.")
        picks = [list(dict.fromkeys(a + b))[:top] for a, b in zip(picks, others, strict=True)]
    return picks


def _by_model(
    project: Project,
    heuristics: Mapping[Variant, PolicySet],
    problems: Sequence[ProblemLike],
    top: int,
    max_split_k: int | None,
) -> list[list[Config]]:
    from tilewright.learning.training import StoredModel

    ranked: dict[ProblemLike, list[Config]] = {}
    for variant, heuristic in heuristics.items():
        model = StoredModel(heuristic.model_id, project.home.models(heuristic.target.name)).model
        if variant not in model.candidates:
            raise TilewrightError(
                f"The newest model has no {variant.name}. Leave out --using and --top."
            )
        ours = list({problem: None for problem in problems if problem.variant == variant})
        ranked |= zip(ours, model.rank(ours, top, max_split_k), strict=True)
    return [ranked[problem] for problem in problems]
