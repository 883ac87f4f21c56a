"""Fits a family's policies to timings that are held in memory."""

from collections import defaultdict
from collections.abc import Sequence

from tilewright.core.files import stable_hash
from tilewright.core.instances import Config
from tilewright.core.ops.base import Variant
from tilewright.core.targets import Target
from tilewright.learning.distill.distiller import distill
from tilewright.learning.model import Model
from tilewright.learning.timings import Timing
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet, Score, TrainingSummary


def distill_policy_set(
    model: Model,
    timings: Sequence[Timing],
    target: Target,
    family: str,
    version: str,
    effort: float = 1.0,
) -> PolicySet:
    """Return a policy for each variant of the model, with the winners of `timings` and no score."""
    best: dict[Variant, dict[tuple[int, ...], tuple[float, Config]]] = defaultdict(dict)
    for timing in timings:
        winners, sizes = best[timing.problem.variant], timing.problem.sizes
        if timing.time_us and (sizes not in winners or timing.time_us < winners[sizes][0]):
            winners[sizes] = timing.time_us, timing.config
    policies = {}
    for variant in sorted(variant for variant in model.candidates if best[variant]):
        configs = {sizes: config for sizes, (_, config) in best[variant].items()}
        if len(configs) == 1:  # one size shows nothing of how the best config changes
            [(sizes, config)] = configs.items()
            policy = VariantPolicy.of_config(variant, config, [(size, size) for size in sizes])
        else:
            policy = distill(model, variant, effort=effort)
        policies[variant] = policy.with_winners(configs)
    problems = sum(map(len, best.values()))
    return PolicySet(
        id=stable_hash([policy.to_json() for policy in policies.values()]),
        target=target,
        op=timings[0].problem.variant.op,
        family=family,
        data=TrainingSummary(len(timings), problems, [version], audits_held_out=False),
        scores={"policy": Score(0, 0)},
        policies=policies,
    )
