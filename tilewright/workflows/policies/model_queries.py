"""The parts of `select` that ask the model: `--using model`, `--near` and `--explain`."""

from collections.abc import Mapping, Sequence

import numpy as np
from tabulate import tabulate

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config
from tilewright.core.ops.base import ProblemLike, Variant
from tilewright.learning.baselines import xetla
from tilewright.learning.baselines.rules import best_kernel_for_ck_rule, ck_occupancy_rule
from tilewright.learning.candidates import cap_splits, legal_candidates
from tilewright.learning.model import Model
from tilewright.learning.training import MissingModelError, StoredModel
from tilewright.policy.policy_set import PolicySet
from tilewright.workflows.project import Project

_RUNNERS_UP = 4


def _load_model(project: Project, policy_set: PolicySet) -> Model:
    """Return the family's model. If its file is missing or damaged, it is fitted again."""
    target = policy_set.target
    try:
        return StoredModel(policy_set.model_id, project.home.models(target.name)).model
    except MissingModelError:
        from tilewright.workflows.policies.training import fit_models, stored_instances

        rows = stored_instances(project.home, target.name).filter(family=policy_set.family)
        for context in fit_models(project, target, rows):
            return context.stored_model.model
        raise


def rank_by_model(
    project: Project,
    policy_sets: Mapping[Variant, PolicySet],
    problems: Sequence[ProblemLike],
    top: int,
    max_split_k: int | None,
) -> list[list[Config]]:
    """Return the `top` configs that the model predicts to be fastest for each problem."""
    ranked: dict[ProblemLike, list[Config]] = {}
    for variant, policy_set in policy_sets.items():
        model = _load_model(project, policy_set)
        if variant not in model.candidates:
            raise TilewrightError(
                f"The newest model has no {variant.name}. Leave out --using and --top."
            )
        of_variant = list({problem: None for problem in problems if problem.variant == variant})
        ranked |= zip(of_variant, model.rank(of_variant, top, max_split_k), strict=True)
    return [ranked[problem] for problem in problems]


def nearest_configs(
    project: Project,
    policy_sets: Mapping[Variant, PolicySet],
    problems: Sequence[ProblemLike],
    request: Mapping[str, int],
    max_split_k: int | None,
) -> list[Config]:
    """Return configs with the working tile nearest to `request`. The model sets the other axes."""
    if named := [variant.op for variant in policy_sets if not variant.has_shape]:
        raise TilewrightError(
            f"--near is for a GEMM's tiles, and {named[0]} has none. Leave it out."
        )
    models = {variant: _load_model(project, each) for variant, each in policy_sets.items()}
    chosen = []
    for problem in problems:
        model = models[problem.variant]
        if problem.variant not in model.candidates:
            raise TilewrightError(f"The newest model has no {problem.variant.name}.")
        kernels = cap_splits(model.candidates[problem.variant], max_split_k)
        tile = xetla.nearest_kernel([kernel.config for kernel in kernels], request).tile
        kernels = tuple(kernel for kernel in kernels if kernel.config.tile == tile)
        configs = legal_candidates(kernels, problem.shape, model.cu_count)
        chosen.append(configs[int(np.argmin(model.predict_lists([problem], [configs])[0]))])
    return chosen


def xetla_tile(request: Mapping[str, int], local_ratio: int | None) -> xetla.XetlaTile:
    """Return the tile of its own that XeTLA would use for the requested one."""
    if len(request) != len(xetla.XetlaTile._fields):
        raise TilewrightError(
            "With no sizes, --near answers from XeTLA's own tiles and needs its five numbers, as "
            "in 256,128,32,64,32. For a trained family, give --shape too."
        )
    asked = xetla.XetlaRequest(
        xetla.XetlaTile(*request.values()), local_ratio is not None, local_ratio or 1
    )
    return xetla.apply_policy(asked).tile


def explain(project: Project, policy_set: PolicySet, problem: ProblemLike, pick: Config) -> str:
    """Describe a pick: the runners-up, the other rules' picks, and the model's features."""
    model = _load_model(project, policy_set)
    variant, sizes = problem.variant, problem.sizes
    policy = policy_set.policies[variant]
    stated = ",".join(f"{name}={size}" for name, size in problem.dims.items())
    title = "x".join(map(str, sizes[:3])) if variant.has_shape else f"{variant.op} {stated}"
    lines = [f"{title} {variant.name}, policy {policy_set.id}"]
    if policy_set.rule:
        lines.append(f"The policy is the rule {policy_set.rule}, which beat the learned one.")
    if not policy.covers(sizes):
        lines.append("It is outside the trained range, so the nearest leaf picks.")
    elif pick == policy.pick(sizes) != policy.with_winners({}).pick(sizes):
        lines.append("This very problem was timed, and the pick is its confirmed winner.")
    if variant not in model.candidates:
        return "\n".join([*lines, "The newest model knows nothing of this variant."])

    others = [config for config in policy.rank(sizes) if config != pick][:_RUNNERS_UP]
    named = [
        ("pick", pick),
        *(("runner-up", config) for config in others),
        ("model's best", model.rank([problem], 1, policy_set.max_split_k)[0][0]),
    ]
    if variant.has_shape:
        kernel = best_kernel_for_ck_rule(model, variant)
        named.append(("CK's rule", ck_occupancy_rule(kernel, problem.shape, model.cu_count)))
    [times] = model.predict_lists([problem], [[config for _, config in named]])
    rows = [
        (name, config.key, time / times[0])
        for (name, config), time in zip(named, times, strict=True)
    ]
    tables = [tabulate(rows, ("", "config", "predicted time / pick's"), floatfmt=".2f")]
    if features := model.explain(problem, pick).items():
        headers = ("feature of the pick", "value")
        tables.append(tabulate(features, headers, floatfmt=".4g", disable_numparse=[0]))
    return "\n\n".join(["\n".join(lines), *tables])
