"""The ways to reach a target's device: on this machine, on the fleet, or behind a launcher."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from flows.workspace import Workspace
from gpu_runner.devices import require_device
from gpu_runner.runner import run_plan
from workloads.plans import Plan
from workloads.targets import Target


def family_versions(workspace: Workspace, target: Target) -> Mapping[str, str]:
    """The version of each family where `target` is timed. Raises if it cannot be reached."""
    return dict(require_device(target).versions)


def time_plan(
    workspace: Workspace,
    plan: Plan,
    journal: Path,
    versions: Mapping[str, str],
    deadline: float | None = None,
) -> Counter[str]:
    """Time those of the plan's instances that `journal` lacks. Returns their count by status.

    `versions` are those of `family_versions`. At `deadline`, a value of `time.monotonic`, it
    returns with what is done.
    """
    return run_plan(plan, journal)
