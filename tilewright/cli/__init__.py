"""The `tilewright` command. Only the module of the command that runs is imported."""

import gc
import os
import sys
from importlib import import_module
from typing import Any

import click

from tilewright import __version__
from tilewright.core.errors import (
    DamagedSnapshotError,
    TilewrightError,
    UsageError,
    retry_if_damaged,
)
from tilewright.core.files import explain_os_errors, home_folder
from tilewright.core.log import log_to_stderr

# Each command, and the module of this package that defines it.
_MODULES = {
    "backfill": "backfill", "compare": "compare", "compile": "compile", "doctor": "doctor",
    "export": "export", "import": "imports", "plan": "run", "policy": "policy",
    "rebuild": "rebuild", "regressions": "regressions", "report": "report", "run": "run",
    "sample": "sample", "select": "select", "sql": "sql", "suites": "suites", "train": "train",
    "tune": "tune", "ui": "ui", "withdraw": "imports", "worker": "worker",
}  # fmt: skip


class _Commands(click.Group):
    """Loads commands on demand, and shows a user's errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # For an unknown name every command is loaded, so that click can suggest a similar one.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            for value in vars(import_module(f"{__name__}.{_MODULES[name]}")).values():
                if isinstance(value, click.Command) and value.name == name:
                    self.add_command(value)
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands with their summaries wrapped. click would cut them short."""
        commands = (self.get_command(ctx, name) for name in _MODULES)
        with formatter.section("Commands"):
            formatter.write_dl([(str(c.name), c.get_short_help_str(200)) for c in commands if c])

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Run the command again if the database was damaged. Any command is safe to repeat."""
        try:
            return retry_if_damaged(super().main)(*args, **kwargs)
        except DamagedSnapshotError as error:
            raise SystemExit(f"Error: {error}") from error

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with explain_os_errors(home_folder()):
                return super().invoke(ctx)
        except DamagedSnapshotError:
            raise
        except UsageError as error:
            raise click.UsageError(str(error)) from error
        except TilewrightError as error:
            raise click.ClickException(str(error)) from error
        except BrokenPipeError:  # the reader, such as `head`, has what it wanted
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Time a daily sample of GPU kernels, keep the results, and learn which one to launch.

    State lives in $TILEWRIGHT_HOME, or else in .tilewright/ in the current folder.
    """
    # Importing Dagster makes many objects that stay alive, so frequent collections are wasted.
    gc.set_threshold(200_000, 20, 100)
    log_to_stderr()
