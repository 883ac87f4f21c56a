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
from tilewright.core.log import Progress, log
from tilewright.core.ops.base import Problem
from tilewright.core.plans import Plan
from tilewright.core.targets import Target
from tilewright.gpu_runner.devices import backend_of, device_infos, devices_matching
from tilewright.gpu_runner.family_registry import FamilyRegistry, host_families
from tilewright.gpu_runner.journal import journal_row, open_journal
from tilewright.gpu_runner.kernels import builds_for
from tilewright.gpu_runner.kernels.compiler import Compilation
from tilewright.gpu_runner.processes.compile_pool import BuildJob
from tilewright.gpu_runner.supervision.device_process import DeviceProcess, open_device_processes
from tilewright.gpu_runner.supervision.supervisor import supervise
from tilewright.gpu_runner.timeouts import Timeouts

_DEFAULT_TIMEOUTS = Timeouts()


def run_plan(plan: Plan, output: Path, limits: Timeouts = _DEFAULT_TIMEOUTS) -> Counter[str]:
    """Time those of the plan's instances that `output` lacks. Returns their count by status."""
    families = host_families().restricted_to({instance.family for instance in plan.instances})
    statuses: Counter[str] = Counter()
    with (
        _open_matching_devices(plan, families) as stations,
        open_journal(output, plan, stations[0].device.versions) as journal,
    ):
        missing = [instance for instance in plan.instances if not journal.contains(instance)]
        if not missing:
            return statuses
        groups = _shuffled_groups(missing, families, len(stations), random.Random(str(plan.date)))
        jobs_of = partial(_build_jobs, families, plan.target)
        label = f"Timing on {plan.target.name}" + f" ({len(stations)} GPUs)" * (len(stations) > 1)
        proven = journal.proven or _proven_here(plan, families)
        with (
            Progress(label, len(missing)) as progress,
            closing(supervise(stations, groups, jobs_of, limits, proven)) as batches,
        ):
            for results in batches:
                journal.append_rows(journal_row(plan, *result) for result in results)
                statuses.update(outcome.status for *_, outcome in results)
                progress.advance(len(results))
    return statuses


@contextmanager
def _open_matching_devices(plan: Plan, families: FamilyRegistry) -> Iterator[list[DeviceProcess]]:
    """Every visible device that is the plan's target."""
    if lacking := sorted({i.family for i in plan.instances if i.family not in families}):
        raise TilewrightError(
            f"The plan names the family {lacking[0]}, which this runner lacks. Add "
            f"[families.{lacking[0]}] to tilewright.toml, in this folder or in the home."
        )
    with open_device_processes(backend := backend_of(plan.target)) as found:
        devices = devices_matching(plan.target, device_infos(found))
        own = families.user_versions(backend)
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


def _proven_here(plan: Plan, families: FamilyRegistry) -> Instance | None:
    """It may have worked on another host, and is no test of this one unless it is built here."""
    if (proven := plan.last_good_instance) and not families.refusal(proven, plan.target):
        return (
            proven
            if all(j.is_built() for j in _build_jobs(families, plan.target, [proven]))
            else None
        )
    return None


def _build_jobs(
    families: FamilyRegistry, target: Target, group: Sequence[Instance]
) -> Sequence[BuildJob]:
    if own := families.providers.get(group[0].family):
        return own.jobs(group, target)
    if target.backend == "cpu":
        return []
    return [Compilation(spec, target.arch) for spec in builds_for(group, target.arch)]


def _shuffled_groups(
    instances: Iterable[Instance], families: FamilyRegistry, devices: int, rng: random.Random
) -> list[list[Instance]]:
    """One group for each problem, and one more for each of users' families that times it.

    The order is random, so that drift favours no config. A problem's configs are compared with
    each other, so they stay on one device unless that would leave another idle.
    """
    by_problem: dict[tuple[Problem, str | None], list[Instance]] = defaultdict(list)
    for instance in instances:
        own = instance.family if instance.family in families.providers else None
        by_problem[instance.problem, own].append(instance)
    groups = [rng.sample(group, len(group)) for group in by_problem.values()]
    while 0 < len(groups) < devices and len(largest := max(groups, key=len)) > 1:
        groups.append(largest[1::2])
        del largest[1::2]
    rng.shuffle(groups)
    return groups
