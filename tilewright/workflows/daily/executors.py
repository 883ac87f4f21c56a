"""The ways to reach a target's device: on this machine, on the fleet, or behind a launcher."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from tilewright.core.files import stable_hash
from tilewright.core.plans import Plan
from tilewright.core.targets import Target
from tilewright.gpu_runner.batch_jobs.submitter import BatchSubmitter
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

# A run is one process, and each of its assets asks. All must get one answer, whichever workers
# come and go, and what was timed must be stored even if none is left.
_settled: dict[str, Mapping[str, str]] = {}


def family_versions(
    project: Project, target: Target, family: str | None = None
) -> Mapping[str, str]:
    """The version of each family where `target` is timed. Raises if it cannot be reached.

    With `family`, no other family of the user's is looked at.
    Behind a launcher there are none: asking would cost a wait in the batch system's queue.
    """
    settings, families = _target_settings(project, target), project.families
    if family:
        families = families.restricted_to([families.parse(family)])
    if settings.fleet:
        broker, terms = (
            Broker.from_environment(),
            WorkerRequirements(target, family_definitions(families, target)),
        )
        if (key := stable_hash(broker, terms)) not in _settled:
            _settled[key] = fleet_versions(broker, terms)
        return _settled[key]
    if settings.launcher:
        BatchSubmitter(settings.launcher, project.settings_folder).find_program()
        return {}
    return dict(require_devices(target, families)[0].versions)


def time_plan(
    project: Project, plan: Plan, journal: Path, versions: Mapping[str, str], limits: Timeouts
) -> Counter[str]:
    """Time those of the plan's instances that `journal` lacks. Returns their count by status."""
    settings = _target_settings(project, plan.target)
    if settings.fleet:
        families = project.families.restricted_to(versions)
        terms = WorkerRequirements(plan.target, family_definitions(families, plan.target), versions)
        return run_on_fleet(Broker.from_environment(), plan, journal, terms, limits)
    if settings.launcher:
        return BatchSubmitter(settings.launcher, project.settings_folder).run(plan, journal, limits)
    return run_plan(plan, journal, limits)


def _target_settings(project: Project, target: Target) -> TargetSettings:
    return project.settings.targets.get(target.name, TargetSettings())
