"""Runs an import as a Dagster job, and gathers what came of it."""

from collections import Counter
from dataclasses import dataclass, field

from tilewright.assets.imports import import_config
from tilewright.pipelines.jobs import import_job
from tilewright.pipelines.launch import launch, refusals
from tilewright.workflows.imports.read_files import ImportOptions
from tilewright.workflows.project import Project


@dataclass(frozen=True)
class Imported:
    counts: Counter[str] = field(default_factory=Counter)  # as `accounts.summary` takes them
    refusals: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)  # that gained results


def run_import(project: Project, request: ImportOptions) -> Imported:
    result = launch(project, import_job.name, import_config(request))
    metadata = {
        name: entry.value
        for step in ("imported_files", "imported_results")
        for name, entry in result.asset_materializations_for_node(step)[-1].metadata.items()
    }
    targets = metadata.pop("targets")
    assert isinstance(targets, list)
    counts = Counter({name: value for name, value in metadata.items() if isinstance(value, int)})
    return Imported(counts, refusals(result.get_asset_check_evaluations()), targets)
