"""The `tilewright` command. Each command imports what it needs when it runs, so help is quick."""

import errno
import gc
import os
import sys
from typing import Any

import click

from tilewright.cli import (
    backfill,
    compare,
    compile,
    doctor,
    imports,
    policy,
    rebuild,
    regressions,
    report,
    run,
    sample,
    select,
    sql,
    suites,
    train,
    ui,
    worker,
)
from tilewright.core.errors import TilewrightError
from tilewright.core.log import log_to_stderr


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TilewrightError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            if error.errno == errno.EPIPE:  # the reader, such as `head`, has what it wanted
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return None
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(f"{place}{error.strerror or error}.") from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tilewright")
def main() -> None:
    """Time a daily sample of GPU kernels, keep the results, and learn which one to launch.

    State lives in $TILEWRIGHT_HOME, or else in .tilewright/ in the current folder.
    """
    # Dagster and Great Expectations make a million lasting objects, which need not be swept often.
    gc.set_threshold(200_000, 20, 100)
    log_to_stderr()


for _command in (
    backfill.backfill,
    compare.compare,
    compile.compile_,
    doctor.doctor,
    policy.policy,
    imports.import_,
    imports.withdraw,
    rebuild.rebuild,
    regressions.regressions,
    report.report,
    run.plan,
    run.run,
    sample.sample,
    select.select,
    sql.sql,
    suites.suites,
    train.export,
    train.train,
    ui.ui,
    worker.worker,
):
    main.add_command(_command)
