"""The `regressions` and `regressions accept` commands."""

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.errors import TilewrightError
from tilewright.core.log import log

_STATUSES = ("open", "accepted", "recovered")
_TABLE_COLUMNS = ("id", "status", "date", "target", "change", "last good", "first bad", "series")
_MAX_TABLE_ROWS = 1_000

_target_option = click.option("--target", type=options.LABEL, help="Only this target.")


@click.group(invoke_without_command=True)
@_target_option
@click.option(
    "--status",
    type=click.Choice([*_STATUSES, "all"]),
    default="open",
    show_default=True,
    help="Which findings to list.",
)
@click.option("--notify", is_flag=True, help="Send the webhook the findings not yet sent.")
@options.table_format
@click.pass_context
def regressions(
    context: click.Context, target: str | None, status: str, notify: bool, style: str
) -> None:
    """List what became slower or began to fail. Exits with 1 if any finding is open."""
    if context.invoked_subcommand:
        context.obj = target
        return
    from tilewright.warehouse.home import Home
    from tilewright.warehouse.queries import count_suspects, list_findings, stored_targets
    from tilewright.warehouse.reading import connect_readonly
    from tilewright.workflows.regressions.findings import (
        describe_change,
        describe_device,
        describe_series,
    )

    home, name = Home.from_environment(), None
    if target or notify or not home.root.is_dir():  # only then, since settings load slowly
        from tilewright.workflows.project import Project

        project = Project.open(home)
        name = project.target(target).name if target else None
    if notify:
        from tilewright.workflows.regressions import webhook

        if not webhook.webhook_url(project):
            raise TilewrightError(f"There is no webhook to notify. Set {webhook.WEBHOOK_VARIABLE}.")
    with connect_readonly(home) as connection:
        found, waiting = list_findings(connection, name), count_suspects(connection, name)
        stored = stored_targets(connection)
    shown = found if status == "all" else found.filter(status=status)
    if style != "table":
        print_table(shown.columns, shown.iter_rows(), style)
    elif not shown.is_empty():
        rows = (
            (
                *(row["id"], row["status"], row["date"]),
                *(describe_device(row), describe_change(row)),
                *(row["last_good_version"], row["first_bad_version"], describe_series(row)),
            )
            for row in shown.head(_MAX_TABLE_ROWS).iter_rows(named=True)
        )
        print_table(_TABLE_COLUMNS, rows, style)
        if len(shown) > _MAX_TABLE_ROWS:
            log.info(f"These are the first {_MAX_TABLE_ROWS:,}. --format csv lists them all.")

    if not stored or (name and name not in stored):
        log.info(f"There are no results{f' for {name}' if name else ''} in {home.root}.")
    counts = {state: len(found.filter(status=state)) for state in _STATUSES}
    listed = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    log.info(f"Regressions: {listed}. Suspects that wait for another measurement: {waiting:,}.")
    if notify:
        log.info(f"Sent to the webhook: {webhook.notify_webhook(project):,}.")
    if counts["open"]:
        log.info("To take one as the new baseline: tilewright regressions accept ID")
        context.exit(1)


@regressions.command()
@click.argument("ids", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Accept every open finding.")
@_target_option
@click.option("--reason", default="", help="A note to store with the decision.")
@click.pass_obj
def accept(
    outer_target: str | None,
    ids: tuple[str, ...],
    everything: bool,
    target: str | None,
    reason: str,
) -> None:
    """Accept findings as the new baseline, so that they are no longer open."""
    if bool(ids) == everything:
        raise click.UsageError("Give the ids of findings, or else --all.")
    from tilewright.workflows.project import Project
    from tilewright.workflows.regressions import findings as flow

    project, target = Project.open(), target or outer_target
    name = project.target(target).name if target else None
    accepted = flow.accept_findings(project.home, ids, name, reason)
    for finding in accepted.iter_rows(named=True):
        click.echo(f"Accepted {flow.describe_finding(finding)}")
    if accepted.is_empty():
        log.info("None was open, so nothing changed.")
    else:
        from tilewright.workflows.report import update_report

        update_report(project)
