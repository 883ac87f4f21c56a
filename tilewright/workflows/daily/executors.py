"""Times a plan where the settings say: on this machine, on the fleet, or as a batch job."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from tilewright.core.plans import Plan
from tilewright.core.targets import Target
from tilewright.gpu_runner.batch_jobs import BatchSubmitter
from tilewright.gpu_runner.devices import require_devices
from tilewright.gpu_runner.fleet.broker import Broker
from tilewright.gpu_runner.fleet.coordinator import run_on_fleet
from tilewright.gpu_runner.fleet.discovery import (
    WorkerRequirements,
    family_definitions,
    fleet_versions,
)
from tilewright.gpu_runner.runner import run_plan
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.workflows.project import Project
from tilewright.workflows.settings import TargetSettings


def family_versions(
    project: Project, target: Target, names: Sequence[str] = ()
) -> Mapping[str, str]:
    """Return each family's version on the device that times `target`. Raises if unreachable.

    With `names`, the user's other families are not loaded. For batch jobs the result is empty,
    since asking would mean waiting in the batch system's queue.
    """
    settings, families = _target_settings(project, target), project.families
    if names:
        families = families.restricted_to(names)
    if settings.fleet:
        requirements = WorkerRequirements(target, family_definitions(families, target))
        return fleet_versions(Broker.from_environment(), requirements)
    if settings.launcher:
        BatchSubmitter(settings.launcher, project.settings_folder).find_program()
        return {}
    return dict(require_devices(target, families)[0].versions)


def time_plan(
    project: Project, plan: Plan, journal: Path, versions: Mapping[str, str], timeouts: Timeouts
) -> Counter[str]:
    """Time the plan's instances that `journal` lacks, and count them by status."""
    settings = _target_settings(project, plan.target)
    if settings.fleet:
        families = project.families.restricted_to(versions)
        requirements = WorkerRequirements(
            plan.target, family_definitions(families, plan.target), versions
        )
        return run_on_fleet(Broker.from_environment(), plan, journal, requirements, timeouts)
    if settings.launcher:
        return BatchSubmitter(settings.launcher, project.settings_folder).run(
            plan, journal, timeouts
        )
    return run_plan(plan, journal, timeouts, project.families)


def _target_settings(project: Project, target: Target) -> TargetSettings:
    return project.settings.targets.get(target.name, TargetSettings())
