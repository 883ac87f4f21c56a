"""Files from elsewhere: one run and one publish, however many dates and targets they hold."""

import dagster as dg

from assets.daily import Checked, warehouse
from assets.partitions import TARGETS, day_key
from assets.resources import ImportConfig, Place
from flows import staging
from flows.importing import ImportRequest, read_import

_COUNTS = ("timings", "failures", "quarantined")


@dg.asset(
    group_name="storage",
    check_specs=[
        dg.AssetCheckSpec("some_load_is_sound", asset="imported_files", blocking=True),
        dg.AssetCheckSpec("every_load_is_sound", asset="imported_files"),
    ],
)
def imported_files(
    context: dg.AssetExecutionContext, place: Place, config: ImportConfig
) -> Checked:
    """The rows of the given files, each judged by Great Expectations. A bad file is left out."""
    workspace = place.open()
    refusals: list[str] = []
    loads = read_import(workspace, ImportRequest(**config.model_dump()), refusals)
    accepted = staging.stage(workspace.home, context.run.run_id, loads)
    verdicts = {"some_load_is_sound": accepted > 0, "every_load_is_sound": not refusals}
    yield dg.MaterializeResult(
        metadata={"accepted": accepted, "refused": len(refusals)},
        check_results=[
            dg.AssetCheckResult(check_name=name, passed=passed, metadata={"refusals": refusals})
            for name, passed in verdicts.items()
        ],
    )


@dg.asset(group_name="storage", deps=[imported_files], kinds={"duckdb"})
def imported_results(context: dg.AssetExecutionContext, place: Place) -> dg.MaterializeResult[None]:
    """Those rows in the warehouse. Each partition that gained some is marked as materialized."""
    added = staging.store_staged(place.open().home, context.run.run_id)
    placed = added.filter(added["timings"] + added["failures"] > 0)
    context.instance.add_dynamic_partitions(str(TARGETS.name), placed["target"].unique().to_list())
    for (date, target), rows in placed.group_by("date", "target"):
        counts = {name: int(rows[name].sum()) for name in _COUNTS}
        context.log_event(
            dg.AssetMaterialization(warehouse.key, None, counts, day_key(date, target))
        )
    return dg.MaterializeResult(
        metadata={
            **{name: int(added[name].sum()) for name in _COUNTS},
            "targets": sorted(placed["target"].unique()),
        }
    )
