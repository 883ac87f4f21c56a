"""What it takes to restate a policy in a format that cannot hold it. No timing is read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tilewright.core.families import k_steps
from tilewright.core.instances import Config, parse_config
from tilewright.core.ops import parse_problem
from tilewright.core.ops.base import Shape, Variant
from tilewright.learning.timings import FamilyTimings, Floats

# The configs that exist for each kernel. A library that builds the split in has only some splits.
ConfigsByKernel = Mapping[Config, Sequence[Config]]


def known_shapes(
    timings: FamilyTimings, calls: Mapping[str, float], variant: Variant
) -> Counter[Shape]:
    """The sizes that were timed or are called, each with its count of calls, or 1."""
    keys = sorted(
        {*timings.training["problem"].unique(), *timings.audit["problem"].unique(), *calls}
    )
    shapes: Counter[Shape] = Counter()
    for problem in map(parse_problem, keys):
        if problem.variant == variant:
            shapes[problem.shape] += max(1, round(calls.get(problem.key, 1)))
    return shapes


def trained_configs(timings: FamilyTimings, variant: Variant) -> list[Config]:
    rows = timings.training
    ours = [key for key in rows["problem"].unique() if parse_problem(key).variant == variant]
    return [*map(parse_config, rows["config"].filter(rows["problem"].is_in(ours)).unique().sort())]


def configs_by_kernel(configs: Iterable[Config], max_split_k: int | None) -> ConfigsByKernel:
    found = defaultdict(list)
    for config in configs:
        if config.split_k <= (max_split_k or config.split_k):
            found[config.kernel].append(config)
    return dict(found)


def snap_to_existing(
    ranking: Iterable[Config], shape: Shape, known: ConfigsByKernel
) -> list[Config]:
    """A ranking with each split moved to the nearest that exists and is legal for the shape."""
    found = []
    for wanted in ranking:
        legal = [c for c in known.get(wanted.kernel, ()) if is_legal(c, shape)]
        ratios = [max(c.split_k / wanted.split_k, wanted.split_k / c.split_k) for c in legal]
        found += [legal[ratios.index(min(ratios))]] if legal else []
    return list(dict.fromkeys(found))


def is_legal(config: Config, shape: Shape) -> bool:
    return config.split_k <= k_steps(shape, config)


def rank_losses(rankings: Sequence[Sequence[Config]], configs: Sequence[Config]) -> Floats:
    """Rankings x configs. A policy gives an order and no times, so a place stands for a loss."""
    column = {config.key: index for index, config in enumerate(configs)}
    places = np.full((len(rankings), len(configs)), float(max(map(len, rankings)) + 1))
    for row, ranking in enumerate(rankings):
        for place, config in enumerate(ranking):
            if config.key in column:
                places[row, column[config.key]] = place
    losses: Floats = np.log1p(places)
    return losses
