"""From suites to the warehouse, for one date and target."""

from collections import Counter
from collections.abc import Iterator

import dagster as dg

from tilewright.assets.partitions import DAYS
from tilewright.assets.resources import ProjectResource, RunOptionsResource, TimingConfig
from tilewright.gpu_runner.timeouts import Timeouts
from tilewright.workflows.daily.measure import measure
from tilewright.workflows.daily.run import DailyRun
from tilewright.workflows.imports import staging

Context = dg.AssetExecutionContext
CheckedResults = Iterator[
    dg.MaterializeResult[None]
]  # Dagster wants a generator where there are checks


def _staging_key(day: DailyRun) -> str:
    return f"{day.target.name}-{day.date}-{day.spec.id}"


@dg.asset(partitions_def=DAYS, group_name="sampling")
def suites(
    context: Context, place: ProjectResource, request: RunOptionsResource
) -> dg.MaterializeResult[None]:
    """The problems that the target can time within the tier's limit on one problem's cost."""
    day = request.day(place, context.partition_key)
    names = {"suites": [source.name for source in day.problem_filter.suites]}
    if day.rounds():  # a rerun may not need the problems, and listing them takes seconds
        return dg.MaterializeResult(metadata=names)
    offer = day.search_space
    return dg.MaterializeResult(
        metadata={
            **names,
            "problems": sum(len(space.weights) for space in offer.spaces.values()),
            "by_op": {op: len(space.weights) for op, space in offer.spaces.items()},
            "left_out": dict(offer.left_out),
        }
    )


@dg.asset(partitions_def=DAYS, group_name="sampling", deps=[suites])
def sample(
    context: Context, place: ProjectResource, request: RunOptionsResource
) -> dg.MaterializeResult[None]:
    """The day's first round: sentinels, and space-filling. A rerun finds it already written."""
    day = request.day(place, context.partition_key)
    first = day.first_round()
    return dg.MaterializeResult(
        metadata={
            "instances": len(first.roles),
            "by_role": dict(Counter(first.roles.values())),
            "budget_by_op": dict(first.shares),
            "manifest": dg.MetadataValue.path(day.manifest),
        }
    )


@dg.asset(partitions_def=DAYS, group_name="timing", deps=[sample])
def measurements(
    context: Context, place: ProjectResource, request: RunOptionsResource, config: TimingConfig
) -> dg.MaterializeResult[None]:
    """The runner's output for every round. Later rounds are chosen here, from the earlier ones."""
    day = request.day(place, context.partition_key)
    statuses = measure(day, Timeouts(config.timeout, config.build_timeout), config.max_minutes)
    return dg.MaterializeResult(
        metadata={
            "timed_now": statuses.total(),
            "by_status": {str(status): count for status, count in statuses.items()},
            "rounds": len(day.rounds()),
            "versions": dict(day.spec.versions),
            "folder": dg.MetadataValue.path(day.folder),
        }
    )


@dg.asset(
    partitions_def=DAYS,
    group_name="storage",
    deps=[measurements],
    check_specs=[dg.AssetCheckSpec("loads_are_sound", asset="validated", blocking=True)],
)
def validated(
    context: Context, place: ProjectResource, request: RunOptionsResource
) -> CheckedResults:
    """The day's unstored rows, each judged by Great Expectations. A bad load stops the run."""
    day = request.day(place, context.partition_key)
    loads = day.unstored()
    refusals = [refusal for load in loads if (refusal := load.rejection_reason)]
    staging.stage(day.project.home, _staging_key(day), [] if refusals else (x.rows for x in loads))
    yield dg.MaterializeResult(
        metadata={
            "rows": sum(len(load.rows) for load in loads),
            "quarantined": sum(load.rows["quarantine_reason"].count() for load in loads),
        },
        check_results=[dg.AssetCheckResult(passed=not refusals, metadata={"refusals": refusals})],
    )


@dg.asset(partitions_def=DAYS, group_name="storage", deps=[validated], kinds={"duckdb"})
def warehouse(
    context: Context, place: ProjectResource, request: RunOptionsResource
) -> dg.MaterializeResult[None]:
    """The day's rows in the Parquet record, and in a newly published snapshot."""
    day = request.day(place, context.partition_key)
    added = staging.store_staged(day.project.home, _staging_key(day))
    return dg.MaterializeResult(
        metadata={
            **{name: int(added[name].sum()) for name in ("timings", "failures", "quarantined")},
            "database": dg.MetadataValue.path(day.project.home.database),
        }
    )
