"""The assets of an import. It takes one run and one publish, however many dates it holds."""

from dataclasses import asdict

import dagster as dg

from tilewright.assets.partitions import TARGETS, day_key
from tilewright.assets.reporting import reporting, run_start
from tilewright.assets.resources import CheckedResults, ProjectResource, config_fields
from tilewright.workflows.daily.journals import day_totals
from tilewright.workflows.imports import staging
from tilewright.workflows.imports.read_files import ImportOptions, read_import
from tilewright.workflows.imports.summary import ImportTally, count_added


def import_config(options: ImportOptions) -> dict[str, object]:
    return {"ops": {"imported_files": {"config": asdict(options)}}}


def _staging_key(context: dg.AssetExecutionContext) -> str:
    """Return the first run's id, so that a retry of the second asset finds the staged loads."""
    return context.run.root_run_id or context.run.run_id


@dg.asset(
    group_name="storage",
    config_schema=config_fields(ImportOptions),
    check_specs=[
        dg.AssetCheckSpec(
            "some_load_is_sound",
            asset="imported_files",
            description="At least one file can be stored. Otherwise the import stops here.",
            blocking=True,
        ),
        dg.AssetCheckSpec(
            "every_load_is_sound",
            asset="imported_files",
            description="No file was refused. The others are stored in any case.",
        ),
    ],
)
def imported_files(context: dg.AssetExecutionContext, place: ProjectResource) -> CheckedResults:
    """The rows of the given files, validated by Great Expectations. A bad file is left out."""
    project, tally = place.open(), ImportTally()
    options = ImportOptions(**context.op_execution_context.op_config)
    # With no paths, as in "Materialize all", nothing is imported.
    loads = read_import(project, options, tally) if options.paths else ()
    with reporting(context):
        staging.stage(project.home, _staging_key(context), loads, tally.tails)
    refusals = tally.refusals
    verdicts = {
        "some_load_is_sound": bool(tally.files) or not refusals,
        "every_load_is_sound": not refusals,
    }
    yield dg.MaterializeResult(
        metadata=tally.counts,
        check_results=[
            dg.AssetCheckResult(check_name=name, passed=passed, metadata={"refusals": refusals})
            for name, passed in verdicts.items()
        ],
    )


@dg.asset(group_name="storage", deps=[imported_files], kinds={"duckdb"})
def imported_results(
    context: dg.AssetExecutionContext, place: ProjectResource
) -> dg.MaterializeResult[None]:
    """The imported rows in the warehouse. Each day that gained some is marked as materialized."""
    with reporting(context):
        added = staging.store_staged(home := place.open().home, _staging_key(context))
    with_results = added.filter(added["timings"] + added["failures"] > 0, added["branch"].is_null())
    context.instance.add_dynamic_partitions(
        str(TARGETS.name), with_results["target"].unique().to_list()
    )
    totals = day_totals(home, run_start(context))
    for day in sorted(totals.keys() & set(with_results.select("date", "target").iter_rows())):
        context.log_event(dg.AssetMaterialization("warehouse", None, totals[day], day_key(*day)))
    return dg.MaterializeResult(metadata=count_added(added))
