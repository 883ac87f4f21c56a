"""Holds the queries with which training decides whether to replace a policy."""

from __future__ import annotations

import datetime as dt
from typing import TYPE_CHECKING

from tilewright.core.ops import parse_problem
from tilewright.warehouse.schema import Connection, fetch_frame

if TYPE_CHECKING:
    import polars as pl

_SWEEPS_PER_PROBLEM = 5


def audit_timings(
    connection: Connection, target: str, family: str, min_configs: int, until: dt.datetime
) -> pl.DataFrame:
    """Return the undisturbed timings of a family's audit problems that were stored by `until`.

    They come from every version and method, so that no import can hide them. Each problem's are
    numbered by `sweep`, one for each version and method: first those of `min_configs` configs or
    more, and then the newest.
    """
    query = "SELECT DISTINCT problem FROM instance_summaries WHERE target = ? AND family = ?"
    keys = connection.execute(query, [target, family]).fetchall()
    problems = [key for (key,) in keys if parse_problem(key).is_audit]
    query = """
        WITH attempts AS (
            SELECT *, variant_key(op, dtype, out_dtype, layout, bias, scaling, tags) AS variant
            FROM measurements
            WHERE target = $1 AND family = $2 AND problem IN (SELECT unnest($3::VARCHAR[]))
                AND quarantine_reason IS NULL AND branch IS NULL AND loaded_at <= $4
            QUALIFY NOT bool_or(status = 'wrong') OVER (PARTITION BY problem, config, version)
        ),
        instances AS (
            SELECT problem, config, method, median(time_us) AS time_us,
                release_key($1, $2, variant, version) AS release_key,
                count(*) OVER (PARTITION BY problem, method, version) AS configs
            FROM attempts WHERE status = 'ok' AND disturbed IS NOT TRUE
            GROUP BY problem, config, method, variant, version
        )
        SELECT problem, config, time_us, age, in_use, dense_rank() OVER (
            PARTITION BY problem ORDER BY configs < $5, age, configs DESC, method
        ) AS sweep
        FROM instances JOIN internal.all_releases USING (release_key)
        QUALIFY sweep <= $6
        ORDER BY problem, sweep, config
    """
    parameters = target, family, problems, until, min_configs, _SWEEPS_PER_PROBLEM
    return fetch_frame(connection, query, *parameters)


def instance_counts(connection: Connection, target: str) -> dict[str, int]:
    """Return how many rows each family has in `current_instances`, of any method."""
    query = "SELECT family, count(*) FROM current_instances WHERE target = ? GROUP BY 1"
    return dict(connection.execute(query, [target]).fetchall())


def loads_by_family(connection: Connection, target: str) -> dict[str, list[str]]:
    """Return the ids of the loads that hold each family's timings."""
    query = """
        SELECT family, list_sort(list(DISTINCT load_id)) FROM load_summaries
        WHERE is_valid AND timings > 0 AND target = ? GROUP BY 1
    """
    return dict(connection.execute(query, [target]).fetchall())


def stored_loads(connection: Connection, target: str, family: str) -> set[str]:
    """Return the loads that hold a family's timings. Those of other targets read TARGET/ID."""
    query = """
        SELECT DISTINCT if(target = ?, load_id, target || '/' || load_id) FROM load_summaries
        WHERE is_valid AND timings > 0 AND family = ?
    """
    return {load for (load,) in connection.execute(query, [target, family]).fetchall()}


def sources(connection: Connection, target: str, family: str) -> list[str]:
    """Return the files that a family's timings came from, newest first."""
    query = """
        SELECT source FROM load_summaries WHERE is_valid AND target = ? AND family = ?
        GROUP BY 1 ORDER BY max(last_timed_at) DESC, max(loaded_at) DESC, 1
    """
    return [source for (source,) in connection.execute(query, [target, family]).fetchall()]


def timed_versions(connection: Connection, family: str) -> dict[str, list[str]]:
    """Return the versions at which a family has timings on each target, newest first."""
    query = """
        SELECT target, list(version ORDER BY timed_at DESC, version DESC) FROM (
            SELECT target, version, (max(last_timed_at), max(loaded_at)) AS timed_at
            FROM load_summaries WHERE is_valid AND timings > 0 AND family = ? GROUP BY ALL
        ) GROUP BY 1
    """
    return dict(connection.execute(query, [family]).fetchall())


def sampled_timings(connection: Connection, target: str, family: str, version: str) -> int:
    """Return how many of a version's timings are of configs that Tilewright chose."""
    query = """
        SELECT coalesce(sum(sampled_timings), 0)::BIGINT FROM load_summaries
        WHERE is_valid AND target = ? AND family = ? AND version = ?
    """
    [(count,)] = connection.execute(query, [target, family, version]).fetchall()
    return int(count)


def earlier_instances(connection: Connection, target: str, family: str) -> pl.DataFrame:
    """Return a family's timings from before its newest version, as `current_instances` has them.

    They are those of the versions that are still in use and of the last one, by one method.
    """
    query = """
        WITH earlier AS (
            SELECT instance_summaries.*, variant, age
            FROM instance_summaries JOIN internal.all_releases releases USING (release_key)
            WHERE releases.target = ? AND releases.family = ? AND age > 0 AND (in_use OR age = 1)
                AND prevails AND status = 'ok'
            QUALIFY age = min(age) OVER (PARTITION BY instance_key)
        )
        SELECT op, family, problem, config, version, age, occupancy, status, time_us, timings,
            coalesce(samples, 0) AS samples, disturbed, programs, flops, bytes_moved
        FROM (SELECT *, count(*) OVER (PARTITION BY variant, method) AS method_rows FROM earlier)
        QUALIFY rank() OVER (PARTITION BY variant ORDER BY method_rows DESC, method NULLS LAST) = 1
        ORDER BY problem, config
    """
    return fetch_frame(connection, query, target, family)


def predates_a_withdrawal(connection: Connection, target: str, policy_id: str) -> bool:
    """Return whether a load that was stored when the policy was first recorded is withdrawn."""
    query = """
        SELECT count(*) FROM decisions, (
            SELECT min(trained_at) AS trained_at FROM policies WHERE target = $1 AND policy_id = $2
        )
        WHERE kind = 'withdrawn' AND target = $1 AND (subject ->> 'branch') IS NULL
            AND trained_at BETWEEN (subject ->> 'loaded_at')::TIMESTAMP AND decided_at
    """
    return bool(connection.execute(query, [target, policy_id]).fetchall()[0][0])


def held_policies(connection: Connection, target: str) -> dict[str, str]:
    """Return the id of each family's policy that is held for a look."""
    query = "SELECT family, policy_id FROM heuristic_history WHERE target = ? AND is_held"
    return dict(connection.execute(query, [target]).fetchall())


def settled_at(connection: Connection, target: str) -> dict[str, dt.datetime]:
    """Return when each family's policy was last promoted or kept by a training that held none."""
    query = """
        SELECT family, max(trained_at) FROM (
            SELECT family, trained_at FROM policies WHERE target = ? GROUP BY ALL
            HAVING bool_and(verdict NOT IN ('held', 'pinned', 'unpinned') AND reason <> 'pinned')
                AND bool_or(verdict <> 'rejected')
        ) GROUP BY 1
    """
    return dict(connection.execute(query, [target]).fetchall())


def adopted_policies(connection: Connection, target: str, family: str) -> list[str]:
    """Return the ids of the family's policies that have been in use, in order of first use."""
    query = """
        SELECT policy_id FROM heuristic_history WHERE target = ? AND family = ? AND is_adopted
        GROUP BY 1 ORDER BY min(trained_at)
    """
    return [name for (name,) in connection.execute(query, [target, family]).fetchall()]


def targets_without_results(connection: Connection) -> list[str]:
    """Return the targets that still have a policy, though all their results are withdrawn."""
    query = """
        SELECT DISTINCT target FROM heuristic_history
        WHERE is_current AND target NOT IN (SELECT target FROM load_summaries WHERE is_valid)
    """
    return [name for (name,) in connection.execute(query).fetchall()]
