"""Holds `defs`, the Dagster definitions that `workspace.yaml` and `tilewright ui` load."""

import dagster as dg

from tilewright.core.log import log_to_stderr
from tilewright.pipelines import automation
from tilewright.pipelines.jobs import job_definitions
from tilewright.workflows.project import Project


def build_definitions(project: Project) -> dg.Definitions:
    sensors = (
        automation.inbox_sensor,
        automation.retraining_sensor,
        automation.targets_sensor,
        automation.run_log_sensor,
    )
    triggers = dg.Definitions(
        schedules=[automation.daily_schedule(project)],
        sensors=[sensor(project) for sensor in sensors],
    )
    return dg.Definitions.merge(job_definitions(project), triggers)


log_to_stderr()
defs = build_definitions(Project.open())
