"""The questions that the pipeline asks of the warehouse."""

import datetime as dt

import polars as pl

from warehouse.schema import Connection
from workloads.targets import Target

_VALID = "FROM measurements WHERE quarantine_reason IS NULL"


def stored_targets(connection: Connection) -> dict[str, Target]:
    """Each target that has results, as its latest rows describe it."""
    rows = connection.execute(
        f"SELECT target, arg_max([arch, cu_count::VARCHAR], (loaded_at, line)) {_VALID} GROUP BY 1"
    ).fetchall()
    return {name: Target(name, arch, int(cu_count)) for name, (arch, cu_count) in rows}


def newest_loads(connection: Connection) -> dict[str, dt.datetime]:
    """When each target last got results."""
    return dict(connection.execute(f"SELECT target, max(loaded_at) {_VALID} GROUP BY 1").fetchall())


def current_instances(connection: Connection, target: str) -> pl.DataFrame:
    """What training learns from, in an order that depends only on the data."""
    return connection.sql(
        """
        SELECT op, family, problem, config, version, age, occupancy, status, time_us
        FROM current_instances WHERE target = ? ORDER BY family, problem, config
        """,
        params=[target],
    ).pl()


def day_outcomes(connection: Connection, target: str, date: dt.date) -> pl.DataFrame:
    """Every row of a partition, quarantined ones too: none of them is timed again."""
    return connection.sql(
        """
        SELECT problem, family, config, version, error,
            CASE WHEN quarantine_reason IS NULL THEN status ELSE 'quarantined' END AS status
        FROM measurements WHERE target = ? AND date = ?
        """,
        params=[target, date],
    ).pl()


def current_policies(connection: Connection, target: str) -> dict[str, str]:
    """The document of each family's current policy."""
    rows = connection.execute(
        "SELECT family, arg_max(document, trained_at) FROM policies WHERE target = ? GROUP BY 1",
        [target],
    ).fetchall()
    return dict(sorted(rows))
