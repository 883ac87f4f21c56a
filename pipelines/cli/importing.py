"""`import`."""

import datetime as dt
from dataclasses import asdict
from typing import Any

import click

from pipelines.cli import options
from workloads.errors import TilewrightError


@click.command("import")
@click.argument("paths", nargs=-1, required=True)
@click.option("--target", type=options.LABEL, help="The device, for files that name none.")
@click.option("--date", type=options.DATE, help="In place of the files' own.")
@click.option("--version", type=options.LABEL, help="What was timed, in place of the files' own.")
@click.option("--family", type=options.LABEL, help="In place of the files' own.")
@options.file_defaults
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Not an axis. Repeatable.")
def import_(
    paths: tuple[str, ...], date: dt.date | None, ignore: tuple[str, ...], **flags: Any
) -> None:
    """Validate and store files, or folders of them: the runner's output, or the native table.

    Importing a row again adds nothing. This does not train.
    """
    from flows.importing import ImportRequest, files_under
    from flows.workspace import Workspace

    columns = [name for names in ignore for name in names.split(",")]
    request = ImportRequest(list(paths), date=str(date) if date else None, ignore=columns, **flags)
    workspace = Workspace.open()
    files_under(paths)
    if request.target:
        workspace.target(request.target)

    from pipelines.jobs import import_job
    from pipelines.launching import launch, refusals

    config = {"ops": {"imported_files": {"config": asdict(request)}}}
    result = launch(workspace, import_job.name, config)
    stored = result.asset_materializations_for_node("imported_results")[-1]
    click.echo(_summary({name: entry.value for name, entry in stored.metadata.items()}))
    if reasons := refusals(result.get_asset_check_evaluations()):
        raise TilewrightError("\n".join(reasons))


def _summary(added: dict[str, Any]) -> str:
    if not (added["timings"] or added["failures"] or added["quarantined"]):
        return "Nothing new: every row was stored already."
    lines = [
        f"Stored {added['timings']:,} timings and {added['failures']:,} failures; "
        f"quarantined {added['quarantined']:,} rows."
    ]
    if added["quarantined"]:
        lines.append('Why: tilewright sql "SELECT source, line, reason FROM quarantine"')
    lines += [f"Next: tilewright train --target {name}" for name in added["targets"]]
    return "\n".join(lines)
