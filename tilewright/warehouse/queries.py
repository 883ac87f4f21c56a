"""Holds the queries that commands and workflows run on the warehouse.

Those that return no frame need neither Polars nor NumPy.
"""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from tilewright.core.targets import Target, new_target
from tilewright.warehouse.schema import Connection, fetch_frame

if TYPE_CHECKING:
    import polars as pl

DimOrders = dict[tuple[str, frozenset[str]], tuple[str, ...]]  # by the op and its sizes' names

_FROM_VALID = "FROM load_summaries WHERE is_valid"


def stored_targets(connection: Connection) -> dict[str, Target]:
    """Return each target that has results, as its latest rows describe it."""
    latest = "arg_max([arch, cu_count::VARCHAR], (loaded_at, last_line))"
    rows = connection.execute(f"SELECT target, {latest} {_FROM_VALID} GROUP BY 1").fetchall()
    return {name: new_target(name, arch, int(cu_count)) for name, (arch, cu_count) in rows}


def stored_devices(connection: Connection) -> dict[str, list[str]]:
    """Return the names of the devices that each target has results of."""
    query = f"SELECT target, list(DISTINCT device) {_FROM_VALID} AND device IS NOT NULL GROUP BY 1"
    return {target: sorted(names) for target, names in connection.execute(query).fetchall()}


def sources_of_unnamed_devices(connection: Connection) -> dict[str, list[str]]:
    """Return each target's files whose rows name no device, from when models shared targets."""
    query = f"""
        SELECT target, list(DISTINCT source) {_FROM_VALID}
        AND schema_version IS NULL AND device IS NULL GROUP BY 1
    """
    return dict(connection.execute(query).fetchall())


def shared_targets(connection: Connection) -> list[Target]:
    """Return the targets that have rows from when device models with the same CUs shared one."""
    query = """
        SELECT DISTINCT target, arch, cu_count FROM load_summaries
        WHERE schema_version IS NULL AND target IS NOT NULL ORDER BY ALL
    """
    return [Target(*row) for row in connection.execute(query).fetchall()]


def dim_orders(connection: Connection) -> DimOrders:
    """Return the order in which the sizes of each named op are stored."""
    query = "SELECT DISTINCT op, size_names FROM load_summaries WHERE size_names IS NOT NULL"
    rows = connection.execute(f"{query} AND row_count > quarantined ORDER BY ALL").fetchall()
    return {(op, frozenset(names)): tuple(names) for op, names in rows}


def untrained_loads(connection: Connection) -> dict[str, dt.datetime]:
    """Return when each target last gained or lost results, if that was after its last training."""
    query = f"""
        SELECT target, greatest(loaded_at, withdrawn_at) AS changed_at
        FROM (SELECT target, max(loaded_at) AS loaded_at {_FROM_VALID} GROUP BY 1)
        LEFT JOIN (
            SELECT target, max(withdrawn_at) AS withdrawn_at FROM withdrawals
            WHERE branch IS NULL GROUP BY 1
        ) USING (target)
        LEFT JOIN (SELECT target, max(trained_at) AS trained_at FROM policies GROUP BY 1)
        USING (target)
        WHERE trained_at IS NULL OR trained_at < changed_at
    """
    return dict(connection.execute(query).fetchall())


def loads_by_id(connection: Connection, load_ids: Iterable[str]) -> pl.DataFrame:
    """Return the rows of the `loads` view that have these ids."""
    query = (
        "FROM loads WHERE load_id IN (SELECT unnest(?::VARCHAR[])) ORDER BY load_id, target, date"
    )
    return fetch_frame(connection, query, list(load_ids))


def recent_instances(connection: Connection, target: str, days: int) -> pl.DataFrame:
    """Return the `current_instances` that were timed on the target's last `days` days."""
    dates = f"SELECT DISTINCT date {_FROM_VALID} AND target = ? ORDER BY 1 DESC LIMIT ?"
    [(since,)] = connection.execute(f"SELECT min(date) FROM ({dates})", [target, days]).fetchall()
    return current_instances(connection, target, since or dt.date.min)


def current_instances(
    connection: Connection, target: str, since: dt.date = dt.date.min
) -> pl.DataFrame:
    """Return the instances that training uses, in an order that depends only on the data.

    Times of two methods cannot be ranked together, so each family and variant keeps only the
    method that timed most of its instances.
    """
    query = """
        WITH instances AS NOT MATERIALIZED (
            FROM current_instances WHERE target = $1 AND date >= $2
        ),
        methods AS (
            SELECT family, op, tags, method AS main_method FROM instances WHERE status = 'ok'
            GROUP BY family, op, tags, method
            QUALIFY 1 = row_number() OVER (
                PARTITION BY family, op, tags ORDER BY count(*) DESC, method NULLS LAST
            )
        )
        SELECT op, family, problem, config, version, age, occupancy, status, time_us,
            timings, coalesce(samples, 0) AS samples, disturbed, programs, flops, bytes_moved
        FROM instances LEFT JOIN methods USING (family, op, tags)
        WHERE status <> 'ok' OR method IS NOT DISTINCT FROM main_method
        ORDER BY family, problem, config
    """
    return fetch_frame(connection, query, target, since)


def wrong_instances_by_family(
    connection: Connection, target: str
) -> dict[str, list[tuple[str, str]]]:
    """Return the (problem, config) keys whose result is wrong at their current version."""
    # Usually nothing was ever wrong, and this check costs a tenth of planning the view.
    ever_wrong = "SELECT 1 FROM instance_summaries WHERE target = ? AND status = 'wrong' LIMIT 1"
    if not connection.execute(ever_wrong, [target]).fetchall():
        return {}
    query = """
        SELECT family, list((problem, config)) FROM current_instances
        WHERE target = ? AND status = 'wrong' GROUP BY family
    """
    return dict(connection.execute(query, [target]).fetchall())


def day_outcomes(
    connection: Connection, target: str, date: dt.date, branch: str | None = None
) -> pl.DataFrame:
    """Return every row of a partition. Quarantined ones count too, so they are not timed again."""
    query = """
        SELECT problem, family, config, version, error,
            CASE WHEN quarantine_reason IS NULL THEN status ELSE 'quarantined' END AS status
        FROM measurements WHERE target = ? AND date = ? AND branch IS NOT DISTINCT FROM ?
    """
    return fetch_frame(connection, query, target, date, branch)


def current_policies(connection: Connection, target: str) -> dict[str, str]:
    """Return the JSON document of each family's current policy."""
    query = """
        SELECT family, arg_max(document, trained_at) FROM policies
        WHERE target = ? AND verdict NOT IN ('rejected', 'held')
        GROUP BY 1 HAVING arg_max(verdict, trained_at) <> 'retired' ORDER BY 1
    """
    return dict(connection.execute(query, [target]).fetchall())


def policy_document(connection: Connection, target: str, family: str, name: str) -> str | None:
    """Return a policy's JSON document as it was last recorded, or None."""
    query = """
        SELECT arg_max(document, trained_at) FROM policies
        WHERE target = ? AND family = ? AND policy_id = ?
    """
    [(document,)] = connection.execute(query, [target, family, name]).fetchall()
    return str(document) if document else None


def pinned_families(connection: Connection, target: str) -> set[str]:
    query = """
        SELECT family FROM policies
        WHERE target = ? AND verdict IN ('pinned', 'unpinned', 'promoted', 'retired')
        GROUP BY 1 HAVING arg_max(verdict, trained_at) = 'pinned'
    """
    return {family for (family,) in connection.execute(query, [target]).fetchall()}


def policy_history(connection: Connection, target: str) -> pl.DataFrame:
    """Return the target's verdicts on policies, oldest first."""
    query = """
        SELECT date_trunc('second', trained_at) AS trained_at, family, policy_id, verdict,
            is_current, training_rows, efficiency, scored_problems, reason, rule, is_held
        FROM heuristic_history AS history WHERE target = ?
        ORDER BY history.trained_at, family, is_adopted
    """
    return fetch_frame(connection, query, target)


def call_counts(connection: Connection, target: str) -> dict[str, float]:
    """Return each problem's weight, summed over the user's own suites."""
    query = "SELECT problem, sum(calls) FROM call_counts WHERE target = ? GROUP BY 1"
    return dict(connection.execute(query, [target]).fetchall())


def rows_by_source(connection: Connection, target: str, date: dt.date) -> dict[str, int]:
    """Return how many rows of a partition came from each file, on any branch."""
    query = (
        "SELECT source, sum(row_count) FROM load_summaries WHERE target = ? AND date = ? GROUP BY 1"
    )
    return dict(connection.execute(query, [target, date]).fetchall())


def last_timed(connection: Connection, target: str, versions: Mapping[str, str]) -> pl.DataFrame:
    """Return the day on which each instance was last tried at its family's current version.

    That version is the one in `versions`, or else the newest stored. `failed` means that it never
    gave a time there.
    """
    query = f"""
        SELECT family, arg_max(version, (last_timed_at, loaded_at, version))
        {_FROM_VALID} AND target = ? GROUP BY 1
    """
    newest = connection.execute(query, [target]).fetchall()
    current = dict(newest) | dict(versions)
    query = """
        WITH current_versions AS (
            SELECT unnest(?::VARCHAR[]) AS family, unnest(?::VARCHAR[]) AS version
        )
        SELECT problem, family, config, max(date) AS date, bool_and(status <> 'ok') AS failed
        FROM instance_summaries SEMI JOIN current_versions USING (family, version)
        WHERE target = ? GROUP BY ALL
    """
    return fetch_frame(connection, query, list(current), list(current.values()), target)


def count_other_methods(connection: Connection, target: str, method: str) -> int:
    """Return how many of the target's valid rows have a timing method other than `method`."""
    query = f"""
        SELECT coalesce(sum(row_count), 0) {_FROM_VALID}
        AND target = ? AND method IS DISTINCT FROM ?
    """
    return int(connection.execute(query, [target, method]).fetchall()[0][0])


def device_names(connection: Connection, target: str) -> list[str]:
    return stored_devices(connection).get(target, [])


def list_findings(connection: Connection, target: str | None = None) -> pl.DataFrame:
    """Return the `regressions` view, open findings first. The widest and worst of those lead."""
    query = """
        FROM regressions WHERE target = coalesce(?, target)
        ORDER BY status <> 'open', series DESC, slowdown DESC NULLS FIRST, id
    """
    return fetch_frame(connection, query, target)


def count_suspects(connection: Connection, target: str | None = None) -> int:
    """Return how many suspected regressions wait for another measurement."""
    query = """
        SELECT count(*) FROM internal.latest_events
        WHERE state = 'waiting' AND target = coalesce(?, target)
    """
    return int(connection.execute(query, [target]).fetchall()[0][0])


def totals(connection: Connection) -> tuple[int, ...]:
    """Return the numbers of loads, timings, failures and quarantined rows."""
    query = (
        "SELECT count(DISTINCT load_id), sum(timings), sum(failures), sum(quarantined) FROM loads"
    )
    return tuple(count or 0 for count in connection.execute(query).fetchall()[0])
