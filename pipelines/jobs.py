"""Defines one job for each kind of partition, since a Dagster run cannot mix them."""

from typing import TYPE_CHECKING

import dagster as dg

from tilewright.assets import regressions
from tilewright.assets.resources import ProjectResource
from tilewright.workflows.project import Project

if TYPE_CHECKING:
    from tilewright.workflows.daily.run import DailyRun

daily_job = dg.define_asset_job(
    "time_a_day", ["suites", "sample", "measurements", "validated", "warehouse"]
)
import_job = dg.define_asset_job("import_files", ["imported_files", "imported_results"])
training_job = dg.define_asset_job(
    "train", dg.AssetSelection.groups("heuristics", "exports", "reports")
)


def job_definitions(
    project: Project, only_job: str | None = None, run: "DailyRun | None" = None
) -> dg.Definitions:
    """Return the jobs with their assets and resources. `run` is one that is already resolved.

    With `only_job`, the others' modules are not imported, which makes a small import quick.
    """
    parts = [
        dg.Definitions(
            resources={
                "place": ProjectResource(home=str(project.home.root)),
                # Assets return no values, so nothing is pickled.
                "io_manager": dg.mem_io_manager,
            },
            # The steps form a chain, and a process for each would import and resolve all again.
            executor=dg.in_process_executor,
        )
    ]
    if only_job in (None, daily_job.name):
        from tilewright.assets import daily

        assets = [daily.suites, daily.sample, daily.measurements, daily.validated, daily.warehouse]
        checks, resources = (
            [regressions.regressions_after_day],
            {"request": daily.run_resource(run)},
        )
        parts.append(
            dg.Definitions(assets, jobs=[daily_job], asset_checks=checks, resources=resources)
        )
    if only_job in (None, import_job.name):
        from tilewright.assets import imports

        assets = [imports.imported_files, imports.imported_results]
        checks = [regressions.regressions_after_import]
        parts.append(dg.Definitions(assets, jobs=[import_job], asset_checks=checks))
    if only_job in (None, training_job.name):
        from tilewright.assets import training

        assets = [training.model, training.policy, *training.exports, training.report]
        parts.append(dg.Definitions(assets, jobs=[training_job]))
    return dg.Definitions.merge(*parts)
