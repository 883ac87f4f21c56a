"""Defines one job for each kind of partition, since a Dagster run cannot mix them."""

from typing import TYPE_CHECKING

import dagster as dg

from tilewright.assets import regressions
from tilewright.assets.partitions import days_until_today
from tilewright.assets.resources import ProjectResource
from tilewright.workflows.project import Project

if TYPE_CHECKING:
    from tilewright.workflows.daily.run import DailyRun

daily_job = dg.define_asset_job(
    "time_a_day",
    ["suites", "sample", "measurements", "validated", "warehouse"],
    description="Samples, times, validates and stores one day on one target. A rerun times only "
    "what is missing. The resource `request` takes the flags of `tilewright run`.",
)
import_job = dg.define_asset_job(
    "import_files",
    ["imported_files", "imported_results"],
    description="Validates and stores the files in the `paths` of `imported_files`, as "
    "`tilewright import` does. Rows that are already stored add nothing.",
)
training_job = dg.define_asset_job(
    "train",
    dg.AssetSelection.groups("heuristics", "exports", "reports"),
    description="Fits one target's models, promotes the policies that are better than the current "
    "ones, and writes the exports and the report.",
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
        # A command may name UTC's tomorrow, which is already today east of Greenwich.
        zone = "UTC" if only_job else project.settings.schedule.timezone
        days = days_until_today(zone, days_ahead=1 if only_job else 0)
        assets = [
            a.map_asset_specs(lambda s: s.replace_attributes(partitions_def=days)) for a in assets
        ]
        checks = [regressions.regressions_after_day]
        parts.append(dg.Definitions(assets, jobs=[daily_job], asset_checks=checks))
        parts.append(dg.Definitions(resources={"request": daily.run_resource(run)}))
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
