"""Says why a config was picked."""

from collections.abc import Sequence

from tabulate import tabulate

from tilewright.core.instances import Config
from tilewright.learning.rules import best_single_kernel, occupancy_rule
from tilewright.learning.timings import Sized
from tilewright.learning.training import Learned
from tilewright.policy.policy_set import Heuristic
from tilewright.workflows.project import Project

_RUNNERS_UP = 4


def explain(project: Project, heuristic: Heuristic, problem: Sized, pick: Config) -> str:
    model = Learned(heuristic.model_id, project.home.models(heuristic.target.name)).model
    policy, shape = heuristic.policies[problem.variant], problem.shape
    lines = [f"{'x'.join(map(str, shape[:3]))} {problem.variant.name}, policy {heuristic.id}"]
    if not policy.covers(shape):
        lines.append("It is outside the trained range, so the policy's safe rule applies.")
    elif pick == policy.pick(shape) != policy.with_winners({}).pick(shape):
        lines.append("This very problem was timed, and the pick is its confirmed winner.")
    if problem.variant not in model.menus:
        return "\n".join([*lines, "The newest model knows nothing of this dtype and layout."])

    others = [config for config in policy.rank(shape) if config != pick][:_RUNNERS_UP]
    rule = occupancy_rule(best_single_kernel(model, problem.variant), shape, model.encoder.cu_count)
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
