"""From the warehouse to exported policies, for one target."""

from dataclasses import asdict

import dagster as dg

from assets.daily import warehouse
from assets.imports import imported_results
from assets.partitions import TARGETS
from assets.resources import Place
from flows import learning

Context = dg.AssetExecutionContext


# Dagster maps a target to all of its days by itself, since both use the same dimension.
@dg.asset(partitions_def=TARGETS, group_name="heuristics", deps=[warehouse, imported_results])
def model(context: Context, place: Place) -> dg.MaterializeResult[None]:
    """Boosted trees for each family. They are fitted again only if their training rows changed."""
    workspace = place.open()
    models = learning.fit_models(workspace, workspace.target_with_results(context.partition_key))
    return dg.MaterializeResult(
        metadata={
            "training_rows": sum(len(timings.training) for timings, _ in models),
            "audit_rows": sum(len(timings.audit) for timings, _ in models),
            "models": {timings.family: learned.id for timings, learned in models},
        }
    )


@dg.asset(partitions_def=TARGETS, group_name="heuristics", deps=[model])
def policy(context: Context, place: Place) -> dg.MaterializeResult[None]:
    """The small rule distilled from each model, scored on problems that it never trained on."""
    workspace = place.open()
    target = workspace.target_with_results(context.partition_key)
    heuristics = learning.update_policies(workspace, target)
    return dg.MaterializeResult(
        metadata={
            **{f"efficiency/{one.family}": one.scores["policy"].geomean for one in heuristics},
            "scores": {
                one.family: {method: asdict(score) for method, score in one.scores.items()}
                for one in heuristics
            },
        }
    )


@dg.asset(partitions_def=TARGETS, group_name="heuristics", deps=[policy])
def exports(context: Context, place: Place) -> dg.MaterializeResult[None]:
    """The current policies as a C++ header, a Python module and JSON."""
    workspace = place.open()
    heuristics = learning.current_heuristics(workspace, context.partition_key)
    paths = learning.write_exports(workspace, heuristics)
    return dg.MaterializeResult(metadata={path.name: dg.MetadataValue.path(path) for path in paths})
