"""Checks a function's wiring and answers in Triton's interpreter, whose times mean nothing."""

import math
import time
from collections.abc import Callable, Sequence

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Config, Instance
from tilewright.core.log import Progress, log
from tilewright.core.status import Status
from tilewright.core.targets import Target
from tilewright.gpu_runner.autotuned.cases import AutotunedProvider
from tilewright.gpu_runner.autotuned.harness import check_configs
from tilewright.gpu_runner.autotuned.survey import SizeSet, describe_sizes
from tilewright.gpu_runner.processes.child import ChildDied
from tilewright.policy.policy import VariantPolicy
from tilewright.policy.policy_set import PolicySet, Score, TrainingSummary
from tilewright.tuning.rows import Row, row_config
from tilewright.tuning.session import describe_failure, nothing_works_error

# The interpreter runs each program of a grid in Python.
_SECONDS_PER_SIZE, _QUICK_S, _GROWTH = 5.0, 0.1, 3
_INTERPRETER = Target("interpreter", "none", 1)


def affordable_sizes(
    size_sets: Sequence[SizeSet], run: Callable[[SizeSet], object]
) -> list[SizeSet]:
    """Return the smallest sizes, and the largest that `run` gets through quickly.

    Only the latter take several programs and loop steps, which is where configs go wrong.
    """

    def volume(sizes: SizeSet) -> int:
        return math.prod(size for size in sizes.values() if type(size) is int)

    smallest, *others = sorted(size_sets, key=volume)
    largest = smallest
    run(smallest)  # the child starts now, and not while a run is timed
    for sizes in others:
        if volume(sizes) >= _GROWTH * volume(largest):
            largest, started = sizes, time.monotonic()
            run(sizes)
            if time.monotonic() - started > _QUICK_S:
                break
    return [smallest, *others[:1]] if largest is smallest else [smallest, largest]


def check_kernel(provider: AutotunedProvider, budget: int) -> PolicySet:
    """Check as many configs as time allows. Return policies that always pick one that passed."""
    name, problems, rows = provider.cases.kernel.name, list(provider.cases.sizes), list[Row]()
    with Progress(f"Checking {name} in the interpreter", len(problems)) as progress:
        for problem in problems:
            configs = _spread(provider.allowed(problem))[:budget]
            try:
                outcomes = provider.cases.inspector.call(
                    check_configs, provider.loader(problem), problem, configs, _SECONDS_PER_SIZE
                )
            except ChildDied as error:
                raise TilewrightError(
                    f"{problem.key} failed in the interpreter: {error}. It is slow, so the sizes "
                    "must include small ones."
                ) from None
            for config, outcome in zip(configs, outcomes, strict=False):
                instance = Instance(problem, provider.name, config).to_json()
                rows.append({**instance, "status": outcome.status, "error": outcome.reason})
            progress.advance()
    failures = [row for row in rows if row["status"] != Status.OK]
    wrong = [row_config(row) for row in failures if row["status"] == Status.WRONG]
    passed = [row_config(row) for row in rows if row["status"] == Status.OK]
    if not (safe := [config for config in passed if config not in wrong]):
        raise nothing_works_error(name, failures)
    for row in {row_config(row): row for row in failures}.values():
        log.warning(describe_failure(row))
    sizes = " and at ".join(map(describe_sizes, provider.cases.sizes.values()))
    log.info(
        f"{len(passed):,} of {len(rows):,} checks passed, on {len({*map(row_config, rows)}):,} of "
        f"{len(provider.cases.kernel.configs):,} configs, at {sizes}. "
        "Nothing was timed or stored."
    )
    policies = {
        p.variant: VariantPolicy.of_config(p.variant, safe[0], [(size, size) for size in p.sizes])
        for p in problems
    }
    op, data, scores = problems[0].op, TrainingSummary(0, 0, []), {"policy": Score(0, 0)}
    return PolicySet("untimed", _INTERPRETER, op, name, data, scores, policies)


def _spread(configs: Sequence[Config]) -> list[Config]:
    """Order the configs so that any first few come from all over the list."""
    order = sorted(range(len(configs)), key=lambda index: f"{index:032b}"[::-1])
    return [configs[index] for index in order]
