"""Decides what the nightly schedule runs, without opening a device or asking a fleet.

Dagster gives a schedule's tick one minute and no retry, and opening a cold host's GPUs can take
longer. The run does it instead, and its failure is then recorded like any other.
"""

import datetime as dt
import socket
from pathlib import Path

from tilewright.core.files import atomic_write_text
from tilewright.core.targets import Target
from tilewright.gpu_runner.devices import may_have_device
from tilewright.warehouse.home import Home
from tilewright.workflows.daily.options import RunOptions
from tilewright.workflows.daily.run_log import RunEntry, save_entry
from tilewright.workflows.project import Project
from tilewright.workflows.suites import is_path


def local_target_file(home: Home) -> Path:
    return home.work / f"local-target-{socket.gethostname()}"


def scheduled_targets(project: Project) -> list[Target]:
    """Return the targets in the settings, or else this machine's, which is probed only once."""
    if names := project.settings.schedule.targets or _remote_targets(project):
        return [project.target(name) for name in names]
    if (path := local_target_file(project.home)).exists():
        return [project.target(path.read_text())]
    target = project.local_target()
    if target.backend != "cpu":  # a GPU that is broken now may be back by tonight
        atomic_write_text(path, target.name)
    return [target]


def scheduled_runs(project: Project, date: dt.date) -> tuple[dict[str, RunOptions], list[str]]:
    """Return the options of each target's run, and why any other target is left out.

    A target that plainly cannot be timed here is recorded as a failed run.
    """
    settings, runs, reasons = project.settings.schedule, {}, []
    folder, declared = project.settings_folder, project.settings.suites
    suites = [
        str(folder / Path(name).expanduser()) if is_path(name, declared) else name
        for name in settings.suites
    ]
    for target in scheduled_targets(project):
        families = [f for f in settings.families if project.families.runs_on(f, target)]
        is_remote = target.name in _remote_targets(project)
        if not (target.backend and (is_remote or may_have_device(target.backend))):
            reasons.append(
                f"This machine cannot time {target}: it has no driver for that GPU. Give "
                f"[targets.{target.name}] a fleet or a launcher, or take it out of [schedule]."
            )
            entry = RunEntry(target.name, date, "start", is_scheduled=True)
            entry.end("failed", reasons[-1])
            save_entry(project.home, entry)
        elif settings.families and not families:
            reasons.append(f"None of the schedule's families runs on {target.name}.")
        else:
            family = ",".join(families) or None
            runs[target.name] = RunOptions(str(settings.tier), suites, family=family)
    return runs, reasons


def _remote_targets(project: Project) -> list[str]:
    targets = project.settings.targets
    return [name for name, entry in targets.items() if entry.fleet or entry.launcher]
