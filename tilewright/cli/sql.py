"""The `sql` command."""

import sys

import click

from tilewright.cli import options
from tilewright.cli.output import print_table
from tilewright.core.errors import retry_if_damaged
from tilewright.core.log import log


@click.command()
@click.argument("query")
@options.table_format
def sql(query: str, style: str) -> None:
    """Run a read-only query; - reads it from stdin.

    The main views: results, failures, quarantine, best_configs, regressions, heuristic_history.
    SHOW TABLES lists all, and duckdb_columns() has a comment on each column.
    """
    from tilewright.warehouse import record
    from tilewright.warehouse.home import Home
    from tilewright.warehouse.reading import connect_readonly, run_query

    home = Home.from_environment()
    text = sys.stdin.read() if query == "-" else query

    @retry_if_damaged  # here, since standard input cannot be read twice
    def run() -> tuple[list[str], list[tuple[object, ...]]]:
        with connect_readonly(home) as connection:
            return run_query(connection, text)

    columns, rows = run()
    if not (home.database.exists() or record.list_files(home)):
        log.info(
            f"Nothing is stored in {home.root} yet. Try `tilewright run` or `tilewright import`."
        )
    print_table(columns, rows, style)
