"""Puts the assets, jobs, schedule and sensors together, for one home."""

import dagster as dg

from assets.regressions import CHECKS
from assets.resources import DayRequest, Place
from flows.workspace import Workspace
from pipelines import automation, jobs


def build_definitions(workspace: Workspace) -> dg.Definitions:
    return dg.Definitions(
        assets=[*jobs.DAILY_ASSETS, *jobs.IMPORT_ASSETS, *jobs.TRAINING_ASSETS],
        asset_checks=CHECKS,
        jobs=[jobs.daily_job, jobs.import_job, jobs.training_job],
        schedules=[automation.daily_schedule(workspace)],
        sensors=[
            automation.inbox_sensor(workspace),
            automation.retraining_sensor(workspace),
            automation.targets_sensor(workspace),
        ],
        resources={
            "place": Place(home=str(workspace.home.root)),
            "request": DayRequest.configure_at_launch(),
            # Assets pass nothing in memory or by pickle: all that they share is in the home.
            "io_manager": dg.mem_io_manager,
        },
        # The steps form a chain, and a process for each would import everything again.
        executor=dg.in_process_executor,
    )
