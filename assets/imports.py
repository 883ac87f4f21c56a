"""Files from elsewhere: one run and one publish, however many dates and targets they hold."""

from dataclasses import asdict

import dagster as dg

from tilewright.assets.daily import CheckedResults, warehouse
from tilewright.assets.partitions import TARGETS, day_key
from tilewright.assets.resources import ProjectResource
from tilewright.workflows.imports import staging
from tilewright.workflows.imports.read_files import ImportOptions, read_import
from tilewright.workflows.imports.summary import ROW_KINDS, ImportTally, added_counts


class ImportConfig(dg.Config):
    """The fields of `ImportOptions`."""

    paths: list[str]
    target: str | None = None
    date: str | None = None
    version: str | None = None
    family: str | None = None
    dtype: str | None = None
    layout: str | None = None
    ignore: list[str] = []  # noqa: RUF012
    map: list[str] = []  # noqa: RUF012
    row_major: bool = False
    dates: list[str] = []  # noqa: RUF012


def import_config(request: ImportOptions) -> dict[str, object]:
    return {"ops": {"imported_files": {"config": asdict(request)}}}


def _staging_key(context: dg.AssetExecutionContext) -> str:
    """A run that executes the second step again must find what the first one staged."""
    return context.run.root_run_id or context.run.run_id


@dg.asset(
    group_name="storage",
    check_specs=[
        dg.AssetCheckSpec("some_load_is_sound", asset="imported_files", blocking=True),
        dg.AssetCheckSpec("every_load_is_sound", asset="imported_files"),
    ],
)
def imported_files(
    context: dg.AssetExecutionContext, place: ProjectResource, config: ImportConfig
) -> CheckedResults:
    """The rows of the given files, each judged by Great Expectations. A bad file is left out."""
    project, account = place.open(), ImportTally()
    loads = read_import(project, ImportOptions(**config.model_dump()), account)
    staging.stage(project.home, _staging_key(context), loads, account.endings)
    refusals = account.refusals
    verdicts = {
        "some_load_is_sound": bool(account.files) or not refusals,
        "every_load_is_sound": not refusals,
    }
    yield dg.MaterializeResult(
        metadata=account.counts,
        check_results=[
            dg.AssetCheckResult(check_name=name, passed=passed, metadata={"refusals": refusals})
            for name, passed in verdicts.items()
        ],
    )


@dg.asset(group_name="storage", deps=[imported_files], kinds={"duckdb"})
def imported_results(
    context: dg.AssetExecutionContext, place: ProjectResource
) -> dg.MaterializeResult[None]:
    """Those rows in the warehouse. Each partition that gained some is marked as materialized."""
    added = staging.store_staged(place.open().home, _staging_key(context))
    placed = added.filter(added["timings"] + added["failures"] > 0)
    context.instance.add_dynamic_partitions(str(TARGETS.name), placed["target"].unique().to_list())
    for (date, target), rows in placed.group_by("date", "target"):
        counts = {name: int(rows[name].sum()) for name in ROW_KINDS}
        context.log_event(
            dg.AssetMaterialization(warehouse.key, None, counts, day_key(date, target))
        )
    return dg.MaterializeResult(
        metadata={
            **added_counts(added),
            "targets": sorted(placed["target"].unique()),
        }
    )
