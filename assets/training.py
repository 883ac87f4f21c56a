"""From the warehouse to exported policies, for one target."""

from dataclasses import asdict

import dagster as dg

from tilewright.assets.daily import warehouse
from tilewright.assets.imports import imported_results
from tilewright.assets.partitions import TARGETS
from tilewright.assets.resources import PolicyConfig, ProjectResource
from tilewright.core.instances import parse_config
from tilewright.exports import APPROXIMATE, EXACT
from tilewright.workflows.policies.export import export_to_home

Context = dg.AssetExecutionContext


# Dagster maps a target to all of its days by itself, since both use the same dimension.
@dg.asset(partitions_def=TARGETS, group_name="heuristics", deps=[warehouse, imported_results])
def model(context: Context, place: ProjectResource) -> dg.MaterializeResult[None]:
    """A model for each family. It is fitted again only if its training rows changed."""
    from tilewright.workflows.policies.training import fit_models

    project = place.open()
    fitted = list(fit_models(project, project.target_with_results(context.partition_key)))
    return dg.MaterializeResult(
        metadata={
            "training_rows": sum(len(one.timings.training) for one in fitted),
            "audit_rows": sum(len(one.timings.audit) for one in fitted),
            "models": {one.timings.family: one.stored_model.id for one in fitted},
        }
    )


@dg.asset(partitions_def=TARGETS, group_name="heuristics", deps=[model])
def policy(
    context: Context, place: ProjectResource, config: PolicyConfig
) -> dg.MaterializeResult[None]:
    """The small rule distilled from each model. It replaces the current one only if better."""
    from tilewright.workflows.policies.training import update_policies

    project = place.open()
    target = project.target_with_results(context.partition_key)
    defaults = {family: parse_config(text) for family, text in config.defaults.items()}
    current = update_policies(project, target, defaults)
    return dg.MaterializeResult(
        metadata={
            **{f"efficiency/{one.family}": one.scores["policy"].geomean for one in current},
            "current": {one.family: one.id for one in current},
            "scores": {
                one.family: {method: asdict(score) for method, score in one.scores.items()}
                for one in current
            },
        }
    )


def _export_asset(kind: str) -> dg.AssetsDefinition:
    @dg.asset(
        name=f"{kind}_export",
        description=f"The current policies as `tilewright export {kind}` writes them.",
        partitions_def=TARGETS,
        group_name="exports",
        deps=[policy],
    )
    def exported(context: Context, place: ProjectResource) -> dg.MaterializeResult[None]:
        written = export_to_home(place.open(), kind, context.partition_key)
        return dg.MaterializeResult(
            metadata={"files": list(map(str, written.paths)), "efficiency": written.summaries}
        )

    return exported


exports = [_export_asset(kind) for kind in (*EXACT, *APPROXIMATE)]


# MERGED: The HTML report of every target.


# Not partitioned, since one page holds every target. Training any of them writes it again.
@dg.asset(group_name="reports", deps=[policy], kinds={"plotly"})
def report(place: ProjectResource) -> dg.MaterializeResult[None]:
    """One page that works offline: changes, regressions, efficiency, maps, coverage, failures."""
    from tilewright.workflows.report import refresh_report

    path = refresh_report(place.open())
    return dg.MaterializeResult(
        metadata={"path": dg.MetadataValue.path(path), "bytes": path.stat().st_size}
    )
