"""Defines the assets from the warehouse to one target's exported policies, and the report."""

from dataclasses import asdict

import dagster as dg

from tilewright.assets.partitions import TARGETS
from tilewright.assets.reporting import recorded_step
from tilewright.assets.resources import ProjectResource
from tilewright.core.instances import parse_config
from tilewright.exports import EXPORTERS
from tilewright.workflows.policies.export import export_to_home, why_nothing_exported
from tilewright.workflows.policies.history import current_policy_sets

Context = dg.AssetExecutionContext


class PolicyConfig(dg.Config):
    defaults: dict[str, str] = {}  # noqa: RUF012  # each family's config in use today, as JSON


# Dagster maps a target to all of its days by itself, since both use the same dimension.
@dg.asset(partitions_def=TARGETS, group_name="heuristics", deps=["warehouse", "imported_results"])
def model(context: Context, place: ProjectResource) -> dg.MaterializeResult[None]:
    """A model for each family. It is fitted again only if its training rows changed."""
    from tilewright.workflows.policies.training import fit_models

    with recorded_step(context, project := place.open(), context.partition_key):
        fitted = list(fit_models(project, project.target_with_results(context.partition_key)))
    return dg.MaterializeResult(
        metadata={
            "training_rows": sum(len(fit.timings.training) for fit in fitted),
            "audit_rows": sum(len(fit.timings.audit) for fit in fitted),
            "models": {fit.timings.family: fit.stored_model.id for fit in fitted},
        }
    )


@dg.asset(partitions_def=TARGETS, group_name="heuristics", deps=[model])
def policy(
    context: Context, place: ProjectResource, config: PolicyConfig
) -> dg.MaterializeResult[None]:
    """The small rule distilled from each model. It replaces the current one only if better."""
    from tilewright.workflows.policies.training import update_policies

    with recorded_step(context, project := place.open(), context.partition_key):
        target = project.target_with_results(context.partition_key)
        defaults = {family: parse_config(text) for family, text in config.defaults.items()}
        current = update_policies(project, target, defaults)
    return dg.MaterializeResult(
        metadata={
            **{f"efficiency/{p.family}": p.scores["policy"].geomean for p in current},
            "current": {p.family: p.id for p in current},
            "scores": {p.family: {n: asdict(s) for n, s in p.scores.items()} for p in current},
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
        project, target = place.open(), context.partition_key
        with recorded_step(context, project, target):
            written = export_to_home(project, kind, target)
        metadata = {"files": list(map(str, written.paths)), "efficiency": written.summaries}
        if written.paths:
            return dg.MaterializeResult(metadata=metadata)
        reason = why_nothing_exported(kind, current_policy_sets(project, target), written)
        context.log.info(reason)
        return dg.MaterializeResult(metadata={"reason": reason, **metadata})

    return exported


exports = [_export_asset(kind) for kind in EXPORTERS]


# Not partitioned, since one page holds every target. Training any of them writes it again.
@dg.asset(group_name="reports", deps=[policy], kinds={"plotly"})
def report(place: ProjectResource) -> dg.MaterializeResult[None]:
    """One page that works offline: changes, regressions, efficiency, maps, coverage, failures."""
    from tilewright.workflows.report import refresh_report

    path = refresh_report(place.open())
    return dg.MaterializeResult(
        metadata={"path": dg.MetadataValue.path(path), "bytes": path.stat().st_size}
    )
