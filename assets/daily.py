"""Defines the assets from suites to the warehouse, for one date and target."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import dagster as dg

from tilewright.assets.partitions import DAYS, split_day_key
from tilewright.assets.reporting import recorded_step, reporting, run_start
from tilewright.assets.resources import CheckedResults, ProjectResource, config_fields
from tilewright.core.errors import TilewrightError
from tilewright.workflows.daily.journals import day_totals, store_journals
from tilewright.workflows.daily.measure import measure
from tilewright.workflows.daily.options import RunOptions, TimingOptions
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.daily.run_log import RunEntry
from tilewright.workflows.project import Project

Context = dg.AssetExecutionContext


@dataclass
class RunResource:
    """Gives all assets of one Dagster run the same `DailyRun`."""

    project: Project
    options: RunOptions
    run: DailyRun | None

    @contextmanager
    def step(self, context: Context) -> Iterator[tuple[DailyRun, RunEntry]]:
        """Record a step. The first one resolves the run, so a missing device fails that step."""
        project, (date, target) = self.project, split_day_key(context.partition_key)
        with recorded_step(context, project, target, date) as entry:
            if not self.run:
                self.run = DailyRun(project, project.target(target), date, self.options, local=True)
            self.run.save()
            yield self.run, entry


def run_resource(resolved: DailyRun | None = None) -> dg.ResourceDefinition:
    """Return the resource `request`. A command passes the run that it has `resolved` already."""

    @dg.resource(config_schema=config_fields(RunOptions), required_resource_keys={"place"})
    def request(context: dg.InitResourceContext) -> RunResource:
        """The flags of `tilewright run`. They are resolved once, and saved beside the manifest."""
        project = resolved.project if resolved else context.resources.place.open()
        return RunResource(project, RunOptions(**context.resource_config), resolved)

    return request


@dg.asset(partitions_def=DAYS, group_name="sampling")
def suites(context: Context, request: dg.ResourceParam[RunResource]) -> dg.MaterializeResult[None]:
    """The problems that the target can time within the tier's limit on one problem's cost."""
    with request.step(context) as (run, _):
        resolved = run.describe()
    return dg.MaterializeResult(
        metadata={
            "suites": resolved["suites"],
            "problems": sum(resolved["problems"].values()),
            "by_op": resolved["problems"],
            "left_out": resolved["left_out"],
            "resolved": dg.MetadataValue.path(run.resolved_file),
        }
    )


@dg.asset(partitions_def=DAYS, group_name="sampling", deps=[suites])
def sample(context: Context, request: dg.ResourceParam[RunResource]) -> dg.MaterializeResult[None]:
    """The day's first round: sentinels and a space-filling sample. A rerun keeps the same one."""
    with request.step(context) as (run, _):
        first = run.first_round()
    return dg.MaterializeResult(
        metadata={
            "instances": len(first.roles),
            "by_role": dict(Counter(first.roles.values())),
            "budget_by_op": dict(first.shares),
            "manifest": dg.MetadataValue.path(run.manifest),
        }
    )


@dg.asset(
    partitions_def=DAYS,
    group_name="timing",
    deps=[sample],
    config_schema=config_fields(TimingOptions),
)
def measurements(
    context: Context, request: dg.ResourceParam[RunResource]
) -> dg.MaterializeResult[None]:
    """The timings of every round. Each is validated and stored before the next is chosen."""
    with request.step(context) as (run, entry):
        if not run.journal(min(run.rounds(), default=1)).exists():
            from tilewright.workflows.report import update_report

            update_report(run.project)  # so that not even a power cut leaves yesterday's page
        measured = measure(run, TimingOptions(**context.op_execution_context.op_config))
        entry.end(measured.outcome, measured.cause)
        if measured.outcome != "finished":
            context.log.warning(measured.cause)
    return dg.MaterializeResult(
        metadata={
            "outcome": f"{measured.outcome}. {measured.cause}".strip(),
            "instances": len(run.instances()),
            "timed_now": measured.statuses.total(),
            "by_status": {str(status): count for status, count in measured.statuses.items()},
            "rounds": len(run.rounds()),
            "versions": dict(run.spec.versions),
            "folder": dg.MetadataValue.path(run.folder),
        }
    )


def _finish_storing(context: Context, project: Project) -> tuple[dict[str, int], list[str]]:
    """Store any journals that a kill left, and return the day's counts and rejections.

    This needs neither the run's options nor its device. Raises if the day was never timed.
    """
    date, target = split_day_key(context.partition_key)
    rejections = store_journals(project.home, project.target(target), date)
    counts = day_totals(project.home, run_start(context)).get((date, target))
    # If this run did the timing, it has already said why there are no rows.
    if not (
        counts or rejections or measurements.key in context.job_def.asset_layer.selected_asset_keys
    ):
        raise TilewrightError(
            f"Nothing was timed on {target} for {date}. Materialize `measurements` for that day "
            f"first, or run: tilewright run --target {target} --date {date}"
        )
    return counts or dict.fromkeys(("timings", "failures", "quarantined"), 0), rejections


@dg.asset(
    partitions_def=DAYS,
    group_name="storage",
    deps=[measurements],
    check_specs=[
        dg.AssetCheckSpec(
            "loads_are_sound",
            asset="validated",
            description="Most rows of each round pass validation. Any other round is not stored.",
            blocking=True,
        )
    ],
)
def validated(context: Context, place: ProjectResource) -> CheckedResults:
    """The day's rows, each validated by Great Expectations. A rejected round stops the run."""
    with reporting(context):
        counts, rejections = _finish_storing(context, place.open())
    for reason in rejections:
        context.log.error(reason)
    rows = counts["timings"] + counts["failures"] + counts["quarantined"]
    check = dg.AssetCheckResult(passed=not rejections, metadata={"refusals": rejections})
    yield dg.MaterializeResult(
        metadata={"rows": rows, "quarantined": counts["quarantined"]}, check_results=[check]
    )


@dg.asset(partitions_def=DAYS, group_name="storage", deps=[validated], kinds={"duckdb"})
def warehouse(context: Context, place: ProjectResource) -> dg.MaterializeResult[None]:
    """The day's rows in the Parquet record and the DuckDB snapshot, and what this run added."""
    with reporting(context):
        counts, rejections = _finish_storing(context, project := place.open())
        if rejections:  # only if `validated` was skipped
            raise TilewrightError("\n".join(rejections))
    database = dg.MetadataValue.path(project.home.database)
    return dg.MaterializeResult(metadata={**counts, "database": database})
