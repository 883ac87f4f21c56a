"""Finds the policy or model that answers a question, and asks it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from flows.workspace import Workspace
from heuristics.heuristic import Heuristic
from heuristics.timings import Sized
from workloads.errors import TilewrightError, unknown
from workloads.instances import Config
from workloads.ops.base import Variant
from workloads.progress import say


@dataclass(frozen=True)
class Wanted:
    """What the user says of the variant. What is None must follow from what is trained."""

    op: str | None = None
    dtype: str | None = None
    layout: str | None = None
    out_dtype: str | None = None
    bias: bool | None = None
    scaling: str | None = None

    def admits(self, variant: Variant) -> bool:
        return all(value in (None, getattr(variant, name)) for name, value in vars(self).items())


def of_family(heuristics: Sequence[Heuristic], family: str | None) -> list[Heuristic]:
    ours = [heuristic for heuristic in heuristics if family in (None, heuristic.family)]
    if family and not ours:
        raise unknown("trained family", family, (heuristic.family for heuristic in heuristics))
    return ours


def matching_variants(heuristics: Sequence[Heuristic], wanted: Wanted) -> list[Variant]:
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


def only_variant(heuristics: Sequence[Heuristic], wanted: Wanted) -> Variant:
    fits = matching_variants(heuristics, wanted)
    if len(fits) > 1:
        flags = [
            f"--{name.replace('_', '-')}"
            for name in vars(wanted)
            if len({getattr(variant, name) for variant in fits}) > 1
        ]
        raise TilewrightError(f"Give {' and '.join(flags)}. Several fit: {_listed(fits)}.")
    return fits[0]


def _listed(variants: Sequence[Variant]) -> str:
    by_op = defaultdict(list)
    for variant in variants:
        by_op[variant.op].append(variant.name)
    return "; ".join(f"{op} {', '.join(names)}" for op, names in by_op.items())


def _only_family(heuristics: Sequence[Heuristic], variant: Variant) -> Heuristic:
    only_variant(heuristics, Wanted(**vars(variant)))
    fits = [heuristic for heuristic in heuristics if variant in heuristic.policies]
    if len(fits) > 1:
        names = ", ".join(heuristic.family for heuristic in fits)
        raise TilewrightError(f"Give --family. Several have {variant.op} {variant.name}: {names}.")
    return fits[0]


def select(
    workspace: Workspace,
    heuristics: Sequence[Heuristic],
    problems: Sequence[Sized],
    using: str,
    top: int,
    max_split_k: int | None,
) -> list[list[Config]]:
    """The best `top` configs for each problem."""
    positions = defaultdict(list)
    for position, problem in enumerate(problems):
        positions[problem.variant].append(position)
    picks: dict[int, list[Config]] = {}
    outside = 0
    for variant, ours in positions.items():
        heuristic = _only_family(heuristics, variant)
        asked = [problems[position] for position in ours]
        ranked = _rank(workspace, heuristic, asked, using, top, max_split_k)
        picks |= zip(ours, ranked, strict=True)
        outside += sum(not heuristic.policies[variant].covers(problem.shape) for problem in asked)
    if outside:
        say(f"{outside} of {len(problems)} outside the trained range: legal picks, but untested.")
    return [picks[position] for position in range(len(problems))]


def _rank(
    workspace: Workspace,
    heuristic: Heuristic,
    problems: Sequence[Sized],
    using: str,
    top: int,
    max_split_k: int | None,
) -> list[list[Config]]:
    policies = heuristic.policies
    if using == "model" or max_split_k:
        from heuristics.training import Learned

        learned = Learned(heuristic.id, workspace.home.models(heuristic.target.name))
        if using == "model":
            return learned.model.rank(problems, top, max_split_k)
        policies = learned.policies(max_split_k)
    return [policies[problem.variant].rank(problem.shape)[:top] for problem in problems]
