"""What the library formats share. They cannot hold a policy exactly, so they approximate it."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.exports import FamilyData, installed_folder
from tilewright.exports.names import as_comment, provenance
from tilewright.learning.candidates import has_legal_split, within_split_cap
from tilewright.learning.evaluation.scoring import score_picks, times_by_problem
from tilewright.learning.timings import Floats
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet

# The configs that exist for each kernel. A library that builds the split in has only some splits.
ConfigsByKernel = Mapping[Config, Sequence[Config]]

AITER_FOLDER = installed_folder("aiter")


def known_shapes(data: FamilyData, variant: Variant) -> Counter[Shape]:
    """Return the variant's shapes that were timed or are called, with their call counts, or 1."""
    timings, call_counts = data.timings, data.call_counts
    timed = {*timings.training["problem"].unique(), *timings.audit["problem"].unique()}
    shapes: Counter[Shape] = Counter()
    for problem in map(parse_problem, sorted({*timed, *call_counts})):
        if problem.variant == variant:
            shapes[problem.shape] += max(1, round(call_counts.get(problem.key, 1)))
    return shapes


def wrong_kernels(data: FamilyData, variant: Variant) -> set[Config]:
    """Return the kernels that have given a wrong result for the variant."""
    return {
        parse_config(config).kernel
        for problem, config in data.timings.wrong
        if parse_problem(problem).variant == variant
    }


def log_distance(first: Shape, second: Shape) -> float:
    return sum(abs(math.log(a / b)) for a, b in zip(first, second, strict=True))


def configs_by_kernel(configs: Iterable[Config], max_split_k: int | None) -> ConfigsByKernel:
    """Group the configs by kernel, leaving out those over the cap on the split."""
    grouped = defaultdict(list)
    for config in configs:
        if within_split_cap(config, max_split_k):
            grouped[config.kernel].append(config)
    return dict(grouped)


def snap_to_existing(
    ranking: Iterable[Config], shape: Shape, existing: ConfigsByKernel
) -> list[Config]:
    """Return the ranking with each split moved to the nearest legal one that exists."""
    snapped = []
    for wanted in ranking:
        legal = [c for c in existing.get(wanted.kernel, ()) if has_legal_split(shape, c)]
        ratios = [max(c.split_k / wanted.split_k, wanted.split_k / c.split_k) for c in legal]
        snapped += [legal[ratios.index(min(ratios))]] if legal else []
    return list(dict.fromkeys(snapped))


def rank_losses(rankings: Sequence[Sequence[Config]], configs: Sequence[Config]) -> Floats:
    """Return rankings x configs of losses, made from ranks because a policy gives no times."""
    column = {config.key: index for index, config in enumerate(configs)}
    places = np.full((len(rankings), len(configs)), float(max(map(len, rankings)) + 1))
    for row, ranking in enumerate(rankings):
        for place, config in enumerate(ranking):
            if config.key in column:
                places[row, column[config.key]] = place
    losses: Floats = np.log1p(places)
    return losses


def describe_efficiency(
    pick: Callable[[Shape], Config | None], variant: Variant, data: FamilyData
) -> str:
    """Return a sentence on the audit efficiency of `pick`, which reads the written export."""
    audit = {p: t for p, t in times_by_problem(data.timings.audit).items() if p.variant == variant}
    picks = {problem: config for problem in audit if (config := pick(problem.shape))}
    score = score_picks(picks, audit, data.call_counts)
    if score.geomean is None:
        return f"This export's own efficiency cannot be measured ({score})"
    return f"This export's own efficiency is {score}"


def stamp_text(
    policies: Sequence[tuple[PolicySet, VariantPolicy]],
    notes: Iterable[str],
    kernels: Iterable[str],
) -> str:
    """Return comment lines with the target, data, scores and kernels of an export."""
    lines = [
        f"Written by Tilewright for {policies[0][0].target}",
        *dict.fromkeys(line for pair in policies for line in provenance(*pair)),
        *notes,
        "These are the kernels that it can pick",
        *(f"  {kernel}" for kernel in sorted(set(kernels))),
    ]
    return as_comment(lines, "#") + "\n"
