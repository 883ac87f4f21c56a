"""The `rebuild` command."""

import click

from tilewright.core.log import log


@click.command()
def rebuild() -> None:
    """Build the warehouse again from the Parquet record.

    Use this if the database is damaged, or after restoring the record. The record is only read, and
    readers keep the old database until the new one is complete.
    """
    from tilewright.warehouse import queries, store
    from tilewright.warehouse.home import Home
    from tilewright.warehouse.reading import connect_readonly

    home = Home.from_environment()
    store.rebuild(home)
    with connect_readonly(home) as connection:
        loads, timings, failures, quarantined = queries.totals(connection)
    log.info(
        f"Rebuilt {home.database}. Loads: {loads:,}; timings: {timings:,}; "
        f"failures: {failures:,}; quarantined: {quarantined:,}."
    )
