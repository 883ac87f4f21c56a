"""Runs an import as a Dagster job, and summarises it from the assets' metadata."""

from tilewright.assets.imports import import_config
from tilewright.pipelines.jobs import import_job
from tilewright.pipelines.launch import launch, refusals
from tilewright.workflows.imports.read_files import ImportOptions
from tilewright.workflows.imports.summary import ImportSummary, summarise
from tilewright.workflows.project import Project


def run_import(project: Project, options: ImportOptions) -> ImportSummary:
    result = launch(project, import_job.name, import_config(options))
    metadata = {
        name: entry.value
        for step in ("imported_files", "imported_results")
        for name, entry in result.asset_materializations_for_node(step)[-1].metadata.items()
    }
    return summarise(metadata, refusals(result.get_asset_check_evaluations()), dry_run=False)
