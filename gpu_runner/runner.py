"""Runs a plan on this machine: finds the devices, builds, times, and appends to the journal."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from tilewright.core.errors import TilewrightError
from tilewright.core.instances import Instance
from tilewright.core.log import Progress, log
from tilewright.core.ops.base import Problem
from tilewright.core.plans import Plan
from tilewright.core.targets import Target
from tilewright.gpu_runner.backends.base import DeviceInfo
from tilewright.gpu_runner.devices import backend_of, device_infos, devices_matching
from tilewright.gpu_runner.family_registry import FamilyRegistry, host_families
from tilewright.gpu_runner.journal import Row, journal_row, open_journal
from tilewright.gpu_runner.kernels.compiler import Compilation
from tilewright.gpu_runner.processes.compile_pool import BuildJob, CompilePool
from tilewright.gpu_runner.required_builds import builds_for
from tilewright.gpu_runner.supervision.device_process import (
    DeviceProcess,
    importing_triton,
    open_device_processes,
)
from tilewright.gpu_runner.supervision.supervisor import supervise
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.gpu_runner.timing import Outcome

_DEFAULT_TIMEOUTS = Timeouts()


def run_plan(
    plan: Plan,
    output: Path,
    timeouts: Timeouts = _DEFAULT_TIMEOUTS,
    families: FamilyRegistry | None = None,
) -> Counter[str]:
    """Time the plan's instances that `output` lacks, and return their count by status.

    By default, `families` comes from the settings in the current folder or the home.
    """
    names = {instance.family for instance in plan.instances}
    families = (families or host_families()).restricted_to(names)
    statuses: Counter[str] = Counter()
    with (
        _open_matching_devices(plan, families) as processes,
        open_journal(output, plan, processes[0].device.versions) as journal,
    ):
        missing = [instance for instance in plan.instances if not journal.contains(instance)]
        if not missing:
            return statuses
        count = len(processes)
        label = f"Timing on {plan.target.name}" + f" ({count} GPUs)" * (count > 1)
        last_good = journal.last_good_instance or _last_good_if_runnable(
            plan, families, processes[0].device
        )
        rest = replace(plan, instances=tuple(missing), last_good_instance=last_good)
        with (
            Progress(label, len(missing)) as progress,
            closing(time_plan(rest, processes, families, timeouts)) as batches,
        ):
            for rows in batches:
                journal.append_rows(rows)
                statuses.update(row["status"] for row in rows)
                progress.advance(len(rows))
    return statuses


def time_plan(
    plan: Plan,
    processes: Sequence[DeviceProcess],
    families: FamilyRegistry,
    timeouts: Timeouts,
    kept_pool: CompilePool | None = None,
    is_wanted: Callable[[Instance], bool] = lambda _: True,
) -> Generator[list[Row], None, None]:
    """Build and time all of a plan on open devices, and yield the rows as they come."""
    for name, provider in families.providers.items():
        provider.prepare([i for i in plan.instances if i.family == name], plan.target)
    for process in processes:
        process.providers = families.providers
    rng = random.Random(str(plan.date))
    groups = _shuffled_groups(plan.instances, families, len(processes), rng)
    jobs_of = partial(_build_jobs, families, plan.target)
    supervised = supervise(
        processes, groups, jobs_of, timeouts, plan.last_good_instance, kept_pool, is_wanted
    )
    with closing(supervised) as batches:
        for results in batches:
            yield [
                journal_row(plan, device, instance, _with_work(outcome, instance, families))
                for device, instance, outcome in results
            ]


def _with_work(outcome: Outcome, instance: Instance, families: FamilyRegistry) -> Outcome:
    """Add the flops and bytes that a family states, which a named problem's key does not give."""
    if (problem := instance.problem).variant.has_shape or not outcome.samples_us:
        return outcome
    family = families[instance.family]
    flops, moved = family.flops(problem), family.bytes_moved(problem)
    return replace(outcome, flops=flops or None, bytes=moved or None)


@contextmanager
def _open_matching_devices(plan: Plan, families: FamilyRegistry) -> Iterator[list[DeviceProcess]]:
    """Start a process for each visible device that matches the plan's target."""
    if unknown := sorted({i.family for i in plan.instances if i.family not in families}):
        raise TilewrightError(
            f"The plan names the family {unknown[0]}, which this runner lacks. Add "
            f"[families.{unknown[0]}] to tilewright.toml, in this folder or in the home."
        )
    backend = backend_of(plan.target)
    with ExitStack() as stack:
        with importing_triton(backend):
            opening = open_device_processes(backend, settings_file=families.settings_file)
            visible = stack.enter_context(opening)
        devices = devices_matching(plan.target, device_infos(visible))
        user_versions = families.user_versions(backend)
        matching = []
        for process in visible:
            if isinstance(process, str):
                log.info(f"Left out: {process}")
            elif process.device in devices:
                versions = {**process.device.versions, **user_versions}
                process.device = replace(process.device, versions=versions)
                matching.append(process)
            else:
                process.close()
        yield matching


def _last_good_if_runnable(
    plan: Plan, families: FamilyRegistry, device: DeviceInfo
) -> Instance | None:
    """Return the plan's last good instance if this host supports it and has already built it.

    It may come from another host, and is a test of this host's device only if it can run here.
    """
    instance = plan.last_good_instance
    if not instance or instance.family not in device.versions or instance.family not in families:
        return None
    if families[instance.family].rejection_reason(instance.problem, instance.config, plan.target):
        return None
    jobs = _build_jobs(families, plan.target, [instance])
    return instance if all(job.is_built() for job in jobs) else None


def _build_jobs(
    families: FamilyRegistry, target: Target, group: Sequence[Instance]
) -> Sequence[BuildJob]:
    if provider := families.providers.get(group[0].family):
        return provider.jobs(group, target)
    if target.backend == "cpu":
        return []
    return [Compilation(spec, target.arch) for spec in builds_for(group, target.arch)]


def _shuffled_groups(
    instances: Iterable[Instance], families: FamilyRegistry, device_count: int, rng: random.Random
) -> list[list[Instance]]:
    """Group the instances by problem, with a separate group for each of the user's families.

    The order is random, so that drift favours no config. A problem's configs are compared with
    each other, so they stay on one device unless that would leave another idle.
    """
    by_problem: dict[tuple[Problem, str | None], list[Instance]] = defaultdict(list)
    for instance in instances:
        user_family = instance.family if instance.family in families.providers else None
        by_problem[instance.problem, user_family].append(instance)
    groups = [rng.sample(group, len(group)) for group in by_problem.values()]
    while 0 < len(groups) < device_count and len(largest := max(groups, key=len)) > 1:
        groups.append(largest[1::2])
        del largest[1::2]
    rng.shuffle(groups)
    return groups
