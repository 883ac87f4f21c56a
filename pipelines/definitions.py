"""What `workspace.yaml` and `tilewright ui` load."""

import dagster as dg

from tilewright.assets.regressions import CHECKS
from tilewright.assets.resources import ProjectResource, RunOptionsResource
from tilewright.core.log import log_to_stderr
from tilewright.pipelines import automation, jobs
from tilewright.workflows.project import Project

# MERGED: Puts the assets, jobs, schedule and sensors together, for one home.


def build_definitions(project: Project) -> dg.Definitions:
    return dg.Definitions(
        assets=[*jobs.DAILY_ASSETS, *jobs.IMPORT_ASSETS, *jobs.TRAINING_ASSETS],
        asset_checks=CHECKS,
        jobs=[jobs.daily_job, jobs.import_job, jobs.training_job],
        schedules=[automation.daily_schedule(project)],
        sensors=[
            automation.inbox_sensor(project),
            automation.retraining_sensor(project),
            automation.targets_sensor(project),
        ],
        resources={
            "place": ProjectResource(home=str(project.home.root)),
            "request": RunOptionsResource.configure_at_launch(),
            # Assets pass nothing in memory or by pickle: all that they share is in the home.
            "io_manager": dg.mem_io_manager,
        },
        # The steps form a chain, and a process for each would import everything again.
        executor=dg.in_process_executor,
    )


log_to_stderr()
defs = build_definitions(Project.open())
