"""An export in a library's own format, and the stamp that goes with it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from tilewright.core.instances import Config
from tilewright.core.ops.base import Shape, Variant
from tilewright.exports.names import as_comment, provenance
from tilewright.learning.evaluation.scoring import score_picks, times_by_problem
from tilewright.learning.timings import FamilyTimings
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet


@dataclass(frozen=True)
class Rendered:
    files: Mapping[str, str]  # text, by a relative path that is safe to write to
    summary: str


def describe_efficiency(
    pick: Callable[[Shape], Config | None],
    variant: Variant,
    timings: FamilyTimings,
    calls: Mapping[str, float],
) -> str:
    """A sentence on how well `pick`, which reads a written export, does on the audit problems."""
    audit = {p: row for p, row in times_by_problem(timings.audit).items() if p.variant == variant}
    found = score_picks({p: config for p in audit if (config := pick(p.shape))}, audit, calls)
    if found.geomean is None:
        return f"This export's own efficiency cannot be measured ({found})"
    return f"This export's own efficiency is {found}"


def stamp_text(
    heuristic: PolicySet,
    policies: Iterable[VariantPolicy],
    notes: Iterable[str],
    kernels: Iterable[str],
) -> str:
    """Comment lines with the target, the data, the scores and the kernels that can be picked."""
    lines = [
        f"Written by Tilewright for {heuristic.target}",
        *dict.fromkeys(line for policy in policies for line in provenance(heuristic, policy)),
        *notes,
        "These are the kernels that it can pick",
        *(f"  {kernel}" for kernel in sorted(set(kernels))),
    ]
    return as_comment(lines, "#") + "\n"
