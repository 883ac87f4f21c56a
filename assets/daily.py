"""Defines the assets from suites to the warehouse, for one date and target."""

from collections import Counter

import dagster as dg

from tilewright.assets.partitions import DAYS, split_day_key
from tilewright.assets.resources import CheckedResults, ProjectResource, config_fields
from tilewright.core.log import log
from tilewright.workflows.daily.journals import store_journals, stored_counts
from tilewright.workflows.daily.measure import measure
from tilewright.workflows.daily.options import RunOptions, TimingOptions
from tilewright.workflows.daily.run import DailyRun

Context = dg.AssetExecutionContext


def run_resource(resolved: DailyRun | None = None) -> dg.ResourceDefinition:
    """Return the resource `request`, which gives all assets of a Dagster run one `DailyRun`.

    A command passes the one that it has `resolved` already, to check the user's input.
    """

    @dg.resource(config_schema=config_fields(RunOptions), required_resource_keys={"place"})
    def request(context: dg.InitResourceContext) -> DailyRun:
        """The run's options, resolved once as it starts and saved beside the manifest."""
        if (run := resolved) is None:
            assert context.run
            date, target = split_day_key(context.run.tags["dagster/partition"])
            project, options = context.resources.place.open(), RunOptions(**context.resource_config)
            run = DailyRun(project, project.target(target), date, options, local=True)
        run.save()
        return run

    return request


@dg.asset(partitions_def=DAYS, group_name="sampling")
def suites(request: dg.ResourceParam[DailyRun]) -> dg.MaterializeResult[None]:
    """The problems that the target can time within the tier's limit on one problem's cost."""
    resolved = request.describe()
    return dg.MaterializeResult(
        metadata={
            "suites": resolved["suites"],
            "problems": sum(resolved["problems"].values()),
            "by_op": resolved["problems"],
            "left_out": resolved["left_out"],
            "resolved": dg.MetadataValue.path(request.resolved_file),
        }
    )


@dg.asset(partitions_def=DAYS, group_name="sampling", deps=[suites])
def sample(request: dg.ResourceParam[DailyRun]) -> dg.MaterializeResult[None]:
    """The day's first round: sentinels and a space-filling sample. A rerun keeps the same one."""
    first = request.first_round()
    return dg.MaterializeResult(
        metadata={
            "instances": len(first.roles),
            "by_role": dict(Counter(first.roles.values())),
            "budget_by_op": dict(first.shares),
            "manifest": dg.MetadataValue.path(request.manifest),
        }
    )


@dg.asset(
    partitions_def=DAYS,
    group_name="timing",
    deps=[sample],
    config_schema=config_fields(TimingOptions),
)
def measurements(
    context: Context, request: dg.ResourceParam[DailyRun]
) -> dg.MaterializeResult[None]:
    """The timings of every round. Each is validated and stored before the next is chosen."""
    statuses = measure(request, TimingOptions(**context.op_execution_context.op_config))
    return dg.MaterializeResult(
        metadata={
            "timed_now": statuses.total(),
            "by_status": {str(status): count for status, count in statuses.items()},
            "rounds": len(request.rounds()),
            "versions": dict(request.spec.versions),
            "folder": dg.MetadataValue.path(request.folder),
        }
    )


def _finish_storing(place: ProjectResource, partition_key: str) -> tuple[dict[str, int], list[str]]:
    """Store any journals that a kill left, and return the day's counts and rejections.

    This needs neither the run's options nor its device.
    """
    project, (date, target) = place.open(), split_day_key(partition_key)
    rejections = store_journals(project.home, project.target(target), date)
    return stored_counts(project.home, target, date), rejections


@dg.asset(
    partitions_def=DAYS,
    group_name="storage",
    deps=[measurements],
    check_specs=[dg.AssetCheckSpec("loads_are_sound", asset="validated", blocking=True)],
)
def validated(context: Context, place: ProjectResource) -> CheckedResults:
    """The day's rows, each validated by Great Expectations. A rejected round stops the run."""
    counts, rejections = _finish_storing(place, context.partition_key)
    check = dg.AssetCheckResult(passed=not rejections, metadata={"refusals": rejections})
    yield dg.MaterializeResult(
        metadata={"rows": sum(counts.values()), "quarantined": counts["quarantined"]},
        check_results=[check],
    )


@dg.asset(partitions_def=DAYS, group_name="storage", deps=[validated], kinds={"duckdb"})
def warehouse(context: Context, place: ProjectResource) -> dg.MaterializeResult[None]:
    """The day's rows in the Parquet record, and in the published DuckDB snapshot."""
    counts, rejections = _finish_storing(place, context.partition_key)
    for reason in rejections:  # only if `validated` was skipped
        log.warning(reason)
    database = dg.MetadataValue.path(place.open().home.database)
    return dg.MaterializeResult(metadata={**counts, "database": database})
