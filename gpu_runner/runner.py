"""Runs a plan from end to end: find the devices, build, time, save."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.log import log
from tilewright.core.ops.base import Problem
from tilewright.core.plans import Plan
from tilewright.core.progress import Progress
from tilewright.core.targets import Target
from tilewright.gpu_runner.devices import backend_of, described, matching
from tilewright.gpu_runner.journal import open_journal, row_of
from tilewright.gpu_runner.kernels import builds_for
from tilewright.gpu_runner.kernels.compiler import Compilation
from tilewright.gpu_runner.limits import Limits
from tilewright.gpu_runner.supervision.builders import Job
from tilewright.gpu_runner.supervision.stations import Station, open_stations
from tilewright.gpu_runner.supervision.supervisor import supervise
from tilewright.gpu_runner.user_kernels.registry import Families, host_families

_USUAL = Limits()


def run_plan(plan: Plan, output: Path, limits: Limits = _USUAL) -> Counter[str]:
    """Time those of the plan's instances that `output` lacks. Returns their count by status."""
    families = host_families().narrowed({instance.family for instance in plan.instances})
    statuses: Counter[str] = Counter()
    with (
        _stations_for(plan, families) as stations,
        open_journal(output, plan, stations[0].device.versions) as journal,
    ):
        missing = [instance for instance in plan.instances if not journal.holds(instance)]
        if not missing:
            return statuses
        groups = _shuffled_groups(missing, families, len(stations), random.Random(str(plan.date)))
        jobs_of = partial(_jobs, families, plan.target)
        label = f"Timing on {plan.target.name}" + f" ({len(stations)} GPUs)" * (len(stations) > 1)
        proven = journal.proven or _proven_here(plan, families)
        with (
            Progress(label, len(missing)) as progress,
            closing(supervise(stations, groups, jobs_of, limits, proven)) as batches,
        ):
            for results in batches:
                journal.append_rows(row_of(plan, *result) for result in results)
                statuses.update(outcome.status for *_, outcome in results)
                progress.advance(len(results))
    return statuses


@contextmanager
def _stations_for(plan: Plan, families: Families) -> Iterator[list[Station]]:
    """Every visible device that is the plan's target."""
    if lacking := sorted({i.family for i in plan.instances if i.family not in families}):
        raise TilewrightError(
            f"The plan names the family {lacking[0]}, which this runner lacks. Add "
            f"[families.{lacking[0]}] to tilewright.toml, in this folder or in the home."
        )
    with open_stations(backend := backend_of(plan.target)) as found:
        devices = matching(plan.target, described(found))
        own = families.own_versions(backend)
        stations = []
        for each in found:
            if isinstance(each, str):
                log.info(f"Left out: {each}")
            elif each.device in devices:
                each.device = replace(each.device, versions={**each.device.versions, **own})
                stations.append(each)
            else:
                each.close()
        yield stations


def _proven_here(plan: Plan, families: Families) -> Instance | None:
    """It may have worked on another host, and is no test of this one unless it is built here."""
    if (proven := plan.proven) and not families.refusal(proven, plan.target):
        return proven if all(j.is_built() for j in _jobs(families, plan.target, [proven])) else None
    return None


def _jobs(families: Families, target: Target, group: Sequence[Instance]) -> Sequence[Job]:
    if own := families.own.get(group[0].family):
        return own.jobs(group, target)
    if target.backend == "cpu":
        return []
    return [Compilation(spec, target.arch) for spec in builds_for(group, target.arch)]


def _shuffled_groups(
    instances: Iterable[Instance], families: Families, devices: int, rng: random.Random
) -> list[list[Instance]]:
    """One group for each problem, and one more for each of users' families that times it.

    The order is random, so that drift favours no config. A problem's configs are compared with
    each other, so they stay on one device unless that would leave another idle.
    """
    by_problem: dict[tuple[Problem, str | None], list[Instance]] = defaultdict(list)
    for instance in instances:
        own = instance.family if instance.family in families.own else None
        by_problem[instance.problem, own].append(instance)
    groups = [rng.sample(group, len(group)) for group in by_problem.values()]
    while 0 < len(groups) < devices and len(largest := max(groups, key=len)) > 1:
        groups.append(largest[1::2])
        del largest[1::2]
    rng.shuffle(groups)
    return groups
