"""`doctor`."""

import click

from pipelines.cli import options
from pipelines.cli.output import print_table


@click.command()
@options.table_format
def doctor(style: str) -> None:
    """Show what this machine can time, and check the settings and the warehouse.

    Exits 1 if something is broken. A GPU that is simply absent is not.
    """
    from flows.diagnosis import BROKEN, diagnose

    findings = list(diagnose())
    print_table(["check", "status", "detail"], findings, style)
    if any(finding.status == BROKEN for finding in findings):
        raise SystemExit(1)
