"""Runs a plan from end to end: find the device, build, time, save."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from gpu_runner.devices import require_device
from gpu_runner.journal import open_journal
from gpu_runner.kernels import builds_for
from gpu_runner.kernels.compiler import build_all
from gpu_runner.supervisor import supervise
from workloads.instances import Instance
from workloads.ops.base import Problem
from workloads.plans import Plan
from workloads.progress import Progress

DEFAULT_TIMEOUT_S = 120.0


def run_plan(plan: Plan, output: Path, timeout_s: float = DEFAULT_TIMEOUT_S) -> Counter[str]:
    """Time those of the plan's instances that `output` lacks. Returns their count by status."""
    device = require_device(plan.target)
    statuses: Counter[str] = Counter()
    with open_journal(output, plan, device) as journal:
        missing = [instance for instance in plan.instances if not journal.holds(instance)]
        if not missing:
            return statuses
        if device.backend != "cpu":
            build_all(builds_for(missing), device.arch)
        groups = _shuffled_groups(missing, random.Random(str(plan.date)))
        with Progress(f"Timing on {plan.target.name}", len(missing)) as progress:
            for finished in supervise(device.backend, groups, timeout_s):
                journal.append(finished)
                statuses.update(outcome.status for outcome in finished.values())
                progress.advance(len(finished))
    return statuses


def _shuffled_groups(instances: Iterable[Instance], rng: random.Random) -> list[list[Instance]]:
    """One group for each problem. The order is random, so that drift favours no config."""
    by_problem: dict[Problem, list[Instance]] = defaultdict(list)
    for instance in instances:
        by_problem[instance.problem].append(instance)
    groups = [rng.sample(group, len(group)) for group in by_problem.values()]
    rng.shuffle(groups)
    return groups
