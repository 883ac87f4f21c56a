"""The `doctor` command."""

from pathlib import Path

import click

from tilewright.cli import options
from tilewright.cli.output import print_table


@click.command()
@click.option(
    "--self-test",
    "is_self_test",
    is_flag=True,
    help="Instead, run every built-in family once on this machine's device, and write one "
    "file to send with a bug report. Stores nothing in the home.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The self-test's file.  [default: tilewright-self-test-TARGET.jsonl]",
)
@options.table_format
def doctor(is_self_test: bool, output: Path | None, style: str) -> None:
    """Show what this machine and the workers can time, and check the settings and the warehouse.

    Exits 1 if something is broken. A GPU that is simply absent is not.
    """
    if output and not is_self_test:
        raise click.UsageError("--output names the file of --self-test.")
    from tilewright.gpu_runner.self_test import BROKEN, Diagnostic, self_test
    from tilewright.workflows.doctor import diagnose

    findings = list(self_test(output) if is_self_test else diagnose())
    print_table(Diagnostic._fields, findings, style)
    if any(finding.status == BROKEN for finding in findings):
        raise SystemExit(1)
