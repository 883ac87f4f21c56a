"""The `tilewright` command. Each command imports what it needs when it runs, so help is quick."""

import errno
import gc
import os
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from workloads.errors import TilewrightError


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


def _find_commands() -> set[click.Command]:
    """The commands of this package's modules, less those that belong to a group."""
    modules = (import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__))
    found = {x for module in modules for x in vars(module).values() if isinstance(x, click.Command)}
    return found - {x for each in found for x in getattr(each, "commands", {}).values()}


for _command in _find_commands():
    main.add_command(_command)
