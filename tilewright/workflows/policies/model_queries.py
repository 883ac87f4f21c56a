"""Says why a config was picked."""

from collections.abc import Mapping, Sequence

import numpy as np
from tabulate import tabulate

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops.base import Variant
from tilewright.learning.baselines import xetla
from tilewright.learning.baselines.rules import best_kernel_for_ck_rule, ck_occupancy_rule
from tilewright.learning.candidates import cap_splits, legal_candidates
from tilewright.learning.timings import ProblemLike
from tilewright.learning.training import StoredModel
from tilewright.policy.policy_set import PolicySet
from tilewright.workflows.project import Project

# MERGED: `select --near`: XeTLA's way of choosing, which moves a requested tile to one that exists.


def nearest_configs(
    project: Project,
    heuristics: Mapping[Variant, PolicySet],
    problems: Sequence[ProblemLike],
    request: Mapping[str, int],
    max_split_k: int | None,
) -> list[Config]:
    """The tile is the nearest that is known to work. The model chooses the other axes."""
    folders = {one.model_id: project.home.models(one.target.name) for one in heuristics.values()}
    models = {name: StoredModel(name, folder).model for name, folder in folders.items()}
    chosen = []
    for problem in problems:
        model = models[heuristics[problem.variant].model_id]
        if problem.variant not in model.candidates:
            raise TilewrightError(f"The newest model has no {problem.variant.name}.")
        menu = cap_splits(model.candidates[problem.variant], max_split_k)
        tile = xetla.nearest_kernel([kernel.config for kernel in menu], request).tile
        menu = tuple(kernel for kernel in menu if kernel.config.tile == tile)
        configs = legal_candidates(menu, problem.shape, model.encoder.cu_count)
        chosen.append(configs[int(np.argmin(model.predict_lists([problem], [configs])[0]))])
    return chosen


def xetlas_own_tile(request: Mapping[str, int], local_ratio: int | None) -> xetla.XetlaTile:
    if len(request) != len(xetla.XetlaTile._fields):
        raise TilewrightError(
            "With no sizes, --near answers from XeTLA's own tiles and needs its five numbers, as "
            "in 256,128,32,64,32. For a trained family, give --shape too."
        )
    asked = xetla.XetlaRequest(
        xetla.XetlaTile(*request.values()), local_ratio is not None, local_ratio or 1
    )
    return xetla.apply_policy(asked).tile


_RUNNERS_UP = 4


def explain(project: Project, heuristic: PolicySet, problem: ProblemLike, pick: Config) -> str:
    model = StoredModel(heuristic.model_id, project.home.models(heuristic.target.name)).model
    policy, shape = heuristic.policies[problem.variant], problem.shape
    lines = [f"{'x'.join(map(str, shape[:3]))} {problem.variant.name}, policy {heuristic.id}"]
    if not policy.covers(shape):
        lines.append("It is outside the trained range, so the policy's safe rule applies.")
    elif pick == policy.pick(shape) != policy.with_winners({}).pick(shape):
        lines.append("This very problem was timed, and the pick is its confirmed winner.")
    if problem.variant not in model.candidates:
        return "\n".join([*lines, "The newest model knows nothing of this dtype and layout."])

    others = [config for config in policy.rank(shape) if config != pick][:_RUNNERS_UP]
    rule = ck_occupancy_rule(
        best_kernel_for_ck_rule(model, problem.variant), shape, model.encoder.cu_count
    )
    named: Sequence[tuple[str, Config]] = [
        ("pick", pick),
        *(("runner-up", config) for config in others),
        ("model's best", model.rank([problem], 1, heuristic.max_split_k)[0][0]),
        ("CK's rule", rule),
    ]
    [times] = model.predict_lists([problem], [[config for _, config in named]])
    rows = [
        (name, config.key, time / times[0])
        for (name, config), time in zip(named, times, strict=True)
    ]
    features = model.explain(problem, pick).items()
    return "\n\n".join(
        [
            "\n".join(lines),
            tabulate(rows, ("", "config", "predicted time / pick's"), floatfmt=".2f"),
            tabulate(features, ("feature of the pick", "value"), floatfmt=".4g"),
        ]
    )
